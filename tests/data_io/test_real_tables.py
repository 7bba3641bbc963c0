"""Public data sets are read correctly in their published form."""

import polars as pl
import pytest

from paretorec.schemas.import_options import ImportOptions
from paretorec_offline.data_io.events import sales
from paretorec_offline.data_io.records.record_reader import read_records, validate_file

RATING_COLUMNS = "user_id,item_id,rating"
CHARGE_IDS = {"23444", "23574", "AMAZONFEE", "B", "BANK CHARGES", "C2", "CRUK", "D", "DOT", "M", "POST", "S", "m"}


@pytest.mark.parametrize(
    ("kind", "name", "columns", "expected_row_count", "expected_fields"),
    [
        ("events", "ml-1m/ratings.dat", f"{RATING_COLUMNS},timestamp", 1_000_209, "rating timestamp"),
        ("items", "ml-1m/movies.dat", "item_id,title,categories", 3883, "title categories"),
        ("users", "ml-1m/users.dat", "user_id,gender,age,occupation,zip", 6040, ""),
        ("events", "ml-latest-small/ratings.csv", None, 100_836, "rating timestamp"),
        ("items", "ml-latest-small/movies.csv", None, 9742, "title categories"),
        ("events", "amazon-beauty/interactions.csv", None, 198_502, "timestamp"),
        ("items", "amazon-beauty/Amazon_Beauty.item", None, 12_101, "title categories price"),
        ("events", "lastfm-2k/user_artists.dat", None, 92_834, "value"),
        ("items", "lastfm-2k/artists.dat", None, 17_632, "title"),
        ("events", "lastfm-1k-subset/user_artist_plays.tsv", None, 277_541, "value"),
        ("events", "retailrocket/view_ecommerce.dat", None, None, "type"),
        ("events", "retailrocket/add_to_cart_ecommerce.dat", None, None, "type"),
        ("events", "retailrocket/purchase_ecommerce.dat", None, None, "type"),
        ("events", "filmtrust/ratings_0.txt", RATING_COLUMNS, 10_435, "rating"),
        ("events", "book-crossing/BX-Book-Ratings.slice.csv", RATING_COLUMNS, 39_268, "rating"),
    ],
)
def test_data_set_is_read_without_skipped_rows(real_data, kind, name, columns, expected_row_count, expected_fields):
    table = validate_file(kind, real_data / name, ImportOptions(columns=columns))
    assert table.skipped == []
    assert len(table.rows) == (expected_row_count or len((real_data / name).read_text().splitlines()) - 1)
    non_null_fields = {column.name for column in table.rows[:, 1:] if column.count()}
    assert non_null_fields - {"user_id", "item_id", "attributes"} == set(expected_fields.split())


def test_accented_titles_are_preserved(real_data):
    movies = read_records("items", real_data / "ml-1m/movies.dat", ["item_id", "title", "categories"])
    lines = (real_data / "ml-1m/movies.dat").read_text("latin-1").splitlines()
    assert movies["title"].to_list() == [line.split("::")[1].strip() for line in lines]
    assert movies["title"].str.contains("è").any()


def test_retail_export_needs_no_options(real_data):
    table = validate_file("events", real_data / "online-retail/online_retail.csv.gz", ImportOptions())
    assert [(entry["reason"], entry["count"]) for entry in table.skipped] == [("no user_id", 135_080)]
    assert table.rows.select("value", "timestamp", "price").count().row(0) == (406_829,) * 3
    charges = {entry["item_id"] for entry in sales.detect_charges(sales.summarise_sales_lines(table.rows))}
    assert charges == CHARGE_IDS - {"AMAZONFEE", "B", "S", "m"}


def test_charges_are_detected_exactly_including_anonymous_rows(real_data):
    rows = pl.read_csv(real_data / "online-retail/online_retail.csv.gz", infer_schema=False)
    rows = rows.select(item_id="StockCode", title="Description", price=pl.col("UnitPrice").cast(pl.Float64))
    assert {entry["item_id"] for entry in sales.detect_charges(sales.summarise_sales_lines(rows))} == CHARGE_IDS


def test_real_titles_are_not_detected_as_charges(real_data):
    for name in ("ml-latest-small/movies.csv", "lastfm-2k/artists.dat", "amazon-beauty/Amazon_Beauty.item"):
        rows = validate_file("items", real_data / name, ImportOptions()).rows
        assert sales.detect_charges(rows.with_columns(price=pl.lit(9.99))) == []
