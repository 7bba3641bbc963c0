"""Nested JSON and Parquet: dotted names, lists of products, and lists of names and values."""

import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec_offline.data_io.parsed_table import LINE_COLUMN
from paretorec_offline.data_io.records.record_reader import read_records, validate_file

WRITERS = {
    "lines": lambda records, path: path.write_text("\n".join(map(json.dumps, records))),
    "array": lambda records, path: path.write_text(json.dumps(records, indent=1)),
    "envelope": lambda records, path: path.write_text(json.dumps({"count": 3, "data": records, "errors": []})),
    "parquet": lambda records, path: pl.DataFrame(records).write_parquet(path),
}
MAPPING = ["buyer.code=user_id", "cart.lines.code=item_id", "cart.lines.n=value", "params.order=basket_id"]


def build_order(event_id, user_id, *lines, order="o"):
    typed_value = {"string_value": order, "int_value": None}
    return {
        "event_id": event_id,
        "buyer": {"code": user_id, "address": {"city": "Oslo"}},
        "params": [
            {"key": "page", "value": {"string_value": None, "int_value": 3}},
            {"key": "order", "value": typed_value},
        ],
        "cart": {"lines": [{"code": code, "n": quantity} for code, quantity in lines]},
        "taxes": [{"price": 9, "title": "VAT"}, {"price": 1, "title": "Duty"}],
    }


@pytest.fixture(params=WRITERS)
def read_events(request, tmp_path):
    def write_and_read(records, mapping):
        WRITERS[request.param](records, path := tmp_path / "events")
        return validate_file("events", path, ImportOptions(map=mapping))

    return write_and_read


def test_each_product_becomes_a_row_with_its_own_event_id(read_events):
    orders = [
        build_order("e1", "u", ("a", 2), ("b", None), ("a", 1)),
        build_order("e2", "v"),
        build_order(None, "v", ("c", 1), ("d", 1), order="x" * 300),
    ]
    table = read_events(orders, MAPPING)
    assert table.rows.select(LINE_COLUMN, "event_id", "user_id", "item_id", "value", "basket_id", "price").rows() == [
        (1, "e1", "u", "a", 2, "o", None),
        (1, "e1#2", "u", "b", None, "o", None),
        (1, "e1#3", "u", "a", 1, "o", None),
        (3, None, "v", "c", 1, None, None),
        (3, None, "v", "d", 1, None, None),
    ]
    assert [(entry["reason"], entry["lines"]) for entry in table.skipped] == [("no item_id", [2])]
    assert {table.column_targets[name] for name in ("buyer.address.city", "params.page", "taxes.price")} == {"ignored"}


def test_list_is_not_expanded_unless_it_holds_the_item(read_events):
    records = [{"user_id": "u", "item_id": "a", "shown": [{"item_id": "b", "price": 1}, {"item_id": "c", "price": 2}]}]
    assert read_events(records, []).rows.select("item_id", "price").rows() == [("a", None)]
    assert read_events(records, ["shown.item_id=item_id"]).rows["item_id"].to_list() == ["b", "c"]
    with pytest.raises(InvalidInput, match="'shown' is a list"):
        read_events(records, ["shown.price=price"])


def test_list_of_ids_gives_a_row_for_each(read_events):
    records = [{"user_id": "u", "seen": [7, 8]}, {"user_id": "v", "seen": [9]}]
    rows = read_events(records, ["seen=item_id"]).rows
    assert rows.select("user_id", "item_id").rows() == [("u", "7"), ("u", "8"), ("v", "9")]


@pytest.mark.parametrize("writer", ["lines", "parquet"])
def test_object_is_never_an_id(tmp_path, writer):
    WRITERS[writer]([{"user": {"colour": "red"}, "item": "a"}], path := tmp_path / "events")
    with pytest.raises(InvalidInput, match=r"no user_id column among 'user\.colour'"):
        read_records("events", path)


@pytest.mark.parametrize("writer", ["lines", "array"])
def test_nan_from_python_is_a_missing_value(tmp_path, writer):
    WRITERS[writer]([{"user": 'a"NaN', "item": "NaN\\", "rating": float("nan")}], path := tmp_path / "events")
    assert read_records("events", path).select("user_id", "item_id", "rating").rows() == [('a"NaN', "NaN\\", None)]


def test_extended_json_values_are_unwrapped(write_file):
    record = {
        "user": {"$oid": "65a"},
        "item": {"$numberLong": "7"},
        "time": {"$date": {"$numberLong": "1705312800000"}},
    }
    rows = read_records("events", write_file(json.dumps(record)))
    assert rows.select("user_id", "item_id", "timestamp").rows() == [("65a", "7", 1705312800)]


@pytest.mark.parametrize("writer", WRITERS)
def test_items_keep_nested_attributes_and_read_their_list_of_fields(tmp_path, writer):
    nested = {"size": {"cm": 3}, "options": [{"name": "year", "value": "1999"}]}
    fields = [{"name": "title", "value": "Mug"}, {"name": "colour", "value": "blue"}]
    WRITERS[writer]([{"item_id": "a", "fields": fields} | nested], path := tmp_path / "items")
    rows = read_records("items", path, mapping={"size.cm": "price"})
    assert rows.select("title", "price", "released_at", "attributes").rows() == [
        ("Mug", 3, None, nested | {"colour": "blue"})
    ]


@pytest.mark.parametrize("store_schema", [True, False])
def test_parquet_uuids_decimals_maps_and_offset_zones_are_read(tmp_path, store_schema):
    identifiers, time = (
        [uuid.UUID(bytes=b"printable bytes!"), uuid.UUID(int=2**127 + 5)],
        datetime(2024, 1, 15, 10, tzinfo=UTC),
    )
    columns = {
        "user_id": pa.array([identifier.bytes for identifier in identifiers], pa.uuid()),
        "item_id": pa.array([Decimal("17850.00"), Decimal("12345678901234567890100.00")], pa.decimal128(30, 2)),
        "event_id": pa.array(["sixteen bytes é".encode(), identifiers[1].bytes], pa.binary()),
        "price": pa.array([Decimal("1.250"), Decimal("100")], pa.decimal128(9, 3)),
        "timestamp": pa.array([time, None], pa.timestamp("us", "+05:30")),
        "extra": pa.array([[("order", "o1")], []], pa.map_(pa.string(), pa.string())),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "events.parquet", store_schema=store_schema)
    rows = validate_file("events", path, ImportOptions(map=["extra.order=basket_id"])).rows
    assert rows.select("user_id", "item_id", "event_id", "price", "timestamp", "basket_id").rows() == [
        (str(identifiers[0]), "17850", "sixteen bytes é", 1.25, time.timestamp(), "o1"),
        (str(identifiers[1]), "12345678901234567890100", str(identifiers[1]), 100, None, None),
    ]
    pq.write_table(pa.table(columns).select(["user_id", "price", "timestamp"]), path, store_schema=store_schema)
    attributes = {"price": 1.25, "timestamp": "2024-01-15T10:00:00+00:00"}
    assert read_records("users", path).row(0) == (str(identifiers[0]), attributes)
