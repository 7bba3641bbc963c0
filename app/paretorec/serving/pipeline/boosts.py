"""Boosts, which multiply the odds of the items that they match."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.schemas.rules import Boost
from paretorec.serving.model.catalogue import Catalogue
from paretorec.serving.pipeline.filters import ItemFilter, match_rule
from paretorec.serving.pipeline.rule_clock import RuleClock


class Boosts(NamedTuple):
    """The active boosts of a list."""

    names: list[str]
    """Each boost's key in an explanation."""
    masks: Array
    """bool[boosts, items]: the items that each boost matches."""
    log_factors: Array
    """float64[boosts]"""
    eligible: Array
    """bool[items]: the items that `favoured_masks` are restricted to."""
    favoured_masks: Sequence[Array]
    """For each boost, bool[items]: the items that gain on the others. For a factor below 1, those it does not match."""

    def get_favoured_masks(self, eligible: Array) -> Sequence[Array]:
        """Return `favoured_masks`, restricted to bool[items] `eligible`."""
        return self.favoured_masks if eligible is self.eligible else [mask & eligible for mask in self.favoured_masks]


def resolve_boosts(
    catalogue: Catalogue, rules: Sequence[Boost], clock: RuleClock, item_filter: ItemFilter
) -> Boosts | None:
    """Return those of `rules` that are active and can change a list, or None if there is none."""
    eligible, notes = item_filter.eligible, item_filter.notes
    active_rules = {index: rule for index, rule in enumerate(rules) if rule.factor != 1 and clock.is_active(rule)}
    masks = {index: mask for index, rule in active_rules.items() if (mask := match_rule(catalogue, rule, notes)).any()}
    if not masks:
        return None
    favoured_masks = [(mask if rules[index].factor > 1 else ~mask) & eligible for index, mask in masks.items()]
    names, log_factors = [f"boosts[{index}]" for index in masks], np.log([rules[index].factor for index in masks])
    return Boosts(names, np.array(list(masks.values())), log_factors, eligible, favoured_masks)
