"""Ids that a spreadsheet or a data frame has stored as floating-point numbers."""

import polars as pl
import pytest
import xlsxwriter

from paretorec.schemas.import_options import ImportOptions
from paretorec_offline.data_io.columns.column_names import FIELD_ALIASES
from paretorec_offline.data_io.exports.exporter import write_table
from paretorec_offline.data_io.records.record_reader import read_records, validate_file

ROUNDED_REASON = "user_id was saved as a rounded number"


def read_user_ids(path):
    """Return the accepted ids, and the skipped lines by reason."""
    table = validate_file("events", path, ImportOptions())
    return table.rows["user_id"].to_list(), {entry["reason"]: entry["lines"] for entry in table.skipped}


def format_csv(user_ids):
    return "user_id;item_id\n" + "".join(f"{user_id};a\n" for user_id in user_ids)


@pytest.mark.parametrize(
    "cell",
    [
        "1.234567890123457e+18",
        "1.234567890123457E18",
        "1.23457E+18",
        "1,23E+18",
        "1E+18",
        "1e+100",
        "-1.2e+18",
        "1.5E10",
        "1e18",
        "9007199254740992.0",
    ],
)
def test_rounded_text_id_is_skipped_and_other_ids_become_integers(write_file, cell):
    path = write_file(format_csv(["17850.0", cell, "9007199254740991.0"]))
    assert read_user_ids(path) == (["17850", "9007199254740991"], {ROUNDED_REASON: [3]})


def test_spreadsheet_exponent_is_skipped_among_text_ids(write_file):
    assert read_user_ids(write_file(format_csv(["A17", "1.2E+346", "1E+05"]))) == (["A17"], {ROUNDED_REASON: [3, 4]})


@pytest.mark.parametrize("user_ids", [["1e5", "12E345", "17850"], ["1.5E10", "A17"], ["1e18", "0e12", "ff00"]])
def test_text_ids_that_resemble_exponents_are_kept_with_a_note(write_file, user_ids):
    path = write_file(format_csv(user_ids))
    assert read_user_ids(path) == (user_ids, {})
    assert "resemble scientific notation" in validate_file("events", path, ImportOptions()).notes[0]


def test_placeholders_in_a_float_column_do_not_prevent_integer_conversion(write_file):
    assert read_user_ids(write_file(format_csv(["17850.0", "-1.0", "nan"]))) == (["17850", "-1"], {"no user_id": [4]})
    assert read_user_ids(write_file(format_csv(["1.0", "1", "Ann", "nan"]))) == (["1.0", "1", "Ann", "nan"], {})


def test_workbook_number_beyond_15_digits_is_skipped_but_text_is_exact(tmp_path):
    cells = [17850, 1234567890123450000, "1234567890123456789", 999_999_999_999_999, 10**15, "1234567890123450000"]
    with xlsxwriter.Workbook(path := tmp_path / "events.xlsx") as workbook:
        worksheet = workbook.add_worksheet()
        for index, row in enumerate([("user_id", "item_id"), *((cell, "a") for cell in cells)]):
            worksheet.write_row(index + 1, 1, row)
    expected = ["17850", "1234567890123456789", "999999999999999", "1234567890123450000"]
    assert read_user_ids(path) == (expected, {ROUNDED_REASON: [4, 7]})


def test_json_floats_are_skipped_from_2_to_the_53(write_file):
    values = ["17850.0", "9007199254740993.0", "1e18", "9007199254740993", '"17850.0"', '"1e5"', "1e5", "9" * 30]
    path = write_file("\n".join(f'{{"user_id": {value}, "item_id": "a"}}' for value in values))
    expected = ["17850", "9007199254740993", "17850.0", "1e5", "100000"]
    assert read_user_ids(path) == (expected, {ROUNDED_REASON: [2, 3, 8]})


@pytest.mark.parametrize(("dtype", "threshold"), [(pl.Float64, 2**53), (pl.Float32, 2**24)])
def test_parquet_floats_are_skipped_beyond_their_exact_range(tmp_path, dtype, threshold):
    user_ids = pl.Series([1785, threshold - 1, threshold + 1, -threshold, 10**18]).cast(dtype)
    pl.DataFrame({"user_id": user_ids, "item_id": 2**62 + 1}).write_parquet(path := tmp_path / "events.parquet")
    assert read_user_ids(path) == (["1785", str(threshold - 1)], {ROUNDED_REASON: [3, 4, 5]})
    assert validate_file("events", path, ImportOptions()).rows["item_id"][0] == str(2**62 + 1)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_exported_ids_that_resemble_floats_import_unchanged(tmp_path, suffix):
    user_ids = ["1e+18", "1.5E10", "1e5", "-1.0", "9007199254740992.0", "1234567890123450000", "nan"]
    user_ids += ["(not set)", "'007", '"17"', "[1]"]
    columns = dict.fromkeys(FIELD_ALIASES["events"]) | {"user_id": user_ids, "item_id": "a"}
    write_table(pl.DataFrame(columns), path := tmp_path / f"events.{suffix}")
    assert read_records("events", path)["user_id"].to_list() == user_ids
