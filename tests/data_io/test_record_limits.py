"""Files and the HTTP models enforce the same limits on records."""

import csv
import io
import json
import math
import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from pydantic import ValidationError

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec.schemas.records import Event, Item, User
from paretorec_offline.data_io.parsed_table import LINE_COLUMN
from paretorec_offline.data_io.records.record_reader import validate_file


def create_nested_list(depth):
    return [create_nested_list(depth - 1)] if depth else 1


def format_future_time(**offset):
    return (datetime.now(UTC) + timedelta(**offset)).isoformat()


ID_VALUES = ["a", "x" * 255, "é" * 255, "🙂" * 255, "x" * 256, "🙂" * 256, "a\0b", "\ud800"]
TEXT_VALUES = ["Mug", "é" * 10_000, "x" * 10_001, "a\0b", "a\udc00"]
AMOUNT_VALUES = [0, 4.5, -3, 1e12, -1e12, 1e12 + 1, -1e12 - 1, 1e300, math.inf]
TIME_VALUES = [
    *("0999-12-31T23:59:59Z", "1000-01-01T00:00:00Z", "1969-12-31T23:59:59Z", "1970-01-01T00:00:00Z"),
    *("2024-01-15T10:00:00Z", format_future_time(hours=20), format_future_time(hours=28)),
    *("2200-12-31T23:59:59.5Z", "2201-01-01T00:00:00Z", "2999-01-01T00:00:00Z", "9999-12-29T23:59:59.5Z"),
]
CATEGORY_VALUES = [[name] for name in ID_VALUES] + [[f"c{index}" for index in range(count)] for count in (1000, 1001)]
ATTRIBUTE_VALUES = [
    *({name: 1} for name in [*ID_VALUES, ""]),
    *({"a": value} for value in [*TEXT_VALUES, 2**63 - 1, 2**63, 1e300, math.inf, [-math.inf], {"\0": 1}]),
    *({"a": create_nested_list(depth)} for depth in (5, 6)),
    *({"a": [0] * count} for count in (1000, 1001)),
    *({f"a{index}": 1 for index in range(count)} for count in (200, 201)),
]
EVENT_VALUES = dict.fromkeys(["user_id", "item_id", "type", "event_id", "request_id"], ID_VALUES)
EVENT_VALUES |= {"rating": AMOUNT_VALUES, "value": AMOUNT_VALUES, "timestamp": TIME_VALUES}
ITEM_VALUES = {
    "item_id": ID_VALUES,
    "title": TEXT_VALUES,
    "categories": CATEGORY_VALUES,
    "price": AMOUNT_VALUES,
    "attributes": ATTRIBUTE_VALUES,
}
ITEM_VALUES |= {"released_at": TIME_VALUES, "expires_at": TIME_VALUES}
CASES = {
    "events": (Event, {"user_id": "u", "item_id": "i"}, EVENT_VALUES),
    "items": (Item, {"item_id": "i"}, ITEM_VALUES),
    "users": (User, {"user_id": "u"}, {"user_id": ID_VALUES, "attributes": ATTRIBUTE_VALUES}),
}


def generate_records(base_record, values_by_field, generator):
    """Yield each boundary value alone, and then random pairs of them."""
    for field, values in values_by_field.items():
        yield from (base_record | {field: value} for value in values)
    combinable_fields = [field for field in values_by_field if field != "event_id"]  # a file skips a repeated event_id
    for _ in range(200):
        yield base_record | {
            field: generator.choice(values_by_field[field]) for field in generator.sample(combinable_fields, 2)
        }


def is_valid(model, record):
    try:
        model.model_validate(record)
    except ValidationError:
        return False
    return True


def format_csv(records, fields):
    writer = csv.DictWriter(text := io.StringIO(), fields)
    writer.writeheader()
    for record in records:
        writer.writerow({name: cell if isinstance(cell, str) else json.dumps(cell) for name, cell in record.items()})
    return text.getvalue()


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize("file_format", ["jsonl", "csv"])
def test_files_and_http_accept_the_same_records(write_file, kind, file_format):
    model, base_record, values_by_field = CASES[kind]
    records = list(generate_records(base_record, values_by_field, random.Random(0)))
    if file_format == "csv":
        # UTF-8 cannot encode a surrogate, except as an escape in a cell of JSON.
        records = [record for record in records if not {"\ud800", "a\udc00"} & set(map(str, record.values()))]
        content, first_line = format_csv(records, values_by_field), 2
    else:
        content, first_line = "\n".join(map(json.dumps, records)), 1
    expected = [line for line, record in enumerate(records, first_line) if is_valid(model, record)]
    assert 0.1 < len(expected) / len(records) < 0.9
    assert validate_file(kind, write_file(content), ImportOptions()).rows[LINE_COLUMN].to_list() == expected


def get_skipped_rows(kind, path):
    return {
        entry["reason"]: (entry["lines"], entry.get("example"))
        for entry in validate_file(kind, path, ImportOptions()).skipped
    }


def test_skip_reason_names_the_limit(write_file):
    rows = ["user,item,qty,date,price", "u,a,1,2024-01-15,-5", "u,a,1e300,,", "u,a,1,2999-01-01,", "u,a,1,,1e13"]
    assert get_skipped_rows("events", write_file("\n".join([*rows, "u\0v,a,,,"]))) == {
        "value is not between -1e+12 and 1e+12": ([3], "1e300"),
        "timestamp is not between 1970 and a day from now": ([4], "2999-01-01"),
        "price is not between -1e+12 and 1e+12": ([5], "1e13"),
        "user_id contains a NUL character": ([6], None),
    }


def test_placeholder_dates_are_empty_except_for_an_expiry_in_9999(write_file):
    dates = ["0001-01-01 00:00:00", "1753-01-01", "1900-01-01", "9999-12-31 23:59:59.5"]
    path = write_file("user,item,date,released,expires\n" + "".join(f"u,a,{date},{date},{date}\n" for date in dates))
    assert validate_file("events", path, ImportOptions()).rows["timestamp"].to_list() == [None] * 4
    items = validate_file("items", path, ImportOptions()).rows
    assert items["released_at"].is_null().to_list() == [True] * 4
    assert items["expires_at"].is_null().to_list() == [True, True, True, False]


def test_nul_padding_in_text_file_is_trimmed(write_file):
    rows = validate_file("items", write_file("id,title,brand\na\0\0,Mug \0,Acme\0\nb,\0,\0"), ImportOptions()).rows
    assert rows.select("item_id", "title", "attributes").rows() == [("a", "Mug", '{"brand":"Acme"}'), ("b", None, "{}")]


def test_attribute_limits_apply_to_columns(write_file):
    header = ",".join(["id", *(f"a{index}" for index in range(201))])
    rows = [header, "u" + ",1" * 200, "v" + ",1" * 201, "w,1," + "x" * 10_001]
    assert get_skipped_rows("users", write_file("\n".join(rows))) == {
        "more than 200 attributes": ([3], None),
        "attributes: a text value is longer than 10,000 characters": ([4], "a1"),
    }


def test_infinite_parquet_attribute_is_rejected_and_nan_is_missing(tmp_path):
    frame = pl.DataFrame({"id": ["a", "b", "c"], "margin": [0.5, math.nan, math.inf]})
    frame.write_parquet(path := tmp_path / "items.parquet")
    assert validate_file("items", path, ImportOptions()).rows["attributes"].to_list() == ['{"margin":0.5}', "{}"]
    assert get_skipped_rows("items", path) == {"attributes: a number is not finite": ([3], "margin")}


def test_type_option_has_the_length_limit_of_an_event_type():
    with pytest.raises(InvalidInput, match=r"--type: .*at most 255"):
        ImportOptions.from_values(type="x" * 256)
