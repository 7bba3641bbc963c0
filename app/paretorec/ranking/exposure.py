"""Catalogue coverage and median audience: how many of the items a set of lists shows, and how popular those are.

Novelty is a probability near 1, so a change of a few percent can mean that the listed items are several times rarer.
"""

from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array

MIN_REPORTED_RATIO = 1.05
"""A smaller ratio would be formatted as 1.0."""


class Exposure(NamedTuple):
    """The catalogue coverage and the median audience of a set of lists."""

    coverage: float
    """The fraction of the catalogue that is in at least one list."""
    median_audience: int
    """The median, over all entries of all lists, of the number of users who had the entry's item."""
    list_count: int
    """Coverage grows with it, so two coverages are comparable only if their `list_count` is equal."""


def measure_exposure(lists: Array, audience: Array, catalogue_size: int) -> Exposure:
    """Return the exposure of int `lists`[lists, ranks], given each item's user count in int `audience`[items].

    An entry outside `range(len(audience))` is padding.
    """
    entry_counts = np.bincount(lists[(lists >= 0) & (lists < len(audience))])
    items = np.flatnonzero(entry_counts)
    if not len(items):
        return Exposure(0.0, 0, len(lists))
    median_audience = np.quantile(audience[items], 0.5, weights=entry_counts[items], method="inverted_cdf")
    return Exposure(len(items) / catalogue_size, int(median_audience), len(lists))


def describe_exposure_change(exposure: Exposure | None, reference: Exposure | None) -> str | None:
    """Return text such as "items 3.1 times rarer, 2.4 times as much of the catalogue", relative to `reference`.

    Return None if either argument is None, if their `list_count` differs, or if neither figure changes by 5%.
    """
    if exposure is None or reference is None or exposure.list_count != reference.list_count or not reference.coverage:
        return None
    # An audience of 0 counts as 1, so that the ratio is finite for lists of cold-start items.
    rarity_ratio = max(reference.median_audience, 1) / max(exposure.median_audience, 1)
    coverage_ratio = exposure.coverage / reference.coverage
    changes = []
    if rarity_ratio >= MIN_REPORTED_RATIO:
        changes.append(f"items {_format_ratio(rarity_ratio)} times rarer")
    elif rarity_ratio <= 1 / MIN_REPORTED_RATIO:
        changes.append(f"items {_format_ratio(1 / rarity_ratio)} times as popular")
    if coverage_ratio >= MIN_REPORTED_RATIO:
        changes.append(f"{_format_ratio(coverage_ratio)} times as much of the catalogue")
    elif coverage_ratio <= 1 / MIN_REPORTED_RATIO:
        changes.append(f"{1 - coverage_ratio:.0%} less of the catalogue")
    return ", ".join(changes) or None


def format_coverage(coverage: float) -> str:
    """Format the fraction `coverage` as `31%`, or with two significant digits below 10%, as `0.42%`."""
    return f"{coverage:.0%}" if coverage >= 0.1 else f"{100 * coverage:.2g}%"


def _format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.1f}"
