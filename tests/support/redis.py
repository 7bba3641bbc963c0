"""A temporary Redis server."""

import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest
import redis

from support.deployment import wait_until
from support.postgres import find_free_port

PASSWORD = "redis-password-for-the-tests"


class Redis:
    def __init__(self, directory):
        if not shutil.which("redis-server"):
            pytest.skip("needs Redis: redis-server is not installed")
        self.directory, self.port = directory, find_free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        """Start the server, which loads its last saved snapshot."""
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", "", "--requirepass", PASSWORD]
        self.process = subprocess.Popen(["redis-server", *options], cwd=self.directory, stdout=subprocess.DEVNULL)
        wait_until(self._is_responding)

    def _is_responding(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def stop(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def stop_temporarily(self):
        """Stop the server during the block. It restarts with all its entries, which may then be stale."""
        self.client.save()
        self.stop()
        yield
        self.start()

    @contextmanager
    def suspend_temporarily(self):
        """Suspend the server with SIGSTOP during the block."""
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def flush_entries(self):
        """Delete every entry before the block."""
        self.client.flushall()
        yield
