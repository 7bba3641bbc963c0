"""Pretrains the sequence network once, for the three fits of a run: on the training split, the past, and everything."""

from dataclasses import replace
from functools import partial

from paretorec.ranking.arrays import compute_offsets
from paretorec_offline.constituents.recurrent import Recurrent
from paretorec_offline.dataset import Dataset
from paretorec_offline.training.executor import TaskExecutor
from paretorec_offline.training.variants import ScorerVariant

PRETRAINING_STAGE = "train the sequence network"


def pretrain_variants(
    variants: list[ScorerVariant], training: Dataset, cutoff: float, seed: int, executor: TaskExecutor
) -> list[ScorerVariant]:
    """Return `variants`, with each network pretrained on the entries of `training` that are not after `cutoff`.

    `cutoff` is that of the temporal split, so the checkpoint has seen no event that either split holds out.
    """

    def pretrain_variant(variant: ScorerVariant) -> ScorerVariant:
        if not isinstance(variant.constituent, Recurrent):
            return variant
        report_progress = partial(executor.report_progress, PRETRAINING_STAGE)
        constituent = variant.constituent.pretrain(_drop_later_entries(training, cutoff), seed, report_progress)
        return replace(variant, constituent=constituent)

    return list(map(pretrain_variant, variants))


def _drop_later_entries(data: Dataset, cutoff: float) -> Dataset:
    histories, is_past = data.histories, ~(data.histories.times > cutoff)
    offsets = compute_offsets(is_past)[histories.offsets]
    past = histories.select_entries(offsets, is_past, histories.user_features, histories.now, histories.request_times)
    return replace(data, histories=past, paid_prices=None)
