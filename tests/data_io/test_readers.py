"""Parsing of the file formats and dialects that real exports use."""

import csv
import gzip
import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec_offline.data_io.parsed_table import LINE_COLUMN
from paretorec_offline.data_io.readers import delimited
from paretorec_offline.data_io.readers.size_limits import ExpansionLimit
from paretorec_offline.data_io.readers.text_lines import LineBuffer
from paretorec_offline.data_io.records.record_reader import read_records, validate_file

HEADER = "user_id,item_id,rating,timestamp\n"
BODY = "007,café,4.5,2024-01-15T10:00:00Z\nu2,a/b,3,2024-02-03T00:00:00Z\n"
CLEAN_CSV = HEADER + BODY
EXPECTED_ROWS = [("007", "café", 4.5, 1705312800.0), ("u2", "a/b", 3.0, 1706918400.0)]
JSON_OBJECTS = [dict(zip(HEADER.strip().split(","), row, strict=True)) for row in EXPECTED_ROWS]


def read_event_rows(path, **options):
    return (
        validate_file("events", path, ImportOptions(**options))
        .rows.select("user_id", "item_id", "rating", "timestamp")
        .rows()
    )


def get_skipped_lines(table):
    return {entry["reason"]: entry["lines"] for entry in table.skipped}


FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "windows": CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "unicode text": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace("4.5", "4,5"),
    "quoted decimal commas": CLEAN_CSV.replace("4.5", '"4,5"'),
    "double colons": CLEAN_CSV.replace(",", "::"),
    "pipes": CLEAN_CSV.replace(",", " | "),
    "space aligned": CLEAN_CSV.replace(",", "   "),
    "all quoted": '"' + CLEAN_CSV.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "title": "Item report,,,\n\n" + CLEAN_CSV,
    "sep line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,,,\n  \n"),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "totals": CLEAN_CSV + "Total,2,7.5,\n",
    "concatenated exports": HEADER + BODY.replace("\n", "\n" + HEADER, 1),
    "movielens names": "userId,movieId,rating,timestamp\n" + BODY,
    "shop names": "Customer ID,StockCode,Stars (1-5),InvoiceDate\n" + BODY,
    "recbole names": "user_id:token,item_id:token,rating:float,timestamp:float\n" + BODY,
    "separate date and time": "visitorid,ITEMID,rating,Date,Time\n" + BODY.replace("T", ",").replace("Z", ""),
    "json lines": "\n\n".join(map(json.dumps, JSON_OBJECTS)),
    "json array": json.dumps(JSON_OBJECTS, indent=2),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_gives_the_same_rows_as_clean_csv(write_file, variant):
    assert read_event_rows(write_file(FILE_VARIANTS[variant])) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "columns", "expected"),
    [
        (
            "User Id , Item Id , Date Added\n   1, Big mug , x\n   2, Pot     , x",
            None,
            [("1", "Big mug"), ("2", "Pot")],
        ),
        ("user item tags\n1 a x,y\n2 b x,z", None, [("1", "a"), ("2", "b")]),
        ("1 a 4,5\n2 b 3,5", "user_id,item_id,rating", [("1", "a"), ("2", "b")]),
        ("1, a, 5\n2, b, 3", "user_id,item_id,rating", [("1", "a"), ("2", "b")]),
        ("1,a,5,2024-01-13 10:00\n2,b,3,2024-01-14 10:00", "user_id,item_id", "line 1 has 4"),
        ("1 ; a ; 5\n2 ; b ; 3", "user_id,item_id,rating,_,_", "line 1 has 3"),
    ],
)
def test_space_is_the_separator_only_if_no_other_is(write_file, content, columns, expected):
    if isinstance(expected, str):
        with pytest.raises(InvalidInput, match=expected):
            read_event_rows(write_file(content), columns=columns)
    else:
        assert [row[:2] for row in read_event_rows(write_file(content), columns=columns)] == expected


def test_table_is_found_among_worksheets(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx", {"default_date_format": "dd/mm/yy"}) as workbook:
        workbook.add_worksheet("Read me").write(0, 0, "Notes")
        worksheet = workbook.add_worksheet("Data")
        worksheet.write(1, 1, "Sales")
        worksheet.write_row(3, 1, HEADER.strip().split(","))
        worksheet.write_row(4, 1, [17850, 9780306406157, 4.5, datetime(2024, 1, 15, 10)])
        worksheet.write_row(5, 1, [None, "b"])
    assert read_event_rows(path) == [("17850", "9780306406157", 4.5, 1705312800.0)]
    assert get_skipped_lines(validate_file("events", path, ImportOptions())) == {"no user_id": [6]}


def test_several_matching_worksheets_require_the_sheet_option(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as workbook:
        for year in ("2023", "2024"):
            pl.DataFrame({"user": [year], "item": ["a"]}).write_excel(workbook, year)
    with pytest.raises(InvalidInput, match=r"2023, 2024.*--sheet"):
        read_event_rows(path)
    assert read_event_rows(path, sheet="2024") == [("2024", "a", None, None)]


def test_parquet_types_are_converted(tmp_path):
    expected_time = datetime(2024, 1, 15, 10, tzinfo=UTC)
    frame = pl.DataFrame({"user": [17850.0, float("nan")], "item": 7, "rating": 4.1, "time": expected_time})
    frame = frame.with_columns(pl.col("rating").cast(pl.Float32), pl.col("time").dt.convert_time_zone("Asia/Tokyo"))
    frame.write_parquet(path := tmp_path / "events")
    assert read_event_rows(path) == [("17850", "7", 4.1, 1705312800.0)]

    row = {
        "id": "a",
        "genres": ["x", "y"],
        "price": Decimal("1.50"),
        "released": expected_time.date(),
        "in_stock": False,
    }
    pl.DataFrame([row | {"margin": 0.25, "tags": ["new"], "seen": expected_time.date()}]).write_parquet(path)
    attributes = {"margin": 0.25, "tags": ["new"], "seen": "2024-01-15"}
    assert read_records("items", path).row(0) == ("a", None, ["x", "y"], 1.5, 1705276800.0, None, False, attributes)


def parse_column(write_file, name, cells, separator="\t", **options):
    lines = [("user_id", "item_id", name), *(("u", "i", cell) for cell in cells)]
    return (
        validate_file("events", write_file("\n".join(map(separator.join, lines))), ImportOptions(**options))
        .rows[name]
        .to_list()
    )


@pytest.mark.parametrize(
    ("cell", "expected_time"),
    [
        ("1705312800", "2024-01-15 10:00"),
        ("1705312800250", "2024-01-15 10:00:00.25"),
        ("1705312800000000000", "2024-01-15 10:00"),
        ("2024-01-15", "2024-01-15"),
        ("2024-01-15 10:00:00.5 UTC", "2024-01-15 10:00:00.5"),
        ("2024-01-15T15:30:00+05:30", "2024-01-15 10:00"),
        ("2024-01-15 05:00:00 -0500", "2024-01-15 10:00"),
        ("2024-01-15 11:00:00+01", "2024-01-15 10:00"),
        ("2024/1/15 10:00", "2024-01-15 10:00"),
        ("15/01/2024 10:00", "2024-01-15 10:00"),
        ("1/15/24 12:05 AM", "2024-01-15 00:05"),
        ("1/15/2024 1:05:09 PM", "2024-01-15 13:05:09"),
        ("02.01.2024", "2024-01-02"),
        ("15-Jan-24", "2024-01-15"),
        ("January 15th, 2024 at 10:00", "2024-01-15 10:00"),
        ("Mon, 15 Jan 2024 10:00:00 GMT", "2024-01-15 10:00"),
        ("20240115", "2024-01-15"),
        ("20240115100000", "2024-01-15 10:00"),
        ("45306.5", "2024-01-15 12:00"),
        ("1970-01-01T00:00:00Z", "1970-01-01"),
    ],
)
def test_time_formats_are_parsed(write_file, cell, expected_time):
    assert parse_column(write_file, "timestamp", [cell]) == [
        datetime.fromisoformat(expected_time).replace(tzinfo=UTC).timestamp()
    ]


def test_ambiguous_date_order_is_rejected(write_file):
    february, january = 1706745600.0, 1704153600.0
    assert parse_column(write_file, "timestamp", ["01/02/2024", "13/02/2024"])[0] == february
    assert parse_column(write_file, "timestamp", ["01/02/2024", "02/13/2024"])[0] == january
    assert parse_column(write_file, "timestamp", ["01/02/2024"], dates="day-first") == [february]
    with pytest.raises(InvalidInput, match=r"'01/02/2024' in column 'timestamp' on line 3.*--dates"):
        parse_column(write_file, "timestamp", ["01/01/2024", "01/02/2024"])
    assert parse_column(write_file, "timestamp", ["24-02-01"], dates="year-first") == [february]
    with pytest.raises(InvalidInput, match="year-first"):
        parse_column(write_file, "timestamp", ["24-02-01"])
    with pytest.raises(InvalidInput, match="disagree"):
        parse_column(write_file, "timestamp", ["13/01/2024", "01/13/2024"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2,000", "1.250"], [1234.5, 2000, 1.25]),
        (["1.234,5", "2.000", "1,250"], [1234.5, 2000, 1.25]),
        (["1\N{NO-BREAK SPACE}234,5", "0,125"], [1234.5, 0.125]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["£3", "4 EUR", "(12)", "5-", "\N{MINUS SIGN}2", "1e3"], [3, 4, -12, -5, -2, 1000]),
        (["1.250"], [1.25]),
        (["n/a", "", "NaN", "2"], [None, None, None, 2]),
    ],
)
def test_number_formats_are_parsed(write_file, cells, expected):
    assert parse_column(write_file, "value", cells) == expected


def test_ambiguous_decimal_mark_is_rejected(write_file):
    for cell, separator in (("1,250", "\t"), ("1.250", ";")):
        with pytest.raises(InvalidInput, match=rf"'{cell}' in column 'value' on line 3.*--decimal"):
            parse_column(write_file, "value", ["3", cell], separator)
    assert parse_column(write_file, "value", ["1.250"], ";", decimal="comma") == [1250]
    assert read_records("events", write_file("user;item;qty;price\nu;i;1.250;9,99"))["value"].to_list() == [1250]


def test_skipped_rows_are_reported_with_line_numbers(write_file):
    rows = [
        "Report",
        "user_id,item_id,rating,timestamp,event_id",
        'u,"two\nlines",1,,a',
        ",i,1,,",
        "NULL,i,1,,",
        "u,i,five,,",
        "u,i,inf,,",
        "u,i,1,2024-02-30,",
        "u,i,1,,a",
        "u,i,1,,b,stray",
        f"u,{'x' * 256},1,,",
        "u,9.78031E+12,1,,",
        "NA,null",
    ]
    table = validate_file("events", write_file("\n".join(rows)), ImportOptions())
    assert table.rows.select(LINE_COLUMN, "user_id", "item_id").rows() == [(3, "u", "two\nlines"), (14, "NA", "null")]
    assert get_skipped_lines(table) == {
        "no user_id": [5, 6],
        "rating is not a number": [7, 8],
        "timestamp is not a time": [9],
        "event_id is on an earlier line too": [10],
        "more cells than columns": [11],
        "item_id is longer than 255 characters": [12],
        "item_id was saved as a rounded number": [13],
    }


def test_read_records_warns_of_skipped_rows(write_file):
    with pytest.warns(UserWarning, match=r"not a JSON object \(line 2\)"):
        frame = read_records(
            "events", write_file('{"user": 1, "item": "a"}\n{"user": 2, "it\n{"user": "x", "item": 2}')
        )
    assert frame.select("user_id", "item_id").rows() == [("1", "a"), ("x", "2")]


def test_unbalanced_quotes_do_not_merge_rows(write_file):
    titles = ['"Weird Al" Sings', '"Heroes', "Plain", 'Single 7"', '"Never closed', "Last"]
    path = write_file("id\tname\n" + "".join(f"{index}\t{title}\n" for index, title in enumerate(titles)))
    assert read_records("items", path)["title"].to_list() == titles


@given(
    st.lists(st.tuples(*[st.text('ab ,;|\t"\r\né🙂', max_size=6).map("x{}x".format)] * 2), min_size=1, max_size=6),
    st.sampled_from(",;|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_writer_output_round_trips(tmp_path_factory, rows, separator, quoting):
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows([("user", "item"), *rows])
    (path := tmp_path_factory.getbasetemp() / "written.csv").write_bytes(text.getvalue().encode())
    assert [row[:2] for row in read_event_rows(path)] == rows


@given(
    st.lists(st.lists(st.text('a,;" ', max_size=4), min_size=1, max_size=5), min_size=1, max_size=6),
    st.sampled_from(",;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_quoted_rows_of_any_width_round_trip(rows, separator, quoting):
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(rows)
    splitter = delimited.LineSplitter(LineBuffer([pl.Series(text.getvalue().split("\n")[:-1])]), separator)
    cells = pl.concat(splitter.iterate_grids(3, ExpansionLimit("events", 0)))[:, 1:-1]
    expected = [(*[*row, None, None][:3], separator.join(row[3:]) if row[3:] else None) for row in rows]
    assert [tuple(cell and cell.removesuffix("\r") for cell in row) for row in cells.rows()] == expected


def test_encoding_option_overrides_detection(write_file):
    path = write_file("id,title\n1,Привет\n".encode("cp1251"))
    assert "--encoding" in validate_file("items", path, ImportOptions()).notes[0]
    assert validate_file("items", path, ImportOptions(encoding="windows-1251")).rows["title"][0] == "Привет"


def test_columns_and_map_options_assign_fields(write_file):
    assert read_event_rows(write_file(BODY), columns="user_id,item_id,rating,timestamp") == EXPECTED_ROWS
    assert read_event_rows(write_file(CLEAN_CSV), columns="item_id,user_id,_,_")[0] == ("café", "007", None, None)
    mapping = ["Kunde=user_id", "artikel=item_id", "rating=ignored"]
    assert read_event_rows(write_file("Kunde;Artikel;item_id;rating\nu;a;b;1"), map=mapping) == [("u", "a", None, None)]


def test_unmapped_columns_become_text_attributes(write_file):
    path = write_file(
        "id,name,description,genres,year,stock,zip\n1,Up,Balloons,\"A, B|C\",2009,,02460\n2,,,\"['x', 'y']\",0,3,"
    )
    assert read_records("items", path).drop("price", "expires_at", "available").rows() == [
        ("1", "Up", ["A, B", "C"], 1230768000.0, {"description": "Balloons", "zip": "02460"}),
        ("2", None, ["x", "y"], None, {"stock": "3"}),
    ]


def test_selector_like_column_names_are_literal(write_file):
    expected = [{"*": "1", "^a$": "2", "a": "3"}]
    assert read_records("users", write_file("id,*,^a$,a\nu,1,2,3"))["attributes"].to_list() == expected
    assert read_records("users", write_file(json.dumps({"id": "u"} | expected[0])))["attributes"].to_list() == expected


def test_sales_lines_give_median_positive_price_and_most_frequent_title(write_file):
    lines = ["u,a,check,0", "u,a,Mug,2", "u,a,Mug,3", "u,a,,90", "u,a,,-5", "u,b,,0"]
    frame = read_records("events", write_file("\n".join(["user,sku,Description,UnitPrice", *lines])))
    assert frame.select("item_id", "title", "price").unique(maintain_order=True).rows() == [
        ("a", "Mug", 3.0),
        ("b", None, None),
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("\n \n", {}, "is empty"),
        ("[]", {}, "is empty"),
        (HEADER, {}, "only a header"),
        (BODY, {}, "no user_id or item_id column among '007', 'café'.*--columns"),
        ("Kunde;item\n1;2", {}, "no user_id column among 'Kunde', 'item'.*--map THEIRS=user_id"),
        (BODY, {"columns": "user_id,item_id"}, "names 2 columns, but line 1 has 4"),
        ("1::2\n", {"columns": "user_id,item_id,rating"}, "names 3 columns, but line 1 has 2"),
        (CLEAN_CSV, {"map": ["nope=value"]}, "no such column"),
        (CLEAN_CSV, {"map": ["rating=stars"]}, "valid targets for events are user_id"),
        (CLEAN_CSV, {"encoding": "klingon"}, "klingon"),
        (HEADER + ",a,1,\n,b,1,", {}, r"Every row was skipped: no user_id \(lines 2, 3\)"),
        (gzip.compress(CLEAN_CSV.encode())[:-9], {}, "truncated"),
        (b"PAR1 and no more", {}, "Parquet file is damaged"),
        (b"PK\x03\x04 and no more", {}, "damaged or locked workbook"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", {}, "not text"),
        ('[{"user": 1, "item": 2},', {}, "neither a JSON array"),
    ],
)
def test_unreadable_file_error_names_the_cause(write_file, content, options, message):
    with pytest.raises(InvalidInput, match=f"^table.csv: .*{message}"):
        read_event_rows(write_file(content), **options)


@given(
    st.sampled_from(["events", "items", "users"]),
    st.sampled_from([HEADER, "id;price;year;genres;attributes;active\n", '{"user":1,"item":[2]}\n', "user item\n", ""]),
    st.text("01.,;:'\"[]{}-e/ \t\r\n\0a", max_size=40),
)
def test_arbitrary_text_gives_valid_rows_or_invalid_input(tmp_path_factory, kind, prefix, suffix):
    (path := tmp_path_factory.getbasetemp() / "arbitrary.txt").write_bytes((prefix + suffix).encode())
    try:
        ids = validate_file(kind, path, ImportOptions()).rows[:, 1]
    except InvalidInput:
        return
    assert ids.len() == ids.count() > 0


def test_repeated_column_name_does_not_collide_with_a_numbered_one(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text("item_id,size,size,size 3\nmug,a,b,c\n")
    (attributes,) = validate_file("items", path, ImportOptions()).rows["attributes"]
    assert json.loads(attributes) == {"size": "a", "size 3 3": "b", "size 3": "c"}
