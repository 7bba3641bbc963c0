"""Writes batches of rows to a file, in the format that its name implies."""

import gzip
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import orjson
import polars as pl
from polars.io.plugins import register_io_source

from paretorec.errors import InvalidInput
from paretorec_offline.data_io.columns.column_mapping import NUMBER_FIELDS, TIME_FIELDS
from paretorec_offline.data_io.parsers.escaping import escape_cell
from paretorec_offline.data_io.parsers.timestamps import convert_to_microseconds

EXPORT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
GZIP_LEVEL = 3
MAX_XLSX_ROWS = 1_048_575
MAX_XLSX_CELL_LENGTH = 32_767
MAX_XLSX_DECIMALS = 9
"""The precision that the workbook reader preserves. A number with more decimals is written as text."""


def get_export_format(path: Path) -> str:
    """Return the suffix of `path` before any ".gz". Raise InvalidInput if it is not in `EXPORT_SUFFIXES`."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in EXPORT_SUFFIXES:
        raise InvalidInput(
            f"The file name {path.name!r} must end in one of {', '.join(EXPORT_SUFFIXES)}, optionally followed by .gz."
        )
    return suffix


def write_batches(frames: Iterable[pl.DataFrame], path: Path | str) -> int:
    """Write at least one frame of the same schema atomically to `path`, in the format of its suffix.

    A numeric column in `TIME_FIELDS` holds Unix seconds, and `attributes` holds dicts or JSON text. Return the row
    count.
    """
    path, row_count = Path(path), 0
    suffix, is_gzipped = get_export_format(path), path.name.lower().endswith(".gz")

    def iterate_converted_frames() -> Iterator[pl.DataFrame]:
        nonlocal row_count
        for frame in frames:
            row_count += len(frame)
            yield _convert_columns(frame, suffix)

    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with (
            temporary_path.open("wb") as file,
            gzip.GzipFile(path.stem, "wb", GZIP_LEVEL, file) if is_gzipped else nullcontext(file) as stream,
        ):
            _write_frames(iterate_converted_frames(), stream, suffix)
        temporary_path.replace(path)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            temporary_path.unlink()
    return row_count


def encode_json(value: Any) -> str | None:
    return None if value is None else orjson.dumps(value).decode()


def _convert_columns(frame: pl.DataFrame, suffix: str) -> pl.DataFrame:
    """Return `frame` with the types that the format of `suffix` can hold."""
    if frame.schema.get("attributes") == pl.Object:
        frame = frame.with_columns(pl.Series("attributes", map(encode_json, frame["attributes"]), pl.String))
    time_columns = pl.col([name for name in TIME_FIELDS if name in frame.columns and frame[name].dtype.is_numeric()])
    frame = frame.with_columns(convert_to_microseconds(time_columns.cast(pl.Float64)).cast(pl.Datetime("us", "UTC")))
    if suffix != ".parquet":
        frame = frame.with_columns(time_columns.dt.replace_time_zone(None).dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ"))
    if suffix not in (".csv", ".tsv", ".xlsx"):
        return frame
    json_columns = [
        pl.Series(column.name, map(encode_json, column.to_list()), pl.String)
        for column in frame
        if column.dtype.is_nested()
    ]
    return frame.with_columns(json_columns).with_columns(escape_cell(pl.col(pl.String).exclude(TIME_FIELDS)))


def _write_frames(frames: Iterator[pl.DataFrame], stream: Any, suffix: str) -> None:
    if suffix == ".parquet":
        _write_parquet(frames, stream)
    elif suffix == ".xlsx":
        _write_workbook(_collect_worksheet(frames), stream)
    elif suffix == ".json":
        stream.write(b"[")
        for index, frame in enumerate(filter(len, frames)):
            stream.write(b"," * (index > 0) + _encode_json_lines(frame).rstrip(b"\n").replace(b"\n", b","))
        stream.write(b"]\n")
    elif suffix in (".jsonl", ".ndjson"):
        stream.writelines(map(_encode_json_lines, frames))
    else:
        for index, frame in enumerate(frames):
            frame.write_csv(stream, separator="\t" if suffix == ".tsv" else ",", include_header=index == 0)


def _write_parquet(frames: Iterator[pl.DataFrame], stream: IO[bytes]) -> None:
    """Write `frames` as one file. Polars pulls them from another thread, and would wrap an exception of theirs."""
    first_frame, errors = next(frames), list[Exception]()

    def produce_frames(*_pushdowns: object) -> Iterator[pl.DataFrame]:
        yield first_frame
        try:
            yield from frames
        except Exception as error:
            errors.append(error)

    register_io_source(produce_frames, schema=first_frame.schema).sink_parquet(stream)
    if errors:
        raise errors[0]


def _encode_json_lines(frame: pl.DataFrame) -> bytes:
    if "attributes" not in frame.columns:
        frame.write_ndjson(buffer := io.BytesIO())
        return buffer.getvalue()
    rows = (row | {"attributes": orjson.loads(row["attributes"] or "null")} for row in frame.iter_rows(named=True))
    return b"".join(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)


def _collect_worksheet(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `frames`, so that data past a limit of xlsx is rejected before the slow write begins."""
    collected_frames = []
    for frame in frames:
        collected_frames.append(frame)
        text_columns = frame.select(pl.col(pl.String))
        has_long_cell = any((column.str.len_chars() > MAX_XLSX_CELL_LENGTH).any() for column in text_columns)
        if has_long_cell or sum(map(len, collected_frames)) > MAX_XLSX_ROWS:
            raise InvalidInput(
                f"The data exceeds the xlsx limit of {MAX_XLSX_ROWS:,} rows or {MAX_XLSX_CELL_LENGTH:,} characters "
                "per cell. Export to CSV or Parquet."
            )
    return pl.concat(collected_frames)


def _write_workbook(frame: pl.DataFrame, stream: IO[bytes]) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(stream, {"constant_memory": True}) as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.write_row(0, 0, frame.columns)
        # Dispatch by type, since `worksheet.write` interprets some text as a formula or a link.
        writers = {str: worksheet.write_string, bool: worksheet.write_boolean}
        number_indices = {index for index, name in enumerate(frame.columns) if name in NUMBER_FIELDS}
        for row_index, row in enumerate(frame.iter_rows(), 1):
            for column_index, cell in enumerate(row):
                if cell is None:
                    continue
                if column_index in number_indices and round(cell, MAX_XLSX_DECIMALS) != cell:
                    worksheet.write_string(row_index, column_index, repr(cell))
                else:
                    writers.get(type(cell), worksheet.write_number)(row_index, column_index, cell)
