"""Small training datasets, built without a store."""

from dataclasses import replace

from paretorec.ranking.content import encode_user_attributes
from paretorec_offline.dataset import Dataset, ItemTable
from support.arrays import DEFAULT_EVENT_WEIGHTING, build_events


def build_dataset(users, item_count, attributes=None, **item_columns):
    catalogue = replace(ItemTable.from_item_count(item_count), **item_columns)
    return Dataset.from_events(
        build_events(users),
        encode_user_attributes(attributes or [None] * len(users)),
        catalogue,
        DEFAULT_EVENT_WEIGHTING,
        True,
        repeats=True,
    )
