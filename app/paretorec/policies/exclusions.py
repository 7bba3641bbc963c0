"""The items that are excluded from training and from every list."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ItemExclusions:
    """The combined `exclude_items` and `include_items` settings."""

    excluded_ids: frozenset[str] = frozenset()
    included_ids: frozenset[str] = frozenset()
    """Items that are kept although the importer detected them as charges."""

    @classmethod
    def from_settings(cls, *settings: Mapping[str, Any]) -> ItemExclusions:
        """Combine the `exclude_items` and `include_items` values of each mapping in `settings`."""

        def collect_ids(name: str) -> Iterable[str]:
            return (item_id for values in settings for item_id in values.get(name, ()))

        return cls(frozenset(collect_ids("exclude_items")), frozenset(collect_ids("include_items")))

    def excludes_item(self, item_id: str, is_charge: bool) -> bool:
        """Return whether `item_id` is excluded, either explicitly or as a detected charge."""
        return item_id in self.excluded_ids or (is_charge and item_id not in self.included_ids)
