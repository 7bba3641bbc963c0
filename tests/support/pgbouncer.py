"""A temporary PgBouncer in transaction mode."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import psycopg
import pytest

from support.deployment import wait_until
from support.postgres import find_free_port


@contextmanager
def run_pgbouncer(postgres, pool_size=5):
    """Yield a function that maps the URL of a database of `postgres` to its URL through the pooler."""
    executable = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not executable:
        pytest.skip("needs PgBouncer: pgbouncer is not installed")
    port = find_free_port()
    config_path = postgres.directory / f"pgbouncer-{port}.ini"
    config_path.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
        "server_round_robin = 1\n"  # so that consecutive transactions of a client run in different sessions
    )

    def is_listening():
        with suppress(psycopg.OperationalError), psycopg.connect(f"postgresql://postgres@127.0.0.1:{port}/postgres"):
            return True

    with subprocess.Popen([executable, "--quiet", config_path], user=postgres.user) as process:
        try:
            wait_until(is_listening)
            yield lambda url: url.replace(f":{postgres.port}/", f":{port}/")
        finally:
            process.kill()
