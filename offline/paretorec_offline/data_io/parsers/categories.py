"""Parses a column of category lists."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

import orjson
import polars as pl

from paretorec.schemas import limits
from paretorec_offline.data_io.columns.column_names import normalise_name
from paretorec_offline.data_io.parsed_table import ParsedTable
from paretorec_offline.data_io.parsers.text import parse_json_or_none
from paretorec_offline.data_io.parsers.validation import skip_errors

MAX_LITERAL_LENGTH = 300_000
"""Longer than any valid list of categories. Python's parser allocates hundreds of bytes for each character."""
_PHRASE_PATTERN = re.compile(r",[^,>]* (&|and) ")
"""Matches a name that has a comma, such as "Food, Beverages & Tobacco"."""


def parse_categories(table: ParsedTable, column: str, texts: pl.Series, is_comma_separated: bool) -> None:
    """Set the field `categories` from `texts`, the unescaped cells of `column`. Skip the rows that exceed a limit.

    Unless `is_comma_separated`, whether a comma separates names is inferred.
    """
    is_space_separated = column.endswith(":token_seq")
    distinct_texts = texts.drop_nulls().unique()
    comma_lists = set(distinct_texts) if is_comma_separated else _find_comma_lists(column, distinct_texts)
    if comma_lists and not is_comma_separated:
        table.notes.append(f"Split the names in {column!r} at commas. In a JSON list, a name keeps its commas.")
    documents, errors = {}, {}
    for text in distinct_texts:
        try:
            categories = limits.validate_categories(_split_categories(text, is_space_separated, text in comma_lists))
            documents[text] = orjson.dumps(categories).decode()
        except ValueError as error:
            documents[text], errors[text] = "[]", f"categories: {error}"
    # Polars decodes JSON faster than it converts Python lists.
    table.set_field("categories", texts.replace(documents).str.json_decode(pl.List(pl.String)))
    if errors:
        skip_errors(table, texts.replace_strict(errors, default=None), table.rows[column])


def _find_comma_lists(column: str, distinct_texts: pl.Series) -> set[str]:
    """Return the `distinct_texts` in which a comma separates names."""
    if distinct_texts.str.contains(r"""[|;]|^[\[{'"]""").any():
        return set()
    whole_names = set(distinct_texts)
    is_list_column = normalise_name(column).endswith(("categories", "genres", "genre"))
    return {
        text
        for text in distinct_texts.filter(distinct_texts.str.contains(",", literal=True))
        if (is_list_column and not _PHRASE_PATTERN.search(text))
        or any(name.strip() in whole_names for name in text.split(","))
    }


def _split_categories(text: str, is_space_separated: bool, is_comma_separated: bool) -> list[str]:
    """Return the distinct names in a JSON or Python list, or between `|` or `;`, or between commas."""
    if text.startswith(("[", "'", '"', '{"')) and len(text) <= MAX_LITERAL_LENGTH:
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            literal = parse_json_or_none(text) or ast.literal_eval(text)
            elements = [literal] if isinstance(literal, str | dict) else literal
            flattened = [_get_name(value) for element in elements for value in _ensure_list(element)]
            return list(dict.fromkeys(str(name) for name in flattened if name not in (None, "")))
    if is_comma_separated:
        names = [name.replace("\\,", ",") for name in re.split(r"(?<!\\),|[|;]", text)]
    else:
        names = text.split() if is_space_separated and "," not in text else re.split(r"[|;]", text)
    return list(
        dict.fromkeys(name.strip() for name in names if name.strip() not in ("", "(no genres listed)", "(not set)"))
    )


def _get_name(category: Any) -> Any:
    """Return the name of `category`, which an API may give as an object."""
    return category.get("name", category.get("title", category)) if isinstance(category, dict) else category


def _ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
