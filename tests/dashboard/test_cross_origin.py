"""A shop's page, served from a second loopback origin, calls the API with a token."""

import pytest
from playwright.sync_api import Error

from support.api_helpers import assert_success, create_token, get_item_ids
from support.shop import create_trained_shop

FETCH_SCRIPT = """async ([url, token, method, body]) => {
    const headers = {Authorization: `Bearer ${token}`, "Content-Type": "application/json"};
    const response = await fetch(url, {method, headers, body: body && JSON.stringify(body)});
    return {status: response.status, headers: Object.fromEntries(response.headers), body: await response.json()};
}"""
TOKEN_SETTINGS = {"requests_per_minute": 12, "attributes": ["brand"], "event_types": ["View"]}


def test_page_of_an_allowed_origin_reads_lists_and_errors(browser, site_port, tmp_path):
    origin = f"http://127.0.0.1:{site_port}"
    deployment = create_trained_shop(
        tmp_path / "home", cors_origins=[origin], tokens=TOKEN_SETTINGS, attribute_objectives=["margin"]
    )
    with deployment.serve() as api, browser.new_page() as page:
        user_token = create_token(api, "visitor")

        def fetch_json(path, method="GET", body=None, token=user_token):
            return page.evaluate(FETCH_SCRIPT, [str(api.base_url.join(path)), token, method, body])

        page.goto(f"http://localhost:{site_port}")
        with pytest.raises(Error, match="Failed to fetch"):
            fetch_json("/v1/recommendations")

        page.goto(origin)
        first_list = fetch_json("/v1/recommendations")
        assert first_list["headers"]["x-request-id"] == first_list["body"]["request_id"]
        item_id = get_item_ids(first_list["body"])[0]
        assert fetch_json("/v1/events", "POST", [{"item_id": item_id, "type": "view"}])["body"]["stored"] == 1
        assert fetch_json("/v1/priorities/visitor", "PUT", {"novelty": 1})["status"] == 200
        second_list = fetch_json("/v1/recommendations", "POST", {})["body"]
        assert (second_list["source"], second_list["priority_source"]) == ("personalised", "user")
        assert item_id not in get_item_ids(second_list)
        assert fetch_json("/v1/recommendations?max_per=brand:2")["status"] == 200

        assert fetch_json("/v1/recommendations", token="wrong")["status"] == 401
        for arguments, field in (
            (["/v1/recommendations?user_id=user-1"], "user_id"),
            (["/v1/recommendations?priority=margin:1"], "priority"),
            (["/v1/priorities/visitor", "PUT", {"margin": 1}], "priority"),
            (["/v1/events", "POST", [{"item_id": item_id}]], "[0].type"),
        ):
            problem = fetch_json(*arguments)["body"]
            assert (problem["status"], problem["field"]) == (403, field)
        assert len(assert_success(api.get("/v1/events", params={"user_id": "visitor"}))) == 1

        responses = (fetch_json("/v1/recommendations") for _ in range(100))
        rejection = next(response for response in responses if response["status"] == 429)
        assert int(rejection["headers"]["retry-after"]) >= 1
