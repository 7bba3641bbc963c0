"""Helpers that call the API and assert on its responses."""

import uuid
from urllib.parse import quote


def assert_success(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


def assert_problem(response, status=422):
    """Assert that `response` is a problem document with this `status`, and return the document."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()


def get_recommendations(client, **fields):
    return assert_success(client.get("/v1/recommendations", params=fields))


def post_recommendations(client, **fields):
    return assert_success(client.post("/v1/recommendations", json=fields))


def get_item_ids(response):
    return [item["item_id"] for item in response["items"]]


def post_events(client, user_id, *item_ids, **fields):
    return assert_success(
        client.post("/v1/events", json=[{"user_id": user_id, "item_id": item_id} | fields for item_id in item_ids])
    )


def build_record_path(kind, record_id):
    return f"/v1/{kind}/{quote(record_id, safe='')}"


def generate_id(prefix="test"):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def build_auth_header(credential):
    return {"Authorization": f"Bearer {credential}"}


def create_key(client, access="api"):
    """Return the `name` and `key` of a new named key, with its other fields."""
    return assert_success(client.post("/v1/admin/keys", json={"name": generate_id("key"), "access": access}))


def create_token(client, user_id, key=None, **fields):
    """Return a token for `user_id`, issued by `key` or else by the client's own."""
    headers = build_auth_header(key) if key else None
    return assert_success(client.post("/v1/tokens", json={"user_id": user_id} | fields, headers=headers))["token"]
