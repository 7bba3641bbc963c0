"""Trains the basket model of `bought-together` lists, with the main model's stages applied to baskets."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.bought_together import CART_WEIGHTING, compute_history_features
from paretorec.ranking.model import Model
from paretorec.settings import TrainingSettings
from paretorec_offline.constituents.baskets import BASKET_CONSTITUENTS
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.selection import select_objectives
from paretorec_offline.training.basket_split import MIN_BASKETS, BasketSplit, split_baskets
from paretorec_offline.training.dataset_builder import TrainingData
from paretorec_offline.training.executor import TaskExecutor
from paretorec_offline.training.model_builder import build_base_model
from paretorec_offline.training.ranker_training import RankingExamples, fit_linear_weights
from paretorec_offline.training.refit import clear_scorers, refit_model
from paretorec_offline.training.scorer_selection import select_scorers
from paretorec_offline.training.validation import MAX_SELECTION_CASES, MIN_VALIDATION_HITS, Validator
from paretorec_offline.training.variants import ScorerVariant, fit_variants, label_variants

BASKET_STAGE = "learn from baskets"
_STEPS = (
    "fit constituents",
    "choose constituents",
    "build pools",
    "learn the ranker",
    "search",
    "adjust to histories",
    "refit",
)
MIN_VALIDATION_BASKETS = 40
MAX_HISTORY_CASES = 2000


class BasketValidator(Validator):
    """A `Validator` whose cases are carts from the latest baskets."""

    def select_scorer_weights(self, model: Model, costs: Array) -> dict[str, float]:
        """Return the retrieval weight of each selected scorer of `model`, by name. Every weight is positive.

        All cases are from one period. A negative weight would learn that period's reversal of one trend, such as the
        end of a promotion, and apply it to the next.
        """
        cases, scorer_count = self.cases.take_first_cases(MAX_SELECTION_CASES), len(model.scorers)
        model = replace(model, retrieval_weights=np.full(scorer_count, 2 / scorer_count, np.float32))
        candidates = self._gather_candidates(model, cases, self.executor, "choose constituents")
        examples = self.build_examples(cases, candidates.items, candidates.features)
        columns = np.arange(scorer_count)
        while True:
            weights = select_scorers(examples._replace(features=examples.features[:, columns]), costs[columns])
            if weights.min() >= 0 or len(columns) == 1:
                names = np.array(list(model.scorers))[columns].tolist()
                return {name: abs(weight) for name, weight in zip(names, weights.tolist(), strict=True) if weight}
            columns = np.delete(columns, weights.argmin())

    def fit_history_weights(self, model: Model, split: BasketSplit) -> Array:
        """Return `Model.history_weights`, by a softmax regression on top of the ranker of `model`."""
        cases, users = self.cases.take_first_cases(MAX_HISTORY_CASES), split.training.merge_by_owner()
        candidates = self._gather_candidates(model, cases, self.executor, "adjust to histories")
        examples, histories = self.build_examples(cases, candidates.items, candidates.features), users.histories
        assert model.ranker is not None
        masks = examples.masks + model.ranker.compute_logits(candidates.features)
        features = np.zeros((len(cases), 2, masks.shape[1]), np.float32)
        owners = split.full.owners[cases.user_indices]
        for case in np.flatnonzero(np.isin(owners, users.owners)):
            user = np.searchsorted(users.owners, owners[case])
            items = histories.items[histories.offsets[user] : histories.offsets[user + 1]]
            features[case] = compute_history_features(model, items, candidates.items[case])
        return fit_linear_weights(RankingExamples(features, examples.gains, masks))[0].astype(np.float32)


def train_basket_model(
    data: TrainingData, main_dataset: Dataset, settings: TrainingSettings, executor: TaskExecutor
) -> tuple[Model | None, dict[str, Any]]:
    """Return the basket model over the item indices of `main_dataset`, and its report.

    If no front can be measured, return None and a report whose `requirement` says what is missing.
    """

    def report_progress(step: str, fraction: float) -> None:
        executor.report_progress(BASKET_STAGE, (_STEPS.index(step) + fraction) / len(_STEPS))

    executor.report_progress(BASKET_STAGE, 0)
    if not settings.learn_baskets:
        return None, {"requirement": "the `learn_baskets` setting"}
    rng = np.random.default_rng([settings.seed, 1])  # a stream apart from the main model's
    if (split := split_baskets(data, main_dataset, rng)) is None:
        return None, {"requirement": f"at least {MIN_BASKETS} baskets of several items"}
    # Half of the generations, to limit the time that this stage adds to a run.
    search = settings.search.model_copy(update={"generations": math.ceil(settings.search.generations / 2)})
    settings = settings.model_copy(update={"search": search})
    result = _train_on_split(split, settings, replace(executor, report_progress=report_progress), rng)
    return result or (None, {"requirement": "recent baskets whose items were also bought together earlier"})


def _train_on_split(
    split: BasketSplit, settings: TrainingSettings, executor: TaskExecutor, rng: np.random.Generator
) -> tuple[Model, dict[str, Any]] | None:
    """Return the model and its report, or None if its lists have too few hits to be measured."""
    if len(np.unique(split.cases.user_indices)) < MIN_VALIDATION_BASKETS:
        return None
    training, seed = split.training, settings.seed
    objective_names, objectives, missing_objectives = select_objectives(training, settings)
    validator = BasketValidator(training, split.cases, objectives, objective_names, settings, executor)
    variants = _list_variants(training)
    base_model = executor.pool.submit(
        build_base_model, training, CART_WEIGHTING, objectives, training.audience > 0, seed
    )
    scorers = fit_variants(variants, training, seed, executor, "fit constituents")
    costs = np.array([variant.constituent.cost for variant in variants.values()])
    weights = validator.select_scorer_weights(replace(base_model.result(), scorers=scorers), costs)
    variants = label_variants(variants[label] for label in weights)
    scorers = dict(zip(variants, (scorers[label] for label in weights), strict=True))
    retrieval_weights = np.array(list(weights.values()), np.float32)
    model = replace(base_model.result(), scorers=scorers, retrieval_weights=retrieval_weights)
    model, scorer_report = validator.build_fronts(model, [], rng)
    if model.fronts["hybrid"].expected[0, 0] * len(split.cases) < MIN_VALIDATION_HITS:
        return None

    history_weights, model = validator.fit_history_weights(model, split), clear_scorers(model)
    del scorers
    model = refit_model(validator, model, variants, split.full, split.full.catalogue.available_mask, "refit")
    return replace(model, history_weights=history_weights), {
        "counts": {"baskets": split.full.user_count, "validation_cases": len(split.cases)},
        "constituents": {label: str(variant) for label, variant in variants.items()},
        "missing_objectives": missing_objectives,
        **scorer_report,
    }


def _list_variants(data: Dataset) -> dict[str, ScorerVariant]:
    """Return the variants that `data` supports, by label. A cart has no order, so none decays its history."""
    return label_variants(
        ScorerVariant(name, constituent, decay=1.0 if constituent.decays else None)
        for name, constituents in BASKET_CONSTITUENTS.items()
        for constituent in constituents
        if not constituent.lacks(data)
    )
