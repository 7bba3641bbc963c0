"""Parses dates and times in common formats to Unix seconds. A time without a zone is in UTC."""

import re
from collections.abc import Sequence
from datetime import date

import polars as pl

from paretorec.durations import SECONDS_PER_DAY
from paretorec.errors import InvalidInput
from paretorec_offline.data_io.parsed_table import ParsedTable
from paretorec_offline.data_io.parsers.evidence import ColumnObserver

UNIX_EPOCH = date(1970, 1, 1)
MIN_UNIX_SECONDS, MAX_UNIX_SECONDS = -62_135_596_800, 253_402_300_800  # the start of the year 1, and the end of 9999
MIN_SERIAL_DATE, MAX_SERIAL_DATE = 25_569, 73_050  # 1970-01-01 and 2099-12-31 in a spreadsheet
PLACEHOLDER_DATES = (date.min, date(1753, 1, 1), date(1899, 12, 30), date(1900, 1, 1), date(9999, 1, 1), date.max)
"""The dates that .NET, Go, SQL Server and Access write for a missing value."""
ZONE_OFFSET_HOURS = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
ZONE_OFFSET_HOURS |= {
    "edt": -4,
    "est": -5,
    "mdt": -6,
    "mst": -7,
    "pdt": -7,
    "pst": -8,
    "jst": 9,
    "aest": 10,
    "aedt": 11,
}
"""Abbreviations with one usual meaning. Others, such as CST and IST, need an offset beside them."""
MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
COMPACT_FORMAT_SCALES = {"%Y%m%d": 1, "%Y%m%d%H%M%S": 10**6}
FAST_PATH_FORMATS = (
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S%.fZ",
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M:%S %z",
    "%Y-%m-%dT%H:%M:%S%:z",
)
"""Common formats that Polars parses natively. The general parser gives the same results, but is slower."""

# A time is split at its first colon, since both parts have far fewer distinct values than the whole.
_DATE_AND_HOUR_PATTERN = r"(?i)^(?<date>.+?)(?:(?:T|,? +(?:at +)?)(?<hour>\d{1,2}):)?$"
_MINUTE_AND_ZONE_PATTERN = (
    r"(?i)^(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))? *(?<meridiem>[ap]m)? *(?<zone>[a-z]{1,4})? *"
    # A name may follow the offset, as Go, JavaScript and Java write it. Go also appends its monotonic clock.
    r"(?:(?<sign>[+-])(?<zone_hours>\d\d):?(?<zone_minutes>\d\d)?(?: [a-z]{1,5}| [+-]\d+| ?\(.*\))?)?"
    r"(?:\[[\w/+-]+\])?(?: m=[+-][\d.]+)?$"
)
_NUMERIC_DATE_PATTERN = re.compile(
    r"(?P<first>\d{1,2})(?P<separator>[./-]) ?(?P<second>\d{1,2})(?P=separator) ?(?P<third>\d{4}|\d\d)"
)
_YEAR_MONTH_DAY_GROUPS = {
    "day-first": ("third", "second", "first"),
    "month-first": ("third", "first", "second"),
    "year-first": ("first", "second", "third"),
}


class TimeParser(ColumnObserver):
    """Parses a column of times.

    If `date_order` is None, it is inferred. With `allow_years`, 1995 is a year rather than Unix seconds.
    """

    def __init__(self, column: str, date_order: str | None, allow_years: bool) -> None:
        super().__init__(column)
        self._date_order, self._allow_years = date_order, allow_years
        self._numeric_formats = {"serial", *COMPACT_FORMAT_SCALES}
        """The formats that every number so far is valid in."""

    def observe_cells(self, table: ParsedTable) -> None:
        """Record the format of the numbers and the order of day and month that the column has in `table`."""
        cells = table.rows[self.column].drop_nulls()
        if cells.dtype in (pl.Datetime, pl.Date):
            return
        if cells.dtype == pl.String:
            cells = cells.filter(~cells.str.contains(r"^\d{4}[-/]"))
        numbers = cells.cast(pl.Float64, strict=False)
        self._numeric_formats = {
            name for name in self._numeric_formats if _has_numeric_format(numbers.drop_nulls().drop_nans(), name)
        }
        if cells.dtype == pl.String and self._date_order is None and numbers.null_count():
            self._observe_date_order(table, cells.filter(numbers.is_null()))

    def parse_cells(self, table: ParsedTable) -> pl.Series:
        """Return the column as Unix seconds, `Float64[rows]`, with null for a cell that is not a time."""
        cells = table.rows[self.column]
        if cells.dtype in (pl.Datetime, pl.Date):
            return _convert_to_seconds(cells)
        numbers = cells.cast(pl.Float64, strict=False)
        seconds = self._parse_numbers(numbers.fill_nan(None))
        if cells.dtype == pl.String and numbers.null_count() > cells.null_count():
            for time_format in FAST_PATH_FORMATS:
                if cells.drop_nulls().head(1).str.to_datetime(time_format, strict=False).count():
                    iso_cells = cells.set(cells.str.slice(4, 1) != "-", None)  # %Y also accepts two digits
                    datetimes = iso_cells.str.to_datetime(time_format, strict=False, cache=False)
                    seconds = seconds.fill_null(_convert_to_seconds(datetimes))
            if len(indices := (seconds.is_null() & cells.is_not_null()).arg_true()):
                date_order = self._date_order or self._infer_date_order()
                seconds = seconds.scatter(indices, _parse_text_times(cells.gather(indices), date_order))
        is_valid = seconds.is_between(MIN_UNIX_SECONDS - SECONDS_PER_DAY, MAX_UNIX_SECONDS + SECONDS_PER_DAY)
        return seconds.set(~is_valid.fill_null(True), None)

    def _parse_numbers(self, numbers: pl.Series) -> pl.Series:
        """Return Unix seconds for serial dates, compact dates such as 20240115, years, or Unix times in any unit.

        The magnitude identifies the format: as Unix seconds, the others would fall in 1970 or centuries ahead.
        """
        if not numbers.count():
            return numbers
        if "serial" in self._numeric_formats:
            self.notes.add(f"Read the numbers in {self.column!r} as spreadsheet serial dates.")
            return _divide_exactly(((numbers - MIN_SERIAL_DATE) * SECONDS_PER_DAY * 1000).round(), 1000)
        if self._numeric_formats:
            self.notes.add(f"Read the numbers in {self.column!r} as dates in the format YYYYMMDD.")
            return _convert_to_seconds(_parse_compact_dates(numbers, min(self._numeric_formats)))
        seconds = numbers
        for units_per_second in (10**3, 10**6, 10**9):
            if (has_unit := numbers.abs() >= 1e8 * units_per_second).any():
                seconds = _divide_exactly(numbers, units_per_second).zip_with(has_unit.fill_null(False), seconds)
        if self._allow_years:
            years = numbers.set(~numbers.is_between(1000, 2999).fill_null(False), None).cast(pl.Int32)
            seconds = _convert_to_seconds(pl.select(pl.date(pl.lit(years), 1, 1)).to_series()).fill_null(seconds)
            seconds = seconds.set(numbers.is_between(0, 999).fill_null(False), None)
        return seconds

    def _observe_date_order(self, table: ParsedTable, texts: pl.Series) -> None:
        prefixes, _ = _split_at_first_colon(texts)
        distinct_prefixes = prefixes.unique(maintain_order=True)
        dates = _extract_components(distinct_prefixes, _DATE_AND_HOUR_PATTERN)["date"]
        for text in dates.drop_nulls().unique(maintain_order=True):
            for name in _classify_date(text) - self.findings.keys():
                prefix = distinct_prefixes.filter(dates == text)[0]
                self.record_finding(name, table, texts.filter(prefixes == prefix).head(1))

    def _infer_date_order(self) -> str:
        """Return the order of day and month in the column. Raise InvalidInput if it is ambiguous."""
        findings = self.findings
        if "short year" in findings:
            raise InvalidInput(
                f"{findings['short year']} could have the year first or last. "
                "Pass --dates year-first, --dates day-first or --dates month-first."
            )
        orders = findings.keys() & {"day-first", "month-first"} or ({"day-first"} if "dotted" in findings else set())
        if len(orders) > 1 or ("ambiguous" in findings and not orders):
            raise InvalidInput(
                f"{findings.get('ambiguous') or findings['numeric']} could have the day or the month "
                f"first, and the other dates {'disagree' if orders else 'are also ambiguous'}. "
                "Pass --dates day-first or --dates month-first."
            )
        return orders.pop() if orders else "month-first"


def detect_placeholder_dates(seconds: pl.Series, dates: Sequence[date] = PLACEHOLDER_DATES) -> pl.Series:
    """Return a mask of the Unix times in `seconds` that fall on one of `dates` in some time zone."""
    days = [float((day - UNIX_EPOCH).days) for day in dates]
    mask = pl.repeat(False, len(seconds), eager=True)
    for offset in (0, -12 * 3600, 14 * 3600):
        mask |= ((seconds + offset) // SECONDS_PER_DAY).is_in(days).fill_null(False)
    return mask


def convert_to_microseconds(seconds: pl.Expr) -> pl.Expr:
    """Return `seconds` as Int64 microseconds, the precision at which times are exported and therefore compared."""
    whole_seconds = seconds.floor()
    return whole_seconds.cast(pl.Int64) * 1_000_000 + ((seconds - whole_seconds) * 1e6).round().cast(pl.Int64)


def _convert_to_seconds(datetimes: pl.Series) -> pl.Series:
    return _divide_exactly(datetimes.dt.epoch("us"), 10**6)


def _divide_exactly(numbers: pl.Series, divisor: int) -> pl.Series:
    """Return `numbers / divisor`. Polars multiplies by the reciprocal, which makes integer quotients inexact."""
    quotients = (numbers / divisor).round()
    return quotients + (numbers - quotients.cast(numbers.dtype, strict=False) * divisor) / divisor


def _has_numeric_format(numbers: pl.Series, name: str) -> bool:
    """Return whether all `numbers` are valid in the format `name`: "serial", or a key of `COMPACT_FORMAT_SCALES`."""
    if name == "serial":
        return numbers.is_between(MIN_SERIAL_DATE, MAX_SERIAL_DATE).all()
    scale = COMPACT_FORMAT_SCALES[name]
    is_in_range = numbers.is_between(19000101 * scale, 21000101 * scale).all()
    return is_in_range and not _parse_compact_dates(numbers, name).null_count()


def _parse_compact_dates(numbers: pl.Series, time_format: str) -> pl.Series:
    return numbers.cast(pl.Int64, strict=False).cast(pl.String).str.to_datetime(time_format, strict=False)


def _split_at_first_colon(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return each of `texts` up to and including its first colon, and the remainder, which is null without one."""
    prefixes, suffixes = texts.str.splitn(":", 2).struct.unnest()
    return (prefixes + ":").zip_with(suffixes.is_not_null(), prefixes), suffixes


def _extract_components(texts: pl.Series, pattern: str) -> pl.DataFrame:
    """Return `texts` as the column `text`, and a column for each named group of `pattern`."""
    groups = texts.str.normalize("NFKC").str.strip_chars().str.extract_groups(pattern)
    return groups.struct.unnest().with_columns(text=texts)


def _parse_text_times(texts: pl.Series, date_order: str) -> pl.Series:
    """Return Unix seconds, or null, for each of `texts`."""

    def parse_component(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    prefixes, suffixes = _split_at_first_colon(texts)
    dates = _extract_components(prefixes.unique(), _DATE_AND_HOUR_PATTERN)
    days_by_date = {text: _parse_date(text, date_order) for text in dates["date"].drop_nulls().unique()}
    days = pl.col("date").replace_strict(days_by_date, default=None, return_dtype=pl.Int64)
    dates = dates.select(prefix="text", midnight=days * SECONDS_PER_DAY, hour=parse_component("hour"))

    minute, second = parse_component("minute"), parse_component("second")
    offset_minutes = parse_component("zone_hours") * 60 + parse_component("zone_minutes")
    zone_hours = pl.col("zone").fill_null("z").str.to_lowercase().replace_strict(ZONE_OFFSET_HOURS, default=None)
    offset_seconds = offset_minutes * pl.when(pl.col("sign") == "-").then(-60).otherwise(60)
    offset_seconds = pl.when(pl.col("sign").is_null()).then(zone_hours * 3600).otherwise(offset_seconds)
    is_valid = pl.col("text").is_null() | (pl.col("minute").is_not_null() & (minute < 60) & (second < 61))
    times = _extract_components(suffixes.unique(), _MINUTE_AND_ZONE_PATTERN).select(
        suffix="text",
        is_pm=pl.col("meridiem").str.to_lowercase() == "pm",
        whole_seconds=pl.when(is_valid).then(minute * 60 - offset_seconds),
        second=second,
    )

    hour, is_pm = pl.col("hour"), pl.col("is_pm")
    hour_of_day = pl.when(is_pm.is_null()).then(hour).otherwise(hour % 12 + 12 * is_pm)
    seconds = pl.col("midnight") + hour_of_day * 3600 + pl.col("whole_seconds") + pl.col("second")
    parts = pl.LazyFrame({"prefix": prefixes, "suffix": suffixes})
    parts = parts.join(dates.lazy(), "prefix", "left", maintain_order="left")
    parts = parts.join(times.lazy(), "suffix", "left", nulls_equal=True, maintain_order="left")
    return parts.select(pl.when(hour <= 24).then(seconds)).collect().to_series()


def _classify_date(text: str) -> set[str]:
    """Return the findings about the order of day and month that the date `text` gives."""
    if not (match := _NUMERIC_DATE_PATTERN.fullmatch(_normalise_date(text))):
        return set()
    first, second = int(match["first"]), int(match["second"])
    conditions = {
        "numeric": True,
        "short year": match["separator"] == "-" and len(match["third"]) == 2,
        "dotted": match["separator"] == ".",
        "day-first": first > 12 >= second,
        "month-first": second > 12 >= first,
        "ambiguous": first != second and max(first, second) <= 12,
    }
    return {name for name, holds in conditions.items() if holds}


def _normalise_date(text: str) -> str:
    """Return `text` in lower case, without a weekday or an ordinal suffix."""
    return re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +|(?<=\d)(st|nd|rd|th)\b", "", text.lower())


def _parse_date(text: str, date_order: str) -> int | None:
    """Return the number of days since 1970-01-01, or None if `text` is not a date."""
    text = _normalise_date(text)
    if match := _NUMERIC_DATE_PATTERN.fullmatch(text):
        year, month, day = match.group(*_YEAR_MONTH_DAY_GROUPS[date_order])
    elif match := re.fullmatch(r"(\d{4})[./-](\d\d?|[a-z]{3,9})(?:[./-](\d\d?))?", text):
        year, month, day = match[1], match[2], match[3] or "1"
    elif match := re.fullmatch(r"((?:19|20)\d\d)(\d\d)(\d\d)", text):
        year, month, day = match.groups()
    elif match := re.fullmatch(r"(\d\d?)\.?[ /-]?([a-z]{3,9})\.?,?[ /-]?(\d{4}|\d\d)", text):
        year, month, day = match.group(3, 2, 1)
    elif match := re.fullmatch(r"([a-z]{3,9})\.?[ /-](?:(\d\d?),?[ /-])?(\d{4})", text):
        year, month, day = match[3], match[1], match[2] or "1"
    else:
        return None
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # the POSIX rule for two-digit years
    try:
        month_number = int(month) if month.isdigit() else MONTH_ABBREVIATIONS.index(month[:3]) + 1
        return (date(century + int(year), month_number, int(day)) - UNIX_EPOCH).days
    except ValueError:
        return None
