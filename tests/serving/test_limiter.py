import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paretorec.errors import Overloaded, Unavailable
from paretorec.serving import limiter as limiter_module
from paretorec.serving.limiter import Limiter

CAPACITY = 4


async def hold_capacity(limiter, weight=1, seconds=0, error=None):
    async with limiter.reserve(weight):
        await asyncio.sleep(seconds)
        if error:
            raise error


@given(st.lists(st.tuples(st.integers(1, CAPACITY), st.none() | st.integers(0, 12)), max_size=12))
def test_capacity_is_neither_exceeded_nor_leaked_whenever_callers_are_cancelled(callers):
    held_weights, start_order = [], []

    async def run_caller(limiter, index, weight):
        async with limiter.reserve(weight):
            start_order.append(index)
            held_weights.append(weight)
            try:
                assert sum(held_weights) <= CAPACITY
                await asyncio.sleep(0)
            finally:
                held_weights.remove(weight)

    async def run_callers():
        limiter = Limiter("test", CAPACITY, timeout_seconds=5)
        tasks = [asyncio.create_task(run_caller(limiter, index, weight)) for index, (weight, _) in enumerate(callers)]
        for tick in range(13):
            await asyncio.sleep(0)
            for task, (_, cancel_tick) in zip(tasks, callers, strict=True):
                if cancel_tick == tick:
                    task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        await hold_capacity(limiter, CAPACITY)

    asyncio.run(run_callers())
    assert start_order == sorted(start_order)


@pytest.mark.parametrize(
    ("options", "error", "expected_types"),
    [
        ({"max_queue_length": 1}, None, [type(None), Overloaded]),
        ({"timeout_seconds": 0.01}, None, [Overloaded, Overloaded]),
        ({}, Unavailable("The database timed out."), [Unavailable, Unavailable]),
        ({}, Overloaded("Another queue is full."), [type(None), type(None)]),
        ({}, ValueError(), [type(None), type(None)]),
    ],
)
def test_waiters_are_rejected_on_full_queue_queue_timeout_or_database_timeout(
    monkeypatch, options, error, expected_types
):
    monkeypatch.setattr(limiter_module, "MIN_DATABASE_TIMEOUT_SECONDS", 0.05)

    async def run_callers():
        limiter = Limiter("test", 1, **options)
        callers = [hold_capacity(limiter, 1, 0.2, error), hold_capacity(limiter), hold_capacity(limiter)]
        outcomes = await asyncio.gather(*callers, return_exceptions=True)
        await hold_capacity(limiter)
        return outcomes[1:]

    assert list(map(type, asyncio.run(run_callers()))) == expected_types
