"""Ranks one user's list under a draft's fields, with its rules and without them."""

from collections.abc import Sequence
from typing import NamedTuple

from paretorec.schemas.requests import ListFields, RecommendationRequest
from paretorec.schemas.responses import RecommendationResult
from paretorec.serving.pipeline.context import RecommendationContext
from paretorec.serving.pipeline.layers import Layer
from paretorec.serving.pipeline.resolution import resolve_recommendations
from paretorec.serving.pipeline.retrieval import Retriever
from paretorec.serving.pipeline.runner import run_pipeline
from paretorec.serving.recommender import Recommender
from paretorec.store.state import UserState

RULE_FIELDS = ("boosts", "pins", "where_not")


class ListPair(NamedTuple):
    with_rules: RecommendationResult
    without_rules: RecommendationResult


class DraftEvaluator:
    """Evaluates `fields` on one snapshot. A rule that starts later applies already, since its cost is the question."""

    def __init__(self, recommender: Recommender, fields: ListFields) -> None:
        recommender.validate_list_fields(fields)
        self._recommender, self.fields = recommender, fields
        self._state, self.snapshot = recommender.get_current_snapshot()
        started_rules = {
            name: tuple(rule.model_copy(update={"starts_at": None}) for rule in getattr(fields, name) or ())
            for name in RULE_FIELDS
        }
        self._layers = [Layer(fields.model_copy(update=rules)) for rules in (started_rules, dict.fromkeys(RULE_FIELDS))]

    def create_retriever(self) -> Retriever:
        """Return a retriever for one user's lists."""
        return self._recommender.create_retriever(self.snapshot)

    def rank_lists(self, request: RecommendationRequest, user: UserState, retriever: Retriever) -> ListPair:
        """Return the responses that `request` would get for `user` if it named the draft."""
        return ListPair(
            *run_pipeline([self.resolve_request(request, user, [layer]) for layer in self._layers], retriever)
        )

    def resolve_request(
        self, request: RecommendationRequest, user: UserState, layers: Sequence[Layer] = ()
    ) -> RecommendationContext:
        """Return the context of `request` for `user` under `layers`, on the evaluator's snapshot."""
        settings, users = self._recommender.settings, [(request.user_id, user)]
        return resolve_recommendations(settings, self.snapshot, self._state, request, users, layers)[0]


def preview_draft(
    recommender: Recommender, fields: ListFields, user_id: str | None, item_ids: Sequence[str]
) -> ListPair:
    """Return the lists of `user_id` under `fields`. `item_ids`, unless empty, replace those of `fields`."""
    evaluator, (user,) = DraftEvaluator(recommender, fields), recommender.read_state([user_id])[1]
    request = RecommendationRequest.model_validate({"user_id": user_id} | ({"item_ids": item_ids} if item_ids else {}))
    return evaluator.rank_lists(request, user, evaluator.create_retriever())
