"""The in-memory catalogue, in the model's item order. A change creates a new one, so readers need no lock."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from paretorec.policies.exclusions import ItemExclusions
from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.schemas.rules import format_attribute_value
from paretorec.store.database import Record

CATEGORY_FACET = None
"""The name of the facet over categories, which cannot collide with an attribute's name."""


@dataclass(frozen=True)
class Facet:
    """An index of one attribute, as (item index, value code) pairs in two int32[pairs] arrays."""

    codes_by_value: dict[str, int]
    item_indices: Array
    value_codes: Array
    item_count: int

    @classmethod
    def create_empty(cls) -> Facet:
        return cls({}, np.zeros(0, np.int32), np.zeros(0, np.int32), 0)

    def apply_changes(self, values_by_item: dict[int, list[str]], item_count: int) -> Facet:
        """Return a facet over `item_count` items, in which those in `values_by_item` have these values instead."""
        if not values_by_item and item_count == self.item_count:
            return self
        codes = dict(self.codes_by_value)
        is_unchanged = ~build_mask(list(values_by_item), item_count)[self.item_indices]
        new_items = [item for item, values in values_by_item.items() for _ in values]
        new_codes = [codes.setdefault(value, len(codes)) for values in values_by_item.values() for value in values]
        return Facet(
            codes,
            np.append(self.item_indices[is_unchanged], np.array(new_items, np.int32)),
            np.append(self.value_codes[is_unchanged], np.array(new_codes, np.int32)),
            item_count,
        )

    def match_any(self, values: Iterable[str]) -> Array:
        """Return bool[items]: whether each item has at least one of `values`."""
        codes = np.array([self.codes_by_value[value] for value in values if value in self.codes_by_value], np.int64)
        return build_mask(self._items_by_code.take_rows(codes).indices, self.item_count)

    @cached_property
    def _items_by_code(self) -> CsrMatrix:
        ones, shape = np.ones(len(self.item_indices), np.float32), (len(self.codes_by_value), self.item_count)
        return CsrMatrix.from_matrix(coo_array((ones, (self.value_codes, self.item_indices)), shape))

    @cached_property
    def groups(self) -> Array:
        """int32[items]: the code of each item's first value, or -1 if it has none."""
        groups = np.full(self.item_count, -1, np.int32)
        items, first_pairs = np.unique(self.item_indices, return_index=True)
        groups[items] = self.value_codes[first_pairs]
        return groups


def _get_facet_values(row: Record | None, name: str | None) -> list[str]:
    if row is None:
        return []
    value = row.categories if name is CATEGORY_FACET else (row.attributes or {}).get(name)
    return [] if value is None else list(map(format_attribute_value, value if isinstance(value, list) else [value]))


def build_mask(indices: Array | list[int], length: int) -> Array:
    """Return bool[length], true at `indices`."""
    mask = np.zeros(length, np.bool_)
    mask[indices] = True
    return mask


class Catalogue:
    """Item fields as arrays of shape [items]. A missing price or time is NaN."""

    def __init__(self, exclusions: ItemExclusions) -> None:
        # Object arrays and not lists, since the garbage collector would traverse each new list and stall every request.
        self.rows: Array = np.zeros(0, object)
        self.labels: Array = np.zeros(0, object)
        """Each item's (id, title, price), for responses."""
        self.prices = self.release_times = self.expiry_times = np.zeros(0)
        self.available_mask = np.zeros(0, np.bool_)
        """Whether each item is available, not deleted and not excluded."""
        self._exclusions = exclusions
        self._indices_by_id: dict[str, int] = {}
        self._indices_by_key = np.full(1, -1, np.int32)
        self._attribute_names: frozenset[str] = frozenset()
        self._facets: dict[str | None, Facet] = {}

    def apply_changes(self, keys: Array, rows: Sequence[Record]) -> Catalogue:
        """Return a catalogue with the changed `rows`. int64[items] `keys` holds existing keys, then any new ones."""
        updated, added_count = copy(self), len(keys) - len(self.rows)
        if added_count:
            updated._indices_by_key = np.full(int(keys.max()) + 2, -1, np.int32)
            updated._indices_by_key[keys] = np.arange(len(keys))
            updated._indices_by_id = dict(self._indices_by_id)
        indices = updated.get_indices_by_key(np.array([row.key for row in rows], np.int64)).tolist()

        def update_column(column: Array, default: Any, values: Iterable[Any]) -> Array:
            merged = np.append(column, np.fromiter(repeat(default, added_count), column.dtype))
            merged[indices] = np.fromiter(values, column.dtype)
            return merged

        excludes_item = self._exclusions.excludes_item
        available = [
            row.available and not row.deleted and not excludes_item(row.item_id, row.is_charge) for row in rows
        ]
        labels = [(row.item_id, row.title, row.price) for row in rows]
        updated._indices_by_id.update(zip((row.item_id for row in rows), indices, strict=True))
        updated.rows = update_column(self.rows, None, rows)
        updated.labels = update_column(self.labels, ("", None, None), labels)
        updated.prices = update_column(self.prices, np.nan, [row.price for row in rows])
        updated.release_times = update_column(self.release_times, np.nan, [row.released_at for row in rows])
        updated.expiry_times = update_column(self.expiry_times, np.nan, [row.expires_at for row in rows])
        updated.available_mask = update_column(self.available_mask, False, available)
        updated._attribute_names = self._attribute_names | {name for row in rows for name in row.attributes or ()}
        updated._facets = {}
        previous_rows = [self.rows[index] if index < len(self.rows) else None for index in indices]
        for name, facet in self._facets.copy().items():
            changed_values = {
                index: values
                for index, previous_row, row in zip(indices, previous_rows, rows, strict=True)
                if (values := _get_facet_values(row, name)) != _get_facet_values(previous_row, name)
            }
            updated._facets[name] = facet.apply_changes(changed_values, len(keys))
        return updated

    def get_indices_by_key(self, keys: Array) -> Array:
        """Return int32[keys]: the item index for each store key, or -1 if it is unknown."""
        return self._indices_by_key.take(keys, mode="clip")

    def get_indices_by_id(self, item_ids: Iterable[str]) -> list[int]:
        """Return the item indices of `item_ids` in order, omitting unknown ids."""
        indices = (self._indices_by_id.get(item_id) for item_id in item_ids)
        return [index for index in indices if index is not None and index < len(self.rows)]

    def get_facet(self, name: str | None) -> Facet | None:
        """Return the facet for the attribute `name`, which is built on first use, or None if no item has it.

        `category` and `categories` name the categories, unless an attribute has that name.
        """
        if name not in self._attribute_names:
            if name not in (CATEGORY_FACET, "category", "categories"):
                return None
            name = CATEGORY_FACET
        if name not in self._facets:
            values_by_item = {index: _get_facet_values(row, name) for index, row in enumerate(self.rows)}
            self._facets[name] = Facet.create_empty().apply_changes(values_by_item, len(self.rows))
        return self._facets[name]
