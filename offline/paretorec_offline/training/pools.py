"""Retrieves candidates and builds pools for many users in parallel."""

from collections.abc import Iterator
from dataclasses import fields

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import Candidates, retrieve_candidates
from paretorec.ranking.history import Histories
from paretorec.ranking.model import Model
from paretorec.ranking.pool import Pool, build_pools
from paretorec_offline.training.executor import TaskExecutor

USERS_PER_TASK = 500


def split_user_batches(user_count: int, item_count: int) -> list[Array]:
    """Return batches of user indices, int64[batch], small enough for scores[batch, items] to fit in the CPU cache."""
    return _split_indices(user_count, int(np.clip(250_000 // item_count, 8, 64)))


def gather_candidates(
    model: Model, first_event_times: Array, histories: Histories, executor: TaskExecutor, stage: str
) -> Candidates:
    """Return each user's candidates among the items that existed at that user's `histories.now`.

    `first_event_times` is float64[items], NaN where unknown.
    """
    tasks = [histories.take_users(batch) for batch in _split_indices(len(histories), USERS_PER_TASK)]
    return _concatenate_candidates(list(executor.map(stage, _run_retrieval_task, (model, first_event_times), tasks)))


def build_case_pools(
    model: Model, listing_times: Array, histories: Histories, executor: TaskExecutor, stage: str
) -> list[Pool]:
    """Return each user's pool among the items that `find_listed_items` marks at that user's request time."""
    tasks = [histories.take_users(batch) for batch in _split_indices(len(histories), USERS_PER_TASK)]
    return [pool for pools in executor.map(stage, _run_case_pool_task, (model, listing_times), tasks) for pool in pools]


def find_listed_items(model: Model, listing_times: Array, request_times: Array) -> Array:
    """Return bool[requests, items]: the available items whose `listing_times` value is NaN or before the request."""
    is_listed: Array = model.available_mask & ~(listing_times >= request_times[:, None])
    return is_listed


def build_serialized_pools(
    model: Model, histories: Histories, executor: TaskExecutor
) -> Iterator[tuple[Array, list[bytes]]]:
    """Return an iterator of batches: indices into `histories`, int64[batch], and those users' serialised pools."""
    batches = _split_indices(len(histories), USERS_PER_TASK)
    tasks = [histories.take_users(batch) for batch in batches]
    return zip(batches, executor.map("write the generation", _run_pool_task, model, tasks), strict=True)


def _split_indices(count: int, batch_size: int) -> list[Array]:
    return [np.arange(start, min(start + batch_size, count)) for start in range(0, count, batch_size)]


def _run_retrieval_task(shared_input: tuple[Model, Array], histories: Histories) -> Candidates:
    model, first_event_times = shared_input
    candidate_batches = []
    for user_indices in split_user_batches(len(histories), len(model.items)):
        batch = histories.take_users(user_indices)
        eligible_mask = model.available_mask & ~(first_event_times > batch.now[:, None])
        candidate_batches.append(retrieve_candidates(model, batch, eligible_mask, model.repeats))
    return _concatenate_candidates(candidate_batches)


def _run_case_pool_task(shared_input: tuple[Model, Array], histories: Histories) -> list[Pool]:
    (model, listing_times), pools = shared_input, []
    for batch in map(histories.take_users, split_user_batches(len(histories), len(model.items))):
        pools += build_pools(model, batch, find_listed_items(model, listing_times, batch.request_times), model.repeats)
    return pools


def _run_pool_task(model: Model, histories: Histories) -> list[bytes]:
    return [
        pool.to_bytes()
        for user_indices in split_user_batches(len(histories), len(model.items))
        for pool in build_pools(model, histories.take_users(user_indices), model.available_mask, model.repeats)
    ]


def _concatenate_candidates(batches: list[Candidates]) -> Candidates:
    return Candidates(
        *(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(Candidates))
    )
