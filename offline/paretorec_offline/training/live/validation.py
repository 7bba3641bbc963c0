"""Trains the live ranker, and searches and measures the front that applies while live signals do."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from paretorec.durations import SECONDS_PER_DAY
from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import PADDING_ITEM
from paretorec.ranking.live.model import LiveModel
from paretorec.ranking.live.rescoring import JoinedPool, LiveItems, join_pool, rescore_pool
from paretorec.ranking.model import Model
from paretorec.ranking.pool import Pool
from paretorec.ranking.ranker import Ranker
from paretorec.ranking.score_layout import RANKER
from paretorec_offline.search.hybrids import build_single_column_genes, search_front
from paretorec_offline.training.dataset_builder import TrainingData
from paretorec_offline.training.executor import TaskExecutor
from paretorec_offline.training.live.model_builder import attach_live_model
from paretorec_offline.training.live.popularity_fit import fit_popularity_mixture
from paretorec_offline.training.live.replay import Replay
from paretorec_offline.training.live.split import TemporalSplit, split_by_time
from paretorec_offline.training.pools import build_case_pools, find_listed_items
from paretorec_offline.training.ranker_training import (
    FOLD_COUNT,
    assign_folds,
    average_rankers,
    build_fold_tasks,
    fit_ranker,
    keep_best_candidates,
)
from paretorec_offline.training.refit import refit_model
from paretorec_offline.training.validation import MIN_VALIDATION_HITS, Validator
from paretorec_offline.training.variants import ScorerVariant

STAGE = "validate live signals"
MIN_CASES, MIN_USERS = 100, 20
HIDDEN_UNIT_COUNT = 12
"""For each fold. Every list pays for the hidden units of all folds."""
TRAINING_POOL_SIZE = 96
"""The ranker trains on each pool's most probable candidates, which is faster and ranks the top as well."""
SEARCH_SHARE = 0.5
"""The share of the `search.generations` setting that the live front's search runs."""


def train_live_model(
    data: TrainingData, validator: Validator, model: Model, variants: dict[str, ScorerVariant]
) -> tuple[LiveModel, dict[str, Any]] | None:
    """Return a live model and its report, or None if `data` has too few cases after the cutoff.

    `model` and its `variants` are the result of `validator`. Its scorers stand in for those that cannot be refitted.
    """
    settings, rng = validator.settings, np.random.default_rng(validator.settings.seed)
    split = split_by_time(data, settings.repeats, rng)
    if split is None or not _is_sufficient(split, validator):
        return None
    fit_executor, pool_executor, ranker_executor, search_executor = validator.executor.split_progress(4)
    past, fit_validator = split.past, replace(validator, executor=fit_executor)
    variants = {label: variant for label, variant in variants.items() if not variant.constituent.lacks(past)}
    past_model = refit_model(fit_validator, model, variants, past, ~past.catalogue.excluded, STAGE)
    replay = Replay(data, settings.live_window_size)
    popularity = fit_popularity_mixture(replay, past_model.items, split.cases)
    validated_seconds = float(split.cases.histories.request_times.max() - past_model.reference_time)
    live = LiveModel(settings.live_window_size, popularity=popularity, validated_seconds=validated_seconds)
    past_model = attach_live_model(past_model, live, split.past)
    live_items, joined_pools = _join_case_pools(past_model, split, replay, pool_executor)

    validator = replace(validator, data=split.full, cases=split.cases, executor=ranker_executor)
    ranker, live_pools = _cross_fit_ranker(validator, live_items, joined_pools, rng)
    # As for the trained front, `expected` describes the lists of users who have a history.
    case_indices = np.flatnonzero(np.diff(split.cases.histories.offsets))
    validator = replace(validator, cases=split.cases.take_cases(case_indices))
    trained_pools = _stack_pools([joined_pools[index].pool for index in case_indices])
    del joined_pools
    _, trained_evaluator = validator.build_evaluators(past_model, *trained_pools)
    evaluators = validator.build_evaluators(past_model, *_stack_pools([live_pools[index] for index in case_indices]))
    search = settings.search.model_copy(update={"generations": math.ceil(SEARCH_SHARE * settings.search.generations)})
    front = search_front(past_model, *evaluators, search, rng, partial(search_executor.report_progress, STAGE))
    if front.expected[0, 0] * len(case_indices) < MIN_VALIDATION_HITS:
        return None
    ranker_genes = build_single_column_genes(past_model, [RANKER])
    return replace(live, ranker=ranker, front=front), {
        "validation_cases": len(case_indices),
        "validation_days": round(validated_seconds / SECONDS_PER_DAY, 1),
        "accuracy": float(evaluators[1].evaluate_hybrids(ranker_genes)[0, 0]),
        "accuracy_without": float(trained_evaluator.evaluate_hybrids(ranker_genes)[0, 0]),
        "single_weight": popularity.single_weight,
    }


def _is_sufficient(split: TemporalSplit, validator: Validator) -> bool:
    returning_users = split.cases.user_indices[np.diff(split.cases.histories.offsets) > 0]
    if len(returning_users) < MIN_CASES or len(np.unique(returning_users)) < MIN_USERS or not split.past.matrix().nnz:
        return False
    return not any(objective.lacks(split.past) for objective in validator.objectives.values())


def _join_case_pools(
    past_model: Model, split: TemporalSplit, replay: Replay, executor: TaskExecutor
) -> tuple[LiveItems, list[JoinedPool]]:
    """Return each case's pool as a server with `past_model` would have joined it at that moment."""
    assert past_model.live is not None
    catalogue, histories = split.past.catalogue, split.cases.histories
    # An item's first event must not reveal that it exists, nor its age, before that event.
    first_times = np.where(split.past.audience > 0, catalogue.first_seen, np.nan)
    live_items = LiveItems(past_model, replace(past_model.live, first_event_times=first_times), catalogue.released)
    listing_times = np.fmin(catalogue.released, catalogue.first_seen)
    pools, joined_pools = build_case_pools(past_model, listing_times, histories, executor, STAGE), {}
    for index, window in replay.iterate_windows(histories.request_times):
        eligible = find_listed_items(past_model, listing_times, histories.request_times[[index]])[0]
        joined_pools[index] = join_pool(window, live_items, pools[index], eligible)
    return live_items, [joined_pools[index] for index in range(len(pools))]


def _cross_fit_ranker(
    validator: Validator, live_items: LiveItems, joined_pools: list[JoinedPool], rng: np.random.Generator
) -> tuple[Ranker, list[Pool]]:
    """Return the mean of the folds' rankers, and each case's pool as scored by the one that did not see its user."""
    items = _stack_padded([joined.items for joined in joined_pools], PADDING_ITEM)
    features = _stack_padded([joined.features for joined in joined_pools], 0)
    examples = validator.build_examples(validator.cases, items, features)
    folds = assign_folds(validator.cases.user_indices)
    examples = keep_best_candidates(examples, TRAINING_POOL_SIZE)
    fit_fold = partial(fit_ranker, unit_count=HIDDEN_UNIT_COUNT)
    # Rotated, so that each fold stops early on other cases, and every case is trained on.
    tasks = [
        (np.roll(indices, fold * len(indices) // FOLD_COUNT), seed)
        for fold, (indices, seed) in enumerate(build_fold_tasks(folds, rng))
    ]
    rankers = list(validator.executor.map(STAGE, fit_fold, examples, tasks))
    pools = [rescore_pool(live_items, joined, rankers[fold]) for joined, fold in zip(joined_pools, folds, strict=True)]
    return average_rankers(rankers), pools


def _stack_pools(pools: list[Pool]) -> tuple[Array, Array]:
    return _stack_padded([pool.items for pool in pools], PADDING_ITEM), _stack_padded(
        [pool.scores for pool in pools], 0
    )


def _stack_padded(arrays: list[Array], padding: int) -> Array:
    """Stack `arrays`, after extending each one's last axis with `padding` to the longest."""
    shape = len(arrays), *arrays[0].shape[:-1], max(1, *(array.shape[-1] for array in arrays))
    stacked = np.full(shape, padding, arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[..., : array.shape[-1]] = array
    return stacked
