"""Estimates what a draft's rules do to the lists of a sample of active users."""

import time
from itertools import starmap, zip_longest
from operator import ne
from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.objective_table import MAX_ESTIMATED_RANKS
from paretorec.ranking.pool import MAX_SCORE, SCORE_SCALE
from paretorec.schemas.requests import ListFields, RecommendationRequest
from paretorec.schemas.scenario_drafts import ObjectiveChange, RuleEstimate
from paretorec.serving import fronts
from paretorec.serving.drafts.previews import DraftEvaluator
from paretorec.serving.model.catalogue import build_mask
from paretorec.serving.pipeline.boosted_pools import join_boosted_items
from paretorec.serving.pipeline.context import RecommendationContext
from paretorec.serving.pipeline.kinds import KINDS
from paretorec.serving.pipeline.pool_selection import select_first_query
from paretorec.serving.pipeline.retrieval import Retriever
from paretorec.serving.recommender import Recommender
from paretorec.store.active_users import sample_active_users
from paretorec.store.state import UserState

MAX_SAMPLED_USERS = 100
TIME_LIMIT_SECONDS = 3.0
"""No further user is evaluated after this long."""
_Z_SCORE_95 = 1.96


class UserComparison(NamedTuple):
    slot_counts: tuple[int, int, int]
    """The result of `_count_slots`."""
    estimates: list[dict[str, float]]
    """The objectives of the list with rules and of the list without them. Empty if the model cannot estimate them."""


def estimate_rules(recommender: Recommender, fields: ListFields) -> RuleEstimate:
    """Compare sampled users' lists under `fields` with the same lists without boosts, pins and exclusions."""
    length = min(fields.item_count, MAX_ESTIMATED_RANKS)
    notes = [f"Only the first {length} ranks were compared."] if length < fields.item_count else []
    evaluator = DraftEvaluator(recommender, fields.model_copy(update={"n": length, "explain": False}))
    generation, deadline = evaluator.snapshot.generation, time.monotonic() + TIME_LIMIT_SECONDS
    objectives = KINDS[fields.kind].get_front(generation, fields.strategy).objectives
    if not objectives:
        notes.append(fronts.get_unmeasured_reason(generation))
    elif generation.model.items.objective_table is None:
        notes.append("The active generation predates these estimates. Train again to estimate the objectives.")

    with recommender.database.connect() as connection:
        item_ids_by_user = sample_active_users(connection, MAX_SAMPLED_USERS)
    users, comparisons = recommender.read_state(list(item_ids_by_user))[1], []
    for (user_id, item_id), user in zip(item_ids_by_user.items(), users, strict=True):
        item_ids = fields.item_ids or ((item_id,) if KINDS[fields.kind].uses_item_ids else ())
        comparisons.append(_compare_lists(evaluator, RecommendationRequest(user_id=user_id, item_ids=item_ids), user))
        if time.monotonic() > deadline:
            break

    slot_counts = np.array([comparison.slot_counts for comparison in comparisons]).reshape(-1, 3)
    slot_count, changed_count, replaced_count = slot_counts.sum(axis=0).tolist()
    pairs = [comparison.estimates for comparison in comparisons if comparison.estimates]
    return RuleEstimate(
        user_count=len(comparisons),
        changed_slot_share=changed_count / max(slot_count, 1),
        replaced_item_share=replaced_count / max(slot_count, 1),
        objectives={
            name: _compute_change(np.array([[values[name] for values in pair] for pair in pairs]))
            for name in (objectives if pairs else ())
        },
        notes=notes,
    )


def _compare_lists(evaluator: DraftEvaluator, request: RecommendationRequest, user: UserState) -> UserComparison:
    snapshot, fields, retriever = evaluator.snapshot, evaluator.fields, evaluator.create_retriever()
    responses = evaluator.rank_lists(request, user, retriever)
    listed_ids = [[item["item_id"] for item in response["items"]] for response in responses]
    model, estimates = fronts.get_model(snapshot.generation, fields.kind), []
    if table := model.items.objective_table:
        lists = [np.array(snapshot.catalogue.get_indices_by_id(item_ids), np.int32) for item_ids in listed_ids]
        context = evaluator.resolve_request(_build_scoring_request(fields, request, model.repeats), user)
        chances = _predict_chances(context, np.concatenate(lists), retriever)
        estimates = [
            table.estimate_objectives(items, chances[items], model.similarity, fields.item_count) for items in lists
        ]
    return UserComparison(_count_slots(*listed_ids), estimates)


def _count_slots(item_ids: list[str], baseline_ids: list[str]) -> tuple[int, int, int]:
    """Return the number of ranks, of ranks at which the lists differ, and of `baseline_ids` that left the list."""
    changed_count = sum(starmap(ne, zip_longest(item_ids, baseline_ids)))
    return max(len(item_ids), len(baseline_ids)), changed_count, len(set(baseline_ids) - set(item_ids))


def _build_scoring_request(fields: ListFields, request: RecommendationRequest, repeats: bool) -> RecommendationRequest:
    """Return the request whose pool predicts the user's picks. Only a cart's and a `for-you` pool have chances."""
    list_repeats = KINDS[fields.kind].default_repeats if fields.repeats is None else fields.repeats
    values = {"history": fields.history, "repeats": repeats or bool(list_repeats or fields.candidates)}
    if fields.kind == "bought-together":
        return request.model_copy(update=values | {"kind": fields.kind})
    return request.model_copy(update=values | {"item_ids": ()})


def _predict_chances(context: RecommendationContext, listed_items: Array, retriever: Retriever) -> Array:
    """Return float32[items]: the probability that the user picks each of `listed_items` (int32), on one scale.

    Those outside the user's pool are scored as a boost's items are. An item that `repeats` excludes has none.
    """
    item_count, (pool,) = len(context.query.eligible), retriever.retrieve_pools([select_first_query(context)])
    if len(missing_items := np.setdiff1d(listed_items, pool.items)):
        eligible = build_mask(missing_items, item_count)
        query = context.query._replace(eligible=eligible, size=len(missing_items) + 1, is_cacheable=False)
        (pool,) = join_boosted_items([context._replace(boost_queries=[query])], [pool], retriever)
    chances = np.zeros(item_count, np.float32)
    chances[pool.items] = pool.scores[context.layout.chance_column] / (MAX_SCORE * SCORE_SCALE)
    return chances


def _compute_change(pairs: Array) -> ObjectiveChange:
    """Return the relative change in the mean of `pairs`, which is float64[users, 2]: with rules, and without."""
    differences, baseline = pairs[:, 0] - pairs[:, 1], pairs[:, 1].mean()
    if not baseline:
        return ObjectiveChange(change=None, margin=None)
    # The delta method for a ratio of two means.
    residuals = differences - differences.mean() / baseline * pairs[:, 1]
    margin = _Z_SCORE_95 * residuals.std(ddof=1) / np.sqrt(len(pairs)) / abs(baseline) if len(pairs) > 1 else None
    return ObjectiveChange(change=differences.mean() / abs(baseline), margin=margin)
