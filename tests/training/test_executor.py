import operator
from concurrent.futures import ThreadPoolExecutor

from paretorec_offline.training.executor import TaskExecutor


def test_split_progress_is_monotonic_across_passes():
    fractions = []
    with ThreadPoolExecutor(1) as thread_pool:
        executors = TaskExecutor(thread_pool, lambda stage, fraction: fractions.append(fraction)).split_progress(2)
        results = [list(executor.map("stage", operator.add, 10, [1, 2])) for executor in executors]
    assert results == [[11, 12], [11, 12]]
    assert fractions == [0, 0.25, 0.5, 0.5, 0.75, 1]
