"""Chooses where a request's pipeline runs: on the event loop, in a batch on a shared thread, or on its own thread."""

from paretorec.schemas.requests import PageRequest, RecommendationRequest, SimilarItemsRequest
from paretorec.schemas.responses import RecommendationResult, SimilarItemsResult
from paretorec.serving.executors import Executors
from paretorec.serving.experiments.enroller import RunningExperiment, ServedArm, annotate_response
from paretorec.serving.recommender import MAX_BATCH_SIZE, PendingRequest, Recommender, is_expensive_request
from paretorec.serving.request_batcher import RequestBatcher
from paretorec.store.state import StoreState, UserState

type StateQuery = tuple[str | None, str | None, bool]
"""A user id, a scenario, and whether the user takes part in that scenario's experiment."""
type StateResult = tuple[StoreState, UserState, RunningExperiment | None, ServedArm | None]
"""The arm is None if the user is not yet enrolled in the experiment."""

STATE_LINGER_ITERATIONS = 6
"""Enough for a batch to be ranked and sent, and for new requests to be parsed. Otherwise busy connections split into
several small batches, and a warm list costs a fifth more."""


class RequestScheduler:
    def __init__(self, recommender: Recommender, executors: Executors) -> None:
        self._recommender, self._executors = recommender, executors
        self._state_batcher = RequestBatcher(self._read_states, "state", linger_iterations=STATE_LINGER_ITERATIONS)
        self._enrolment_batcher = RequestBatcher(recommender.enroller.enrol_users, "enrolment")
        self._cache_batcher = RequestBatcher(recommender.recommend_from_cache, "list", MAX_BATCH_SIZE, may_block=False)
        self._list_batcher = RequestBatcher(recommender.recommend_batch, "list", MAX_BATCH_SIZE)

    def close(self) -> None:
        self._list_batcher.close()
        self._enrolment_batcher.close()
        self._state_batcher.close()

    async def read_store_state(self) -> StoreState:
        """Return the store's state, from a query that concurrent requests share."""
        state, *_ = await self._state_batcher.submit((None, None, False))
        return state

    async def recommend(self, request: RecommendationRequest, enrol: bool = False) -> RecommendationResult:
        """Return the response to `request`. Try a batch on the event loop, then one on a thread, then its own thread.

        With `enrol`, the user takes part in any running experiment.
        """
        if not is_expensive_request(request):
            state, user, experiment, arm = await self._state_batcher.submit((request.user_id, request.scenario, enrol))
            if experiment and not arm:  # on another thread, so that a write never delays the state's readers
                arm = await self._enrolment_batcher.submit((experiment, request.user_id))
                # A batch takes its snapshot from its last request, so requests join it in the order of their states.
                state, user, *_ = await self._state_batcher.submit((request.user_id, None, False))
            pending = PendingRequest(state, request, user, arm)
            if response := await self._cache_batcher.submit(pending) or await self._list_batcher.submit(pending):
                return annotate_response(response, arm)
        return await self._executors.heavy_list.run(lambda: self._recommender.recommend(request, enrol))

    async def recommend_page(self, page: PageRequest, enrol: bool = False) -> list[RecommendationResult]:
        """Return the response to each row of `page`, computed on a thread of its own."""
        return await self._executors.heavy_list.run(lambda: self._recommender.recommend_page(page, enrol))

    async def find_similar_items(self, request: SimilarItemsRequest) -> SimilarItemsResult:
        """Return the response to `request`, computed on a read thread."""
        state, user, *_ = await self._state_batcher.submit((request.user_id, None, False))
        return await self._executors.read.run(lambda: self._recommender.find_similar_items(state, request, user))

    def _read_states(self, queries: list[StateQuery]) -> list[StateResult]:
        state, users = self._recommender.read_state([user_id for user_id, _, _ in queries], len(queries) > 1)
        enroller = self._recommender.enroller
        if not enroller.has_experiments():
            return [(state, user, None, None) for user in users]
        participants = [
            (enroller.get_experiment(scenario) if enrol and user_id is not None else None, user_id)
            for user_id, scenario, enrol in queries
        ]
        rows = zip(users, participants, enroller.read_arms(participants), strict=True)
        return [(state, user, experiment, arm) for user, (experiment, _), arm in rows]
