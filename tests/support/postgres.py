"""A temporary Postgres server."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pytest
from sqlalchemy import text


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def suspend_processes(processes):
    """Suspend `processes` with SIGSTOP for the duration of the block."""
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


class Postgres:
    def __init__(self):
        initdb_paths = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
        if not initdb_paths[0]:
            pytest.skip("needs Postgres: initdb is not installed")
        self.bin = Path(initdb_paths[0]).resolve().parent
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="paretorec-postgres-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # Postgres does not run as root
        if self.user:
            shutil.chown(self.directory, self.user)
        self._run_program(
            "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"
        )
        self.start()

    def _run_program(self, program, *arguments, check=True):
        command = [self.bin / program, "-D", self.directory / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.directory, check=check, capture_output=True)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.directory}"
        self._run_program("pg_ctl", "start", "--wait", "-o", options, "-l", self.directory / "log")

    def stop(self):
        self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate", check=False)

    def remove(self):
        self.stop()
        shutil.rmtree(self.directory)

    @contextmanager
    def suspend_temporarily(self):
        """Suspend the postmaster and all its children with SIGSTOP."""
        postmaster = psutil.Process(int((self.directory / "data" / "postmaster.pid").read_text().split()[0]))
        with suspend_processes([postmaster]), suspend_processes(postmaster.children()):
            yield

    def create_database(self, options=""):
        """Create an empty database with the CREATE DATABASE `options`, and return its URL."""
        server_url, name = f"postgresql://postgres@127.0.0.1:{self.port}", f"test_{uuid.uuid4().hex}"
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server_url}/{name}"


def count_lock_waits(database):
    with database.connect() as connection:
        statement = (
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        )
        return connection.scalar(text(statement))
