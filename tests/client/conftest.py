import asyncio
import inspect

import pytest

from paretorec.client import AsyncClient, Client
from support.deployment import ADMIN_KEY
from support.operations import SMALL_JOB_OPTIONS
from support.shop import create_trained_shop


class SyncAdapter:
    """Exposes an AsyncClient's methods synchronously, so that each test covers both clients."""

    def __init__(self, client, runner):
        self.client, self.runner = client, runner

    def __getattr__(self, name):
        def call_method(*arguments, **options):
            result = getattr(self.client, name)(*arguments, **options)
            return self._iterate_results(result) if inspect.isasyncgen(result) else self.runner.run(result)

        return call_method

    def _iterate_results(self, generator):
        async def get_next_result():
            return await anext(generator, None)

        while result := self.runner.run(get_next_result()):
            yield result


@pytest.fixture(scope="package")
def api(tmp_path_factory):
    with create_trained_shop(tmp_path_factory.mktemp("shop"), **SMALL_JOB_OPTIONS).serve() as http_client:
        yield http_client


@pytest.fixture(params=["sync", "async"])
def create_client(request, api):
    """A factory of clients of the parametrised kind, which are closed after the test."""
    clients = []
    with asyncio.Runner() as runner:

        def create_tracked_client(url=str(api.base_url), key=ADMIN_KEY, **options):
            options = {"trust_env": False, "timeout": 60} | options
            if request.param == "sync":
                clients.append(Client(url, key, **options))
            else:
                clients.append(SyncAdapter(AsyncClient(url, key, **options), runner))
            return clients[-1]

        yield create_tracked_client
        for client in clients:
            client.close()


@pytest.fixture
def client(create_client):
    return create_client()
