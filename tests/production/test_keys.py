"""Authorisation of every route, with no key, with invalid, configured, named and revoked keys, and with tokens."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
from fastapi.routing import iter_route_contexts

from paretorec.api.app import create_app
from support.api_helpers import assert_success, build_auth_header, create_key, create_token
from support.deployment import ADMIN_KEY, API_KEY, Deployment

# Any route that matches no pattern must require the admin key, so a new route cannot be opened by accident.
PUBLIC_ROUTE_PATTERN = re.compile(r"(GET|HEAD) /(health/(live|ready)|openapi\.json|docs(/.*)?|assets/.*|)")
TOKEN_ROUTE_PATTERN = re.compile(r"\w+ /v1/(recommendations(/page)?|similar|priorities/.*)|POST /v1/events")
API_KEY_ROUTE_PATTERN = re.compile(r"GET /v1/front|POST /v1/(recommendations/batch|user-merges|tokens)")
INVALID, TOKEN, APPLICATION, ADMIN = range(4)


def get_rejection_status(client, route, credential):
    """Return 401 or 403 if `route` rejects `credential`, or else None."""
    status_code = client.request(*route.split(), headers=credential and build_auth_header(credential)).status_code
    assert status_code not in (405, 429, 500), route
    return status_code if status_code in (401, 403) else None


def get_expected_status(route, level):
    """Return the expected rejection status of `route` for a credential of `level`."""
    if PUBLIC_ROUTE_PATTERN.fullmatch(route):
        return None
    if level == INVALID:
        return 401
    if TOKEN_ROUTE_PATTERN.fullmatch(route):
        return None
    return None if level >= (APPLICATION if API_KEY_ROUTE_PATTERN.fullmatch(route) else ADMIN) else 403


def create_credentials(api):
    """Return a dict of (credential, level) by description. Tokens are for user `1`, whom every path names."""
    revoked_key, token = create_key(api, "admin"), create_token(api, "1", API_KEY)
    credentials = {
        "none": (None, INVALID),
        "wrong key": ("wrong", INVALID),
        "truncated key": (ADMIN_KEY[:-1], INVALID),
        "revoked key": (revoked_key["key"], INVALID),
        "revoked key's token": (create_token(api, "1", revoked_key["key"]), INVALID),
        "token with no signature": (token[: token.rindex(".") + 1], INVALID),
        "token": (token, TOKEN),
        "admin key's token": (create_token(api, "1", ADMIN_KEY), TOKEN),
        "API key": (API_KEY, APPLICATION),
        "named API key": (create_key(api)["key"], APPLICATION),
        "admin key": (ADMIN_KEY, ADMIN),
        "named admin key": (create_key(api, "admin")["key"], ADMIN),
    }
    assert_success(api.delete(f"/v1/admin/keys/{revoked_key['name']}"))
    return credentials


def test_every_route_requires_its_access_level(tmp_path):
    deployment = Deployment(tmp_path / "home")
    routes = {
        f"{method} {re.sub('{.*?}', '1', route.path)}"
        for route in iter_route_contexts(create_app(deployment.settings).routes)
        for method in route.methods or ["GET"]
    }
    assert routes >= {"POST /v1/admin/jobs/1/cancel", "GET /metrics", "DELETE /v1/users/1", "GET /openapi.json"}

    with (
        deployment.serve() as api,
        httpx.Client(base_url=api.base_url, timeout=60, trust_env=False) as client,
        ThreadPoolExecutor(12) as executor,  # each revoked credential waits for a reload, which threads share
    ):
        credentials = create_credentials(api)
        futures = {
            (route, description): executor.submit(get_rejection_status, client, route, credential)
            for description, (credential, _) in credentials.items()
            for route in sorted(routes)
        }
        statuses = {case: future.result() for case, future in futures.items()}
    assert statuses == {(route, name): get_expected_status(route, credentials[name][1]) for route, name in statuses}
