"""The Scenarios view stores what its form displays, and previews it without storing or logging anything."""

import pytest
from playwright.sync_api import expect

from support.api_helpers import assert_problem, assert_success, build_record_path, post_recommendations

NAME = "<b>home</b>/é & #1"
PATH = build_record_path("admin/scenarios", NAME)


@pytest.fixture(autouse=True)
def delete_scenario(api):
    yield
    api.delete(PATH)


def test_scenario_is_previewed_estimated_saved_and_deleted(page_factory, api):
    page = page_factory(api, "Scenarios", viewport={"width": 375, "height": 800})
    estimate, preview = (page.get_by_role("region", name=name) for name in ("Effect of the rules", "Preview"))
    expect(preview.get_by_role("listitem")).to_have_count(10)
    page.get_by_label("User id").fill("user-1")
    page.get_by_label("Name", exact=True).fill(NAME)
    page.get_by_label("Length").fill("4")
    page.get_by_role("button", name="Add pin").press("Enter")
    page.keyboard.type("sku-0400")
    page.keyboard.press("Tab")
    page.keyboard.type("4")
    fields = {"n": 4, "pins": [{"item_id": "sku-0400", "rank": 4}]}
    expected_items = post_recommendations(api, user_id="user-1", **fields)["items"]
    expect(preview.locator("li bdi")).to_have_text([item["title"] or item["item_id"] for item in expected_items])
    expect(preview.get_by_role("listitem").last).to_contain_text("added")
    expected = assert_success(api.post("/v1/admin/scenario-drafts/estimate", json={"fields": fields}))
    expect(estimate).to_contain_text(f"{round(100 * expected['changed_slot_share'], 1):g}% of slots change")
    expect(estimate).to_contain_text(f"{-expected['objectives']['accuracy']['change']:.1%}")
    expect(estimate).to_contain_text("Model estimate")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert_problem(api.get(PATH), 404)

    for view in ("Operations", "Scenarios"):  # the unsaved changes survive
        page.get_by_role("navigation").get_by_role("link", name=view).click()
    page.get_by_label("Name", exact=True).press("Enter")
    expect(page.get_by_role("table", name="Scenarios").get_by_role("button")).to_have_text([NAME])
    assert assert_success(api.get(PATH)) == fields

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(estimate).to_contain_text("Deleted")
    assert_problem(api.get(PATH), 404)


def test_edit_keeps_the_other_fields_and_never_overwrites_unasked(page_factory, api):
    fields = {
        "kind": "similar",
        "priority": "accuracy:1,novelty:1",
        "where": {"brand": ["a, b", "c"]},
        "boosts": [
            "category:Audio:2",
            {"where": {"category": ["Garden"], "colour": ["red"]}, "factor": 3},
            {"item_ids": ["sku-0002"], "factor": 0.5, "starts_at": "2030-01-02T03:04:05"},
        ],
    }
    assert_success(api.put(PATH, json=fields))
    page = page_factory(api, "Scenarios", timezone_id="Asia/Tokyo")
    page.get_by_role("button", name=NAME).click()
    expect(page.get_by_label("Starts")).to_have_value("2030-01-02T12:04")
    expect(page.get_by_role("region", name="Preview")).to_contain_text("No item has brand 'a, b' or 'c'")
    page.get_by_label("Ends").fill("2031-01-01T09:00")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    fields["boosts"][2]["ends_at"] = "2031-01-01T00:00:00.000Z"
    assert assert_success(api.get(PATH)) == fields

    assert_success(api.put(PATH, json={"n": 3}))
    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog") as event:
        page.get_by_role("button", name="Save").click()
    assert "has changed since you opened it" in event.value.message
    page.get_by_label("Other fields as JSON").fill("{")
    expect(page.get_by_text("is not valid JSON")).to_be_visible()
    assert assert_success(api.get(PATH)) == {"n": 3}
