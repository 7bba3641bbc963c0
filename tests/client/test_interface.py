"""The client's signatures, imports, argument validation and generated code. None of these tests needs a server."""

import inspect
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from paretorec.client import AsyncClient, Client, batching
from support.deployment import API_KEY

STREAMING_METHODS = {"pages", "recommend_each"}


def get_public_methods(client_class):
    return {name: method for name, method in vars(client_class).items() if not name.startswith("_")}


def create_mock_client(responses):
    """Return a Client whose requests consume `responses` in order."""
    return Client(key=API_KEY, trust_env=False, transport=httpx.MockTransport(lambda request: responses.pop(0)))


def test_generated_sync_client_is_up_to_date():
    script = Path(__file__).parents[2] / "scripts" / "generate_sync_client.py"
    result = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_async_methods_are_coroutine_functions_with_the_sync_parameters():
    async_methods, sync_methods = get_public_methods(AsyncClient), get_public_methods(Client)
    assert async_methods.keys() == sync_methods.keys() > STREAMING_METHODS
    for name, async_method in async_methods.items():
        is_streaming = name in STREAMING_METHODS
        assert inspect.isasyncgenfunction(async_method) == is_streaming, name
        assert inspect.iscoroutinefunction(async_method) != is_streaming, name
        assert inspect.isgeneratorfunction(sync_methods[name]) == is_streaming, name
        assert inspect.signature(async_method).parameters == inspect.signature(sync_methods[name]).parameters


def test_import_loads_no_numerical_or_server_library():
    program = "import sys, paretorec.client; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded_packages = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "httpx" in loaded_packages
    assert not {"numpy", "scipy", "numba", "polars", "pydantic", "fastapi", "sqlalchemy"} & loaded_packages


def test_missing_or_misplaced_key_is_rejected_without_being_quoted(monkeypatch):
    monkeypatch.delenv("PARETOREC_API_KEY", raising=False)
    for arguments in ((), ("http://127.0.0.1", "secret\nsecret"), ("secret", "http://127.0.0.1")):
        with pytest.raises(ValueError, match="key") as exception_info:
            Client(*arguments)
        assert "secret" not in str(exception_info.value)


def test_single_value_is_rejected_where_an_iterable_is_required():
    with create_mock_client([]) as client:
        for write_records in (client.add_events, client.merge_items, client.merge_users):
            with pytest.raises(TypeError, match="iterable of records"):
                write_records({"user_id": "a", "item_id": "b"})
        with pytest.raises(TypeError, match="user_ids"):
            next(client.recommend_each("user-1"))


def test_batches_are_retried_after_429_and_their_counts_are_summed(monkeypatch):
    monkeypatch.setattr(batching, "MAX_BATCH_RECORDS", 1)
    responses = [
        httpx.Response(200, json={"stored": 1, "duplicates": 0, "unknown_type:zoomed": 1}),
        httpx.Response(429, headers={"Retry-After": "0"}),
        httpx.Response(200, json={"stored": 1, "duplicates": 0, "unknown_type:zoomed": 1}),
        httpx.Response(200, json={"stored": 1, "duplicates": 0}),
    ]
    with create_mock_client(responses) as client:
        counts = client.add_events([{"user_id": "a", "item_id": "b"}] * 3)
    assert counts == {"stored": 3, "duplicates": 0, "unknown_type:zoomed": 2}
