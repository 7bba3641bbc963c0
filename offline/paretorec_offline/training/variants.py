"""The candidate scorers of a run: each variant of each constituent, combined with each of its history decays."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from paretorec.errors import InvalidInput
from paretorec.ranking.scorers import Scorer
from paretorec_offline.constituents import CONSTITUENTS, HIGH_EFFORT_CONSTITUENTS
from paretorec_offline.constituents.base import Constituent
from paretorec_offline.dataset import Dataset
from paretorec_offline.training.executor import TaskExecutor


@dataclass(frozen=True)
class ScorerVariant:
    """A constituent with its name in `CONSTITUENTS` and an optional history decay."""

    name: str
    constituent: Constituent
    decay: float | None = None
    """Overrides the fitted scorer's history decay."""
    gap_seconds: float = math.inf
    """Applies with `decay`: see `Weighting.gap_seconds`."""

    def __str__(self) -> str:
        decay = "" if self.decay is None else f", decay={self.decay}"
        gap = "" if self.gap_seconds == math.inf else f", gap_seconds={self.gap_seconds:.0f}"
        return repr(self.constituent) + decay + gap


def list_supported_variants(
    data: Dataset, names: list[str] | None, is_high_effort: bool = False
) -> tuple[list[ScorerVariant], dict[str, str]]:
    """Return the variants that `data` supports, and the reason for omitting each unsupported constituent.

    `names` restricts the constituents. None selects all of them.
    """
    registry = CONSTITUENTS | HIGH_EFFORT_CONSTITUENTS
    if unknown_names := [name for name in names or () if name not in registry]:
        message = f"{unknown_names[0]} is not a constituent. Valid names: {', '.join(registry)}."
        raise InvalidInput(message, "constituents")
    variants, omissions = [], {}
    for name in dict.fromkeys(names or (registry if is_high_effort else CONSTITUENTS)):
        if name in HIGH_EFFORT_CONSTITUENTS and not is_high_effort:
            omissions[name] = "needs `--effort high`"
            continue
        constituents = [constituent for constituent in registry[name] if not constituent.lacks(data)]
        for constituent in constituents:
            variants.append(ScorerVariant(name, constituent))
            if data.has_timestamps:
                variants += [ScorerVariant(name, constituent, decay) for decay in constituent.decays]
                variants += [
                    ScorerVariant(name, constituent, decay, data.short_gap_seconds)
                    for decay in constituent.timed_decays
                ]
        if not constituents:
            omissions[name] = f"needs {registry[name][0].lacks(data)}"
    if not variants:
        reasons = "; ".join(f"{name} {reason}" for name, reason in omissions.items())
        raise InvalidInput(f"The data supports none of the requested constituents: {reasons}.", "constituents")
    return variants, omissions


def label_variants(variants: Iterable[ScorerVariant]) -> dict[str, ScorerVariant]:
    """Return `variants` by unique label: the first variant of EASE is `EASE`, and the second is `EASE-2`."""
    name_counts: Counter[str] = Counter()
    variants_by_label = {}
    for variant in variants:
        name_counts[variant.name] += 1
        suffix = f"-{name_counts[variant.name]}" if name_counts[variant.name] > 1 else ""
        variants_by_label[variant.name + suffix] = variant
    return variants_by_label


def fit_variants(
    variants: dict[str, ScorerVariant], data: Dataset, seed: int, executor: TaskExecutor, stage: str
) -> dict[str, Scorer]:
    """Return a scorer for each label in `variants`. Variants that differ only in `decay` share one fit."""
    constituents = list(dict.fromkeys(variant.constituent for variant in variants.values()))
    scorers = dict(zip(constituents, executor.map(stage, _fit_constituent, (data, seed), constituents), strict=True))
    return {
        label: apply_decay(scorers[variant.constituent], variant.decay, variant.gap_seconds)
        for label, variant in variants.items()
    }


def _fit_constituent(shared_input: tuple[Dataset, int], constituent: Constituent) -> Scorer:
    return constituent.fit(*shared_input)


def apply_decay(scorer: Any, decay: float | None, gap_seconds: float = math.inf) -> Scorer:
    """Return `scorer` with `decay` and `gap_seconds` in its weighting, or unchanged if `decay` is None."""
    result: Scorer = scorer
    if decay is not None:
        result = replace(scorer, weighting=replace(scorer.weighting, decay=decay, gap_seconds=gap_seconds))
    return result
