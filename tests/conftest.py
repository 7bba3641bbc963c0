import os
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from paretorec.store.database import Database
from support.deployment import Deployment
from support.postgres import Postgres

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
hypothesis_settings.load_profile("seeded")

SLOW_PATH_PATTERNS = (
    "tests/api/*",
    "tests/dashboard/*",
    "tests/evaluation/*",
    "tests/gradient/*",
    "tests/production/*",
    "tests/*/test_commands.py",
    "tests/ranking/test_kernel_cache.py",
    "tests/training/test_effort.py",
    "tests/training/test_pipeline.py",
    "tests/test_demo.py",
    "tests/test_docs.py",
    "tests/test_installs.py",
)


def pytest_itemcollected(item):
    """Mark the tests that `make test-quick` omits: those in slow modules, and those that need Postgres or real data."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    needs_postgres = "postgres" in item.fixturenames or parameters.get("create_database_url") == "postgres"
    if needs_postgres or "real_data" in item.fixturenames or any(map(item.path.match, SLOW_PATH_PATTERNS)):
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def create_database_url(request):
    """A function that returns a `database_url` for an empty database. Parametrised over SQLite and Postgres."""
    return request.getfixturevalue("postgres").create_database if request.param == "postgres" else lambda: None


@pytest.fixture
def deployment(tmp_path, create_database_url):
    """A deployment with an empty database."""
    return Deployment(tmp_path / "home", database_url=create_database_url())


@pytest.fixture
def database(deployment):
    database = Database.open(deployment.settings)
    yield database
    database.close()


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("REAL_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("needs the public data sets: set REAL_DATA to their directory")
    return Path(directory)
