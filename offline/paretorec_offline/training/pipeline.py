"""One training run, from the stored events to a generation that is ready for activation."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from paretorec.errors import InvalidInput
from paretorec.ranking.front import Front
from paretorec.ranking.history import EventWeighting
from paretorec.ranking.live.model import LiveModel
from paretorec.ranking.model import Model
from paretorec.ranking.scorers import Scorer
from paretorec.settings import TrainingSettings
from paretorec.store import generations
from paretorec.store.database import Database
from paretorec.store.event_changes import read_last_event_id
from paretorec_offline.dataset import Dataset
from paretorec_offline.gradient import require_gradient_extra
from paretorec_offline.gradient.checkpoints import train_checkpoints
from paretorec_offline.objectives.selection import select_objectives
from paretorec_offline.search.indicators import compute_hypervolume, compute_spacing
from paretorec_offline.training.audience_map import NEW_ITEM_STAGE, attach_audience_map, calibrate_audience_map
from paretorec_offline.training.baskets import BASKET_STAGE, train_basket_model
from paretorec_offline.training.data_loader import load_training_data
from paretorec_offline.training.dataset_builder import TrainingData
from paretorec_offline.training.diagnostics import describe_event_problems, measure_repeat_share
from paretorec_offline.training.executor import TaskExecutor
from paretorec_offline.training.live.model_builder import attach_live_model
from paretorec_offline.training.live.split import find_cutoff
from paretorec_offline.training.live.validation import train_live_model
from paretorec_offline.training.model_builder import build_base_model
from paretorec_offline.training.pools import build_serialized_pools
from paretorec_offline.training.pretraining import PRETRAINING_STAGE, pretrain_variants
from paretorec_offline.training.refit import clear_scorers, refit_model
from paretorec_offline.training.split import DatasetSplit, split_dataset
from paretorec_offline.training.validation import MIN_VALIDATION_HITS, MIN_VALIDATION_USERS, Validator
from paretorec_offline.training.variants import ScorerVariant, fit_variants, label_variants, list_supported_variants

STAGES = (
    "read events",
    "train checkpoints",
    PRETRAINING_STAGE,
    "fit constituents",
    "choose constituents",
    NEW_ITEM_STAGE,
    "build pools",
    "learn the ranker",
    "search",
    "validate live signals",
    "refit on everything",
    BASKET_STAGE,
    "write the generation",
)

HIGH_EFFORT_FACTOR = 2
"""High effort multiplies the search's generations by this, and the budget for the selected scorers' costs."""

Report = dict[str, Any]


def list_stages(settings: TrainingSettings) -> list[str]:
    """Return the `STAGES` that `settings` enable."""
    is_enabled = {"train checkpoints": settings.gradient, PRETRAINING_STAGE: settings.is_high_effort}
    return [stage for stage in STAGES if is_enabled.get(stage, True)]


def train_generation(database: Database, settings: TrainingSettings, executor: TaskExecutor) -> tuple[int, Report]:
    """Train and store a generation, and return its id and report. The caller holds the lock and activates it."""
    if settings.gradient:
        require_gradient_extra()
    if settings.is_high_effort:
        require_gradient_extra("`--effort high`", "effort")
    start_time = time.monotonic()
    executor.report_progress("read events", 0)
    with database.connect() as connection:
        last_event_id = read_last_event_id(connection)
    data = load_training_data(database, settings)
    rng = np.random.default_rng(settings.seed)
    split = split_dataset(data, settings.repeats, rng)
    if not split.full.matrix().nnz:
        raise InvalidInput(
            "No event is positive feedback: all are impressions, dislikes, returns, on excluded items or "
            "older than `lookback_days`. Check the `event_types` and `exclude_items` settings."
        )
    executor.report_progress("read events", 1)

    validated_result = _train_validated_model(data, split, settings, executor, rng)
    model, report = validated_result or _train_unvalidated_model(split.full, data.event_weighting, settings, executor)
    basket_model, report["baskets"] = train_basket_model(data, split.full, settings, executor)
    executor.report_progress(BASKET_STAGE, 1)
    if model.live or split.full.has_timestamps:
        live = model.live or LiveModel(settings.live_window_size)
        model = attach_live_model(model, replace(live, last_event_id=last_event_id), split.full)
    report["notes"] += describe_event_problems(data)
    report |= {
        "settings": settings.model_dump(mode="json"),
        "counts": {
            "events": len(data.events.items),
            "users": split.full.user_count,
            "items": split.full.item_count,
            "validation_cases": len(split.cases),
        },
        "repeat_share": measure_repeat_share(data, split.full.histories),
        "measured": validated_result is not None,
        "seconds": round(time.monotonic() - start_time, 1),
    }
    pool_batches = _build_stored_pools(model, split.full, data, settings.stored_pools, executor)
    model = replace(model, basket_model=basket_model)  # only now, since the pools' tasks do not need it
    return generations.write_generation(database, model, report, pool_batches), report


def _train_validated_model(
    data: TrainingData,
    split: DatasetSplit,
    settings: TrainingSettings,
    executor: TaskExecutor,
    rng: np.random.Generator,
) -> tuple[Model, Report] | None:
    """Return the model and its partial report, or None if `split` has too few validation users or hits."""
    if len(np.unique(split.cases.user_indices)) < MIN_VALIDATION_USERS:
        return None
    seed, event_weighting = settings.seed, data.event_weighting
    objective_names, objectives, missing_objectives = select_objectives(split.training, settings)
    supported_variants, omissions = list_supported_variants(
        split.training, settings.constituents, settings.is_high_effort
    )
    if settings.is_high_effort:
        cutoff, _ = find_cutoff(data, settings.repeats)
        supported_variants = pretrain_variants(supported_variants, split.training, cutoff, seed, executor)
        search = settings.search.model_copy(update={"generations": HIGH_EFFORT_FACTOR * settings.search.generations})
        settings = settings.model_copy(update={"search": search})
    validator = Validator(split.training, split.cases, objectives, objective_names, settings, executor)
    checkpoints = _train_checkpoint_scorers(split.training, seed, executor) if settings.gradient else {}

    model, variants = _build_validation_model(validator, event_weighting, supported_variants, checkpoints)
    omissions |= {
        variant.name: "adds nothing on validation" for variant in supported_variants if variant.name not in variants
    }
    calibration, new_item_report = calibrate_audience_map(validator, model)
    model = attach_audience_map(model, calibration, split.training, seed)
    model, scorer_report = validator.build_fronts(model, list(checkpoints), rng)
    if model.fronts["hybrid"].expected[0, 0] * len(split.cases) < MIN_VALIDATION_HITS:
        return None

    model = clear_scorers(model)
    live, live_report = train_live_model(data, validator, model, variants) or (None, None)
    full = replace(split.full, single_weight=live.popularity.single_weight) if live else split.full
    model = refit_model(validator, model, variants, full, full.catalogue.available_mask, "refit on everything")
    model = replace(model, scorers=model.scorers | checkpoints, live=live)
    return model, {
        "constituents": {label: str(variant) for label, variant in variants.items()},
        "left_out": omissions,
        "missing_objectives": missing_objectives,
        **scorer_report,
        "quality": _summarise_front_quality(model.fronts["hybrid"]),
        "live": live_report,
        "new_items": new_item_report,
        "notes": [],
    }


def _build_validation_model(
    validator: Validator,
    event_weighting: EventWeighting,
    supported_variants: list[ScorerVariant],
    checkpoints: dict[str, Scorer],
) -> tuple[Model, dict[str, ScorerVariant]]:
    """Return a model fitted on the training split, and the variants selected for it, by label.

    Every checkpoint stays in the model, selected or not, because the `gradient` front needs it.
    """
    data, seed, executor = validator.data, validator.settings.seed, validator.executor
    # Items that are unavailable today were available when the held-out events occurred.
    base_model = executor.pool.submit(
        build_base_model, data, event_weighting, validator.objectives, ~data.catalogue.excluded, seed
    )
    variants = label_variants(supported_variants)
    scorers = fit_variants(variants, data, seed, executor, "fit constituents") | checkpoints
    costs = np.array([variant.constituent.cost for variant in supported_variants] + [1] * len(checkpoints))
    if validator.settings.is_high_effort:
        costs = costs / HIGH_EFFORT_FACTOR
    weights = validator.select_scorer_weights(replace(base_model.result(), scorers=scorers), costs)

    selected_labels = [label for label in scorers if label in weights or label in checkpoints]
    variants = label_variants(variants[label] for label in selected_labels if label in variants)
    scorers = dict(zip([*variants, *checkpoints], (scorers[label] for label in selected_labels), strict=True))
    retrieval_weights = np.array([weights.get(label, 0) for label in selected_labels], np.float32)
    return replace(base_model.result(), scorers=scorers, retrieval_weights=retrieval_weights), variants


def _train_unvalidated_model(
    data: Dataset, event_weighting: EventWeighting, settings: TrainingSettings, executor: TaskExecutor
) -> tuple[Model, Report]:
    """Return a model that weights each constituent's first variant equally, and its partial report."""
    objective_names, _, missing_objectives = select_objectives(data, settings)
    supported_variants, omissions = list_supported_variants(data, settings.constituents, settings.is_high_effort)
    variants: dict[str, ScorerVariant] = {}
    for variant in supported_variants:
        variants.setdefault(variant.name, variant)
    scorers = fit_variants(variants, data, settings.seed, executor, "fit constituents")
    model = build_base_model(data, event_weighting, {}, data.catalogue.available_mask, settings.seed)
    model = replace(model, scorers=scorers, retrieval_weights=np.full(len(scorers), 2 / len(scorers), np.float32))
    requirement = f"at least {MIN_VALIDATION_USERS} returning users whose items also have events from other users"
    return model.add_unmeasured_front(), {
        "constituents": {label: str(variant) for label, variant in variants.items()},
        "left_out": omissions,
        "missing_objectives": dict.fromkeys(objective_names, requirement) | missing_objectives,
        "alone": {},
        "quality": {},
        "notes": [
            "Too little data to measure trade-offs, so all constituents have equal weight. "
            f"Measurement requires {requirement}."
        ],
    }


def _train_checkpoint_scorers(data: Dataset, seed: int, executor: TaskExecutor) -> dict[str, Scorer]:
    checkpoints = train_checkpoints(data, seed, partial(executor.report_progress, "train checkpoints"))
    return {f"Mult-VAE-{number}": scorer for number, scorer in enumerate(checkpoints, 1)}


def _summarise_front_quality(front: Front) -> dict[str, Any]:
    return {
        "hybrids": len(front.expected),
        "best": dict(zip(front.objectives, front.expected.max(axis=0).tolist(), strict=True)),
        "hypervolume": compute_hypervolume(front.expected),
        "spacing": compute_spacing(front.normalised),
    }


def _build_stored_pools(
    model: Model, dataset: Dataset, data: TrainingData, max_user_count: int, executor: TaskExecutor
) -> Iterator[list[generations.StoredPool]]:
    """Yield batches of pools for the most recently active users. Other users' pools are built on request."""
    last_event_times = np.nan_to_num(dataset.histories.get_last_event_times(), nan=-np.inf)
    user_indices = np.sort(np.argsort(last_event_times, kind="stable")[::-1][:max_user_count])
    histories = dataset.histories.take_users(user_indices)
    histories = replace(histories, request_times=np.full(len(user_indices), time.time()))
    for batch, serialized_pools in build_serialized_pools(model, histories, executor):
        keys, versions = data.user_keys[user_indices[batch]].tolist(), data.user_versions[user_indices[batch]].tolist()
        yield list(zip(keys, versions, serialized_pools, strict=True))
