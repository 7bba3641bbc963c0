"""Runs requests through the pipeline against the store. Any thread may call it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, compress
from typing import Any, NamedTuple

import numpy as np

from paretorec.errors import InvalidInput
from paretorec.schemas.fields import MAX_N
from paretorec.schemas.requests import ListFields, PageRequest, RecommendationRequest, SimilarItemsRequest
from paretorec.schemas.responses import RecommendationResult, SimilarItemsResult
from paretorec.serving import fronts, priorities
from paretorec.serving.experiments.enroller import Enroller, ServedArm, annotate_response
from paretorec.serving.impression_log import ImpressionLog
from paretorec.serving.model import pool_provider
from paretorec.serving.model.history_loader import EventLimitExceededError, HistoryLoader
from paretorec.serving.model.snapshot import Snapshot
from paretorec.serving.model.snapshot_manager import SnapshotManager
from paretorec.serving.pipeline.context import RecommendationContext
from paretorec.serving.pipeline.kinds import KINDS
from paretorec.serving.pipeline.layers import Layer, has_resolved_layers, merge_layers
from paretorec.serving.pipeline.resolution import resolve_recommendations
from paretorec.serving.pipeline.retrieval import CacheMissError, MemoryRetriever, StoreRetriever
from paretorec.serving.pipeline.runner import run_pipeline
from paretorec.serving.pipeline.similar_items import build_similar_items_result, resolve_similar_items
from paretorec.serving.scenarios import ScenarioCache
from paretorec.settings import Settings
from paretorec.store.database import Database, split_into_batches
from paretorec.store.redis_cache import RedisCache
from paretorec.store.state import ANONYMOUS_USER, StoreState, UserState, read_state
from paretorec.store.user_history import NO_EVENT_LIMIT

MAX_BATCHED_USER_EVENTS = 3000
"""A user with more events than this is excluded from a batch that separate callers share."""
MAX_BATCHED_LIST_LENGTH = 100
MAX_BATCHED_CANDIDATES = 250
MAX_BATCHED_SEED_ITEMS = 10
MAX_BATCHED_RULES = 10
USER_BATCH_SIZE = 5000
"""The number of users whose state one query reads."""
MAX_BATCH_SIZE = 32
MAX_BATCH_SCORES = 2**19
"""The limit on user count times item count in one run of the pipeline, which bounds its memory."""
_MMAP_THRESHOLD_BYTES = 24 * 2**20


class PendingRequest(NamedTuple):
    """A request, with the store's and the user's state as they were read for it."""

    state: StoreState
    request: RecommendationRequest
    user: UserState
    arm: ServedArm | None = None


class Recommender:
    """Every method may block, except `recommend_from_cache`."""

    def __init__(self, settings: Settings, database: Database, *, should_warm_up: bool = True) -> None:
        self.settings, self.database = settings, database
        self.snapshots = SnapshotManager(database, settings, should_warm_up)
        self.redis_cache = RedisCache(settings)
        self.impression_log = ImpressionLog(database)
        self.scenarios = ScenarioCache(database)
        self.enroller = Enroller(database)
        _increase_mmap_threshold()

    def close(self) -> None:
        self.snapshots.close()
        self.redis_cache.close()

    def read_state(
        self, user_ids: Sequence[str | None] = (), is_under_load: bool = False
    ) -> tuple[StoreState, list[UserState]]:
        """Return the store's state and that of each of `user_ids`, from one query. An unknown user is anonymous."""
        with self.database.connect() as connection:
            state, users_by_id = read_state(connection, {user_id for user_id in user_ids if user_id is not None})
            self.enroller.load_changes(connection, state)
            if event_tail := self.snapshots.event_tail:
                event_tail.catch_up_inline(connection, state, is_under_load)
        return state, [users_by_id.get(user_id or "", ANONYMOUS_USER) for user_id in user_ids]

    def get_current_snapshot(self) -> tuple[StoreState, Snapshot]:
        """Return the store's state and its snapshot. Wait with no timeout for the active generation to load."""
        state, _ = self.read_state()
        return state, self.snapshots.get_snapshot(state, wait_for_load=True)

    def refresh_snapshot(self) -> None:
        """Start loading any change, and write new pools to Redis. Reload the model if its files are damaged."""
        snapshot = self.snapshots.get_snapshot(self.read_state()[0])
        if not pool_provider.write_new_pools_to_redis(snapshot.generation, self.redis_cache):
            self.snapshots.invalidate_snapshot()
            self.get_current_snapshot()

    def follow_events(self) -> None:
        """Bring the live window up to date, which may take seconds after an import."""
        if event_tail := self.snapshots.event_tail:
            event_tail.catch_up()

    def recommend(self, request: RecommendationRequest, enrol: bool = False) -> RecommendationResult:
        """Return the response to `request` for its `user_id`. See `recommend_for_users` for `enrol`."""
        return next(self.recommend_for_users(request, [request.user_id], enrol))

    def recommend_for_users(
        self, request: RecommendationRequest, user_ids: Iterable[str | None], enrol: bool = False
    ) -> Iterator[RecommendationResult]:
        """Yield the response to `request` for each of `user_ids`, in order and all from one snapshot.

        With `enrol`, the users take part in any running experiment. Without it, experiments are ignored.
        """
        snapshot = None
        for batch_ids in batched(user_ids, USER_BATCH_SIZE, strict=False):
            state, users = self.read_state(batch_ids)
            if snapshot is None:
                first_state, snapshot = state, self.snapshots.get_snapshot(state)
                layers = self.get_layers(state, request.scenario)
            arms = self._enrol_users(request.scenario, batch_ids) if enrol else [None] * len(batch_ids)
            contexts_by_arm = {}
            for arm in dict.fromkeys(arms):
                arm_users = compress(zip(batch_ids, users, strict=True), (each is arm for each in arms))
                arm_layers = layers + arm.layers if arm else layers
                contexts = resolve_recommendations(self.settings, snapshot, first_state, request, arm_users, arm_layers)
                contexts_by_arm[arm] = iter(contexts)
            responses = self._run_in_batches(snapshot, [next(contexts_by_arm[arm]) for arm in arms])
            yield from map(annotate_response, responses, arms, strict=True)

    def recommend_page(self, page: PageRequest, enrol: bool = False) -> list[RecommendationResult]:
        """Return the response to each row of `page`, from one snapshot. A row omits the items of earlier rows."""
        state, (user,) = self.read_state([page.user_id])
        snapshot = self.snapshots.get_snapshot(state)
        retriever, responses = self.create_retriever(snapshot), []
        listed_ids: tuple[str, ...] = ()
        total_count = 0
        for index, row in enumerate(page.rows):
            request = row.model_copy(update={"exclude": row.exclude + listed_ids}).to_single_request(page.user_id)
            arm = self._enrol_users(request.scenario, [page.user_id])[0] if enrol else None
            try:
                context = self._resolve_request(snapshot, PendingRequest(state, request, user, arm))
                if (total_count := total_count + context.item_count) > MAX_N:
                    raise InvalidInput(f"The sum of the rows' n may be at most {MAX_N:,}. Request fewer items.", "n")
                responses.append(annotate_response(run_pipeline([context], retriever)[0], arm))
            except InvalidInput as error:
                raise InvalidInput(f"rows[{index}]: {error}", f"rows[{index}].{error.field}") from None
            listed_ids += tuple(item["item_id"] for item in responses[-1]["items"])
        return responses

    def recommend_from_cache(self, batch: Sequence[PendingRequest]) -> list[RecommendationResult | None]:
        """Like `recommend_batch`, with no I/O. None marks a request that is not cheap, or not wholly in memory."""
        if (snapshot := self.snapshots.get_ready_snapshot(batch[-1].state)) is None:
            return [None] * len(batch)
        contexts, retriever = {}, MemoryRetriever(snapshot)
        for index, pending in enumerate(batch):
            if context := self._resolve_from_cache(snapshot, pending):
                contexts[index] = context
        return _run_shared_batch(len(batch), contexts, lambda remaining: run_pipeline(remaining, retriever))

    def recommend_batch(self, batch: Sequence[PendingRequest]) -> list[RecommendationResult | None]:
        """Return a response for each request in `batch`, which holds separate callers' requests, oldest first.

        None marks a request that must run on its own, so that it neither slows nor fails the others.
        """
        snapshot = self.snapshots.get_snapshot(batch[-1].state)
        contexts = {}
        for index, pending in enumerate(batch):
            with suppress(InvalidInput):
                context = self._resolve_request(snapshot, pending)
                if not (is_expensive_request(context.request) or context.kind.needs_slow_read(snapshot, context.query)):
                    contexts[index] = context
        return _run_shared_batch(
            len(batch), contexts, lambda remaining: self._run_in_batches(snapshot, remaining, MAX_BATCHED_USER_EVENTS)
        )

    def find_similar_items(
        self, state: StoreState, request: SimilarItemsRequest, user: UserState = ANONYMOUS_USER
    ) -> SimilarItemsResult:
        """Return the response to `request` for `user`, from the snapshot for `state`."""
        snapshot = self.snapshots.get_snapshot(state)
        context = resolve_similar_items(self.settings, snapshot, state, request, user)
        return build_similar_items_result(context, run_pipeline([context], self.create_retriever(snapshot))[0])

    def list_merged_requests(self, request: RecommendationRequest) -> list[RecommendationRequest]:
        """Return the result of `merge_layers` for `request` as now stored: with no arm, and with each running arm."""
        state, _ = self.read_state()
        experiment = self.enroller.get_experiment(request.scenario)
        arms = [None, *(experiment.arms if experiment else ())]
        return [merge_layers(self.get_layers(state, request.scenario, arm), request) for arm in arms]

    def describe_front(self, strategy: str = "hybrid", kind: str = "for-you") -> dict[str, Any]:
        """Return the active generation's front for `strategy` and `kind`, with the fields of `FrontResponse`."""
        state, snapshot = self.get_current_snapshot()
        return fronts.describe_front(snapshot.generation, self.settings, state.default_priority, strategy, kind)

    def validate_priority(self, priority: priorities.Weights, keep: priorities.Weights | None = None) -> None:
        """Raise InvalidInput if a request with `priority` and `keep` would be rejected, so that neither is stored."""
        self.validate_list_fields(ListFields.model_construct(priority=dict(priority), keep=dict(keep or {})))

    def validate_list_fields(self, fields: ListFields) -> None:
        """Raise InvalidInput if the active generation cannot serve the strategy, priority or `keep` of `fields`."""
        generation = self.get_current_snapshot()[1].generation
        front = KINDS[fields.kind].get_front(generation, fields.strategy)
        priorities.validate_objectives(generation, front, self.settings, fields.priority, "priority")
        priorities.validate_objectives(generation, front, self.settings, fields.keep, "keep")
        if fields.newcomers:
            priorities.validate_newcomers(generation, front, self.settings, fields.newcomers)
        priorities.resolve_priority(front, self.settings, None, ANONYMOUS_USER, 0, fields.priority, fields.keep)

    def get_layers(self, state: StoreState, scenario: str | None, arm: ServedArm | None = None) -> tuple[Layer, ...]:
        """Return the stored layers under a request, lowest first. Blocks only if the scenarios are not current."""
        layers = self.enroller.default_layers if scenario is None else (self.scenarios.get_layer(state, scenario),)
        return layers + arm.layers if arm else layers

    def _enrol_users(self, scenario: str | None, user_ids: Sequence[str | None]) -> list[ServedArm | None]:
        """Return each user's arm in the experiment on `scenario`, or None if there is none or the user is anonymous."""
        experiment = self.enroller.get_experiment(scenario)
        return self.enroller.enrol_users([(experiment, user_id) for user_id in user_ids])

    def _resolve_request(self, snapshot: Snapshot, pending: PendingRequest) -> RecommendationContext:
        state, request, user, arm = pending
        layers = self.get_layers(state, request.scenario, arm)
        return resolve_recommendations(self.settings, snapshot, state, request, [(request.user_id, user)], layers)[0]

    def _resolve_from_cache(self, snapshot: Snapshot, pending: PendingRequest) -> RecommendationContext | None:
        """Return the context of `pending`, or None if it is invalid or expensive, or if resolving it could be slow."""
        state, request, user, arm = pending
        if not _is_fast_to_resolve(request) or (request.scenario is not None and not self.scenarios.is_current(state)):
            return None
        try:
            layers = self.get_layers(state, request.scenario, arm)
            if layers and not has_resolved_layers(snapshot, layers):
                return None
            users = [(request.user_id, user)]
            (context,) = resolve_recommendations(self.settings, snapshot, state, request, users, layers)
        except InvalidInput:
            return None
        return None if layers and is_expensive_request(context.request) else context

    def _run_in_batches(
        self, snapshot: Snapshot, contexts: Sequence[RecommendationContext], max_events: int = NO_EVENT_LIMIT
    ) -> Iterator[RecommendationResult]:
        # All boosts' pools are built together, and each scores the whole catalogue.
        pool_count = max((len(context.boost_queries) for context in contexts), default=1)
        batch_size = max(
            1, min(MAX_BATCH_SIZE, MAX_BATCH_SCORES // max(len(snapshot.model.items), 1)) // max(pool_count, 1)
        )
        for batch in split_into_batches(contexts, batch_size):
            yield from run_pipeline(batch, self.create_retriever(snapshot, max_events))

    def create_retriever(self, snapshot: Snapshot, max_events: int = NO_EVENT_LIMIT) -> StoreRetriever:
        """Return a retriever for one run of the pipeline on `snapshot`."""
        return StoreRetriever(HistoryLoader(self.database, snapshot, max_events), self.redis_cache, self.impression_log)


def is_expensive_request(request: RecommendationRequest) -> bool:
    """Return whether `request` would delay the other requests of a shared batch."""
    return (
        request.explain
        or request.item_count > MAX_BATCHED_LIST_LENGTH
        or len(request.candidates or ()) > MAX_BATCHED_CANDIDATES
        or len(request.item_ids) > MAX_BATCHED_SEED_ITEMS
        or len(request.where_not or ()) > MAX_BATCHED_RULES
    )


def _run_shared_batch(
    batch_size: int,
    contexts: dict[int, RecommendationContext],
    run_contexts: Callable[[list[RecommendationContext]], Iterable[RecommendationResult]],
) -> list[RecommendationResult | None]:
    """Return the response to each of `contexts` at its index, and None for those that `run_contexts` rejects."""
    responses: dict[int, RecommendationResult] = {}
    while contexts and not responses:
        try:
            responses = dict(zip(contexts, run_contexts(list(contexts.values())), strict=True))
        except (CacheMissError, EventLimitExceededError) as error:
            contexts = {
                index: context for index, context in contexts.items() if context.query.user.key not in error.user_keys
            }
        except InvalidInput:
            break
    return [responses.get(index) for index in range(batch_size)]


def _is_fast_to_resolve(request: RecommendationRequest) -> bool:
    """Return whether resolving `request` is always fast. It is not if it may index a facet or looks up many ids."""
    uses_facets = request.category or request.where or request.where_not or request.max_per or request.boosts
    return not (uses_facets or request.history or request.candidates is not None)


def _increase_mmap_threshold() -> None:
    """Stop glibc from unmapping each batch's arrays, which makes the next batch spend half its time on page faults.

    After freeing a block of this size, glibc retains up to twice as much: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)
