"""Overlaps consecutive stages of an import. Polars, zlib and the database drivers release the GIL."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch[T](values: Iterator[T]) -> Generator[T]:
    """Yield `values`, none of which is None, while another thread computes the next one."""
    with ThreadPoolExecutor(1, "prefetch") as executor:
        future = executor.submit(next, values, None)
        while (value := future.result()) is not None:
            future = executor.submit(next, values, None)
            yield value
