"""Logs one JSON line per request. A background thread writes them, so that a slow log reader blocks no request."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import orjson

STDERR_FILENO = 2
MAX_QUEUED_LINES = 20_000
"""The capacity of the queue. When it is full, the oldest lines are dropped."""
MAX_LINES_PER_WRITE = 12
"""Keeps each write to a pipe atomic, so that the lines of several processes do not interleave."""
FLUSH_INTERVAL_SECONDS = 0.25
SHUTDOWN_TIMEOUT_SECONDS = 2


class RequestLog:
    def __init__(self) -> None:
        self._queue: deque[bytes] = deque(maxlen=MAX_QUEUED_LINES)

    def add(self, entry: dict[str, Any]) -> None:
        self._queue.append(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))

    @contextmanager
    def run_writer(self) -> Iterator[None]:
        """Run the writer thread for the duration of the block."""
        stop_event = threading.Event()
        thread = threading.Thread(target=self._write_lines, args=(stop_event,), name="request log", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join(SHUTDOWN_TIMEOUT_SECONDS)

    def _write_lines(self, stop_event: threading.Event) -> None:
        queue, is_stopped = self._queue, False
        while not is_stopped:
            is_stopped = stop_event.wait(FLUSH_INTERVAL_SECONDS)
            for remaining_count in range(len(queue), 0, -MAX_LINES_PER_WRITE):
                lines = [queue.popleft() for _ in range(min(remaining_count, MAX_LINES_PER_WRITE))]
                with suppress(OSError):
                    os.write(STDERR_FILENO, b"".join(lines))
