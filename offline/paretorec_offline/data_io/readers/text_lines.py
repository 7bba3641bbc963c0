"""Decodes a byte stream block by block, and splits the text into lines."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import polars as pl

from paretorec.errors import InvalidInput
from paretorec_offline.data_io.parsed_table import SUPPORTED_FORMATS
from paretorec_offline.data_io.readers.size_limits import CELL_BYTES, MAX_LINE_BYTES, ExpansionLimit

BLOCK_BYTES = 8 * 2**20
"""A multiple of 4, so that a block holds whole code units in any encoding."""
LOOKAHEAD_LINE_COUNT = 8


def decode_blocks(stream: IO[bytes], encoding: str | None, notes: list[str]) -> Iterator[str]:
    """Yield the text of `stream`. Without `encoding`, the first block that is not plain ASCII determines it."""
    decoder, line_number, is_first_block = None, 1, True
    while block := _read_block(stream):
        if is_first_block and b"\0\0\0" in block[:1024]:
            raise _build_not_text_error(encoding)
        if decoder is None and (encoding or not block.isascii()):
            encoding = _select_encoding(block, encoding, notes)
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = decoder.decode(block, final=len(block) < BLOCK_BYTES) if decoder else block.decode()
        except UnicodeError as error:
            line_number += block.count(b"\n", 0, getattr(error, "start", 0))
            raise InvalidInput(
                f"Line {line_number} is not text in {encoding}, as the earlier lines are. Pass --encoding."
            ) from None
        yield text.removeprefix("\ufeff") if is_first_block else text
        line_number, is_first_block = line_number + block.count(b"\n"), False


def _read_block(stream: IO[bytes]) -> bytes:
    """Return about `BLOCK_BYTES` of `stream`, extended to end with ASCII so that no character is cut."""
    parts = [stream.read(BLOCK_BYTES)]
    while not parts[-1][-2:].isascii() and len(parts) < 10_000:
        parts.append(stream.read(4))
    return b"".join(parts)


def _select_encoding(block: bytes, encoding: str | None, notes: list[str]) -> str:
    from charset_normalizer import from_bytes

    # A one-byte sample disables the heuristics, so the first encoding that decodes the whole block is chosen.
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(block, cp_isolation=encodings, steps=1, chunk_size=1, preemptive_behaviour=False).best()
    if match is None:
        raise _build_not_text_error(encoding)
    if match.encoding == "cp1252" and not encoding:
        notes.append("Read the text as Windows-1252. If characters are wrong, pass --encoding.")
    return match.encoding


def _build_not_text_error(encoding: str | None) -> InvalidInput:
    return InvalidInput(
        f"The file is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. "
        f"It should be {SUPPORTED_FORMATS}. Specify any other encoding with --encoding."
    )


def split_into_lines(blocks: Iterable[str], limit: ExpansionLimit) -> Iterator[pl.Series]:
    """Yield the lines that end in each of `blocks`. A CR before an LF stays, since it may be inside a quoted cell."""
    remainder, terminator, character_count, line_count = "", None, 0, 0
    for block in chain(blocks, [None]):
        if block is None:
            lines = pl.Series([remainder] if remainder else [], dtype=pl.String)
        else:
            terminator = terminator or ("\n" if "\n" in block else "\r" if "\r" in block[:-1] else None)
            character_count += len(block)
            lines = pl.Series([remainder + block]).str.split(terminator or "\n").explode()
            total_count = line_count + len(lines)
            limit.check_size(character_count + total_count * CELL_BYTES, f"{total_count:,} of its lines")
        if len(indices := (lines.str.len_bytes() > MAX_LINE_BYTES).arg_true()):
            raise InvalidInput(
                f"Line {line_count + indices[0] + 1} is longer than the limit of {MAX_LINE_BYTES >> 20} MB. "
                "Put each record on one line."
            )
        if block is not None:
            lines, remainder = lines.head(-1), lines[-1]
        if len(lines):
            line_count += len(lines)
            yield lines


class LineBuffer:
    """Access by 0-based index to the lines of a stream. It reads blocks on demand, and holds them until `release`."""

    def __init__(self, line_blocks: Iterable[pl.Series]) -> None:
        self._blocks = iter(line_blocks)
        self._lines, self._first_index = pl.Series(dtype=pl.String), 0

    def get_lines(self, start: int, max_count: int, min_count: int = 1) -> pl.Series:
        """Return up to `max_count` lines from `start`, and fewer than `min_count` only at the end of the stream."""
        offset = start - self._first_index
        while len(self._lines) < offset + min_count and (block := next(self._blocks, None)) is not None:
            self._lines = pl.concat([self._lines, block])
        return self._lines.slice(offset, max_count)

    def iterate_lines(self, start: int) -> Iterator[str]:
        while lines := self.get_lines(start, LOOKAHEAD_LINE_COUNT).to_list():
            yield from lines
            start += len(lines)

    def release(self, end: int) -> None:
        """Discard the lines before index `end`."""
        self._lines, self._first_index = self._lines.slice(end - self._first_index), end
