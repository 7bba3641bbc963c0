"""How a write merges into an item or a user. HTTP writes, imports and undos all follow these definitions.

A record's state is a dict of its fields. A patch is a dict of the fields that one write sets, in which `attributes`
holds only the attributes to set, with None for one to remove.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, Table

from paretorec.store.schema import items, users

Fields = dict[str, Any]

DEFAULT_ITEM_FIELDS: Fields = {
    "title": None,
    "categories": None,
    "price": None,
    "released_at": None,
    "expires_at": None,
    "available": True,
    "attributes": None,
}
JSON_FIELDS = ("categories", "attributes")
RETAINED = "is_retained"
"""Whether the record exists regardless of imported events. It has no column, but is true where `import_id` is NULL."""


@dataclass(frozen=True)
class RecordTable:
    """The table of items or of users."""

    id_column: Column[str]
    default_state: Fields
    """The state of a record that was never written."""
    listing_patch: Fields
    """What a write sets by naming the record, whichever fields it has."""

    @property
    def table(self) -> Table:
        return self.id_column.table

    @property
    def column_names(self) -> list[str]:
        """The fields of a state that are columns of `table`."""
        return [name for name in self.default_state if name != RETAINED]


ITEMS = RecordTable(
    items.c.item_id,
    DEFAULT_ITEM_FIELDS | {"is_explicit": False, "deleted": False, RETAINED: False},
    {"is_explicit": True, "deleted": False, RETAINED: True},
)
USERS = RecordTable(users.c.user_id, {"attributes": None, RETAINED: False}, {RETAINED: True})
RECORD_TABLES = {"items": ITEMS, "users": USERS}


def merge_attributes(stored: Fields | None, changes: Fields | None) -> Fields | None:
    """Return `stored` updated with `changes`, or None if that is empty. A value of None removes its attribute."""
    return {name: value for name, value in ((stored or {}) | (changes or {})).items() if value is not None} or None


def apply_patch(state: Fields, patch: Fields | None) -> Fields:
    """Return `state` after `patch`. Keys of `patch` that `state` lacks, such as the id, are ignored."""
    if not patch:
        return state
    merged_state = {name: patch.get(name, value) for name, value in state.items()}
    return merged_state | {"attributes": merge_attributes(state["attributes"], patch.get("attributes"))}


def compose_patches(first: Fields | None, second: Fields) -> Fields:
    """Return one patch that has the effect of `first` followed by `second`."""
    first = first or {}
    return first | second | {"attributes": (first.get("attributes") or {}) | (second.get("attributes") or {})}
