"""Fits a validated model's scorers and item features again, on other data."""

from dataclasses import replace

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.model import Model
from paretorec.ranking.scorer_builders import build_static_scorer
from paretorec_offline.dataset import Dataset
from paretorec_offline.training.audience_map import attach_audience_map
from paretorec_offline.training.model_builder import build_base_model
from paretorec_offline.training.validation import Validator
from paretorec_offline.training.variants import ScorerVariant, fit_variants


def clear_scorers(model: Model) -> Model:
    """Return `model` with scorers that score every item 0, which frees the memory of the fitted ones."""
    return replace(model, scorers=dict.fromkeys(model.scorers, build_static_scorer(np.zeros(1))))


def refit_model(
    validator: Validator,
    model: Model,
    variants: dict[str, ScorerVariant],
    data: Dataset,
    available_mask: Array,
    stage: str,
) -> Model:
    """Return `model` with `variants` and its item features fitted on `data`. `available_mask` is bool[items].

    It keeps its other scorers, and what `validator` learnt: the weights, the ranker, the fronts and their dimensions,
    and the calibration of the audience map.
    """
    seed, executor = validator.settings.seed, validator.executor
    base_model = executor.pool.submit(
        build_base_model, data, model.event_weighting, validator.objectives, available_mask, seed
    )
    scorers = model.scorers | fit_variants(variants, data, seed, executor, stage)
    validated_names = "retrieval_weights", "ranker", "fronts", "dominance_columns"
    validated_parts = {name: getattr(model, name) for name in validated_names}
    calibration = model.items.audience_map.calibration if model.items.audience_map else None
    model = replace(base_model.result(), scorers=scorers, **validated_parts)
    return attach_audience_map(model, calibration, data, seed)
