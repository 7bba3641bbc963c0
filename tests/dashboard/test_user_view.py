"""The user view displays what the API serves, and acts only on what it displays."""

import pytest
from playwright.sync_api import expect

from support.api_helpers import (
    assert_problem,
    assert_success,
    build_record_path,
    generate_id,
    get_recommendations,
    post_events,
)

SAVE_LABEL = "Save as this user's priority"


@pytest.fixture
def user_id(api):
    created_id = generate_id()
    post_events(api, created_id, "sku-0001", "sku-0002", "sku-0003")
    return created_id


def search_user(page, text, expected_id=None):
    expect(page.get_by_label("User id")).not_to_have_value("")
    page.get_by_label("User id").fill(text)
    page.get_by_label("User id").press("Enter")
    page.wait_for_url(f"**/#user={expected_id or text}")


def trigger_poll(page):
    page.evaluate("dispatchEvent(new Event('focus'))")


def assert_list_titles(page, heading, response):
    titles = page.get_by_role("region", name=heading).locator(".title bdi")
    expect(titles).to_have_text([item["title"] or item["item_id"] for item in response["items"]])


def test_user_view_displays_served_list_and_priority_source(page_factory, api, user_id):
    assert_success(api.patch(build_record_path("users", user_id), json={"attributes": {"plan": "explorer"}}))
    response = get_recommendations(api, user_id=user_id)
    assert response["priority_source"] == "rule"
    page = page_factory(api)
    page.get_by_role("slider", name="Recency", exact=True).press("End")
    page.get_by_role("link", name="A user").click()
    search_user(page, user_id)
    assert_list_titles(page, "At these sliders", response)
    expect(page.get_by_text(f"They now get hybrid {response['hybrid']['id']}, from a rule")).to_contain_text(
        "diversity"
    )
    expect(page.locator(".hybrid-summary .badge").first).to_have_text("Served now")

    stored_priority = {"priority": {"novelty": 1}, "keep": {"diversity": 0.5}}
    assert_success(api.put(build_record_path("priorities", user_id), json=stored_priority))
    trigger_poll(page)
    expect(page.get_by_text("from their own priority: novelty 100%, keeping 50% of diversity")).to_be_visible()
    expect(page.get_by_role("slider", name="Keep diversity")).to_be_visible()
    assert_list_titles(page, "At these sliders", get_recommendations(api, user_id=user_id))

    page.get_by_role("button", name="Try the sliders from Trade-offs").click()
    assert_list_titles(
        page, "At these sliders", get_recommendations(api, user_id=user_id, priority="accuracy:1,recency:1")
    )


def test_most_accurate_list_updates_after_new_event(page_factory, api, user_id):
    page = page_factory(api, "A user")
    initial_response = get_recommendations(api, user_id=user_id, priority="accuracy:1")
    search_user(page, user_id)
    assert_list_titles(page, "Most accurate", initial_response)
    post_events(api, user_id, initial_response["items"][0]["item_id"])
    trigger_poll(page)
    assert_list_titles(page, "Most accurate", get_recommendations(api, user_id=user_id, priority="accuracy:1"))


def test_save_and_remove_are_unavailable_while_id_field_names_another_user(page_factory, api, user_id):
    assert_success(api.put(build_record_path("priorities", user_id), json={"novelty": 1}))
    page = page_factory(api, "A user")
    search_user(page, f" {user_id} ", user_id)
    expect(page.get_by_role("button", name=SAVE_LABEL)).to_be_enabled()
    page.get_by_label("User id").fill("user-7")
    expect(page.get_by_role("button", name=SAVE_LABEL)).to_be_disabled()
    expect(page.get_by_role("button", name="Remove")).to_have_count(0)
    page.get_by_label("User id").fill(user_id)
    expect(page.get_by_role("button", name="Remove")).to_be_visible()


def test_save_does_not_recreate_erased_user(page_factory, api, user_id):
    page = page_factory(api, "A user", expected_errors=[404], viewport={"width": 360, "height": 640})
    search_user(page, user_id)
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")  # suspends polling
    assert_success(api.delete(build_record_path("users", user_id)))
    page.get_by_role("button", name=SAVE_LABEL).click()
    expect(page.get_by_text("has been erased, so nothing was saved")).to_be_in_viewport()
    assert_problem(api.get(build_record_path("users", user_id)), 404)


def test_lists_are_requested_as_previews(page_factory, api, user_id):
    page = page_factory(api, "A user")
    with page.expect_request("**/v1/recommendations") as request_info:
        search_user(page, user_id)
    assert request_info.value.headers["x-preview"] == "true"
