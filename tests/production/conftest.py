import pytest

from support.operations import SMALL_JOB_OPTIONS
from support.redis import Redis
from support.shop import create_trained_shop


@pytest.fixture
def redis(tmp_path):
    server = Redis(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def shop(tmp_path, create_database_url):
    """A deployment with generation 1 active, on each database backend."""
    return create_trained_shop(tmp_path / "home", create_database_url(), **SMALL_JOB_OPTIONS)


@pytest.fixture
def sqlite_shop(tmp_path):
    return create_trained_shop(tmp_path / "home", **SMALL_JOB_OPTIONS)


@pytest.fixture
def postgres_redis_shop(tmp_path, postgres, redis):
    """A deployment with generation 1 active, on Postgres and Redis."""
    return create_trained_shop(tmp_path / "home", postgres.create_database(), redis_url=redis.url, **SMALL_JOB_OPTIONS)
