"""The Trade-offs view, the user view, sign-in and the API explorer, in a real browser."""

import re

from playwright.sync_api import expect

from support.api_helpers import assert_success, build_record_path, get_recommendations, post_events
from support.deployment import ADMIN_KEY, API_KEY

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


def get_slider(page, name):
    return page.get_by_role("slider", name=name, exact=True)


def maximise_objective(page, objective):
    """Use the keyboard to set the slider of `objective` to its maximum, and every other slider to its minimum."""
    get_slider(page, objective).press("End")
    for slider in page.get_by_role("slider").all():
        if slider.get_attribute("aria-label") != objective:
            slider.press("Home")


def assert_selected_hybrid(page, hybrid_id):
    expect(page.get_by_role("region", name="The chosen hybrid").locator(".badge").last).to_have_text(
        f"Hybrid {hybrid_id}"
    )


def get_item_titles(page, heading):
    return page.get_by_role("region", name=heading).locator(".title bdi")


def search_user(page, user_id):
    expect(page.get_by_label("User id")).not_to_have_value("")
    page.get_by_label("User id").fill(user_id)
    page.get_by_label("User id").press("Enter")
    page.wait_for_function("(id) => new URLSearchParams(location.hash.slice(1)).get('user') === id", arg=user_id)


def compute_relative_delta(front, hybrid, objective):
    return hybrid["expected"][objective] / front["hybrids"][0]["expected"][objective] - 1


def format_percent_delta(fraction):
    return f"{fraction:+.1%}".replace("-", "\N{MINUS SIGN}")


def test_front_without_exposure_displays_objective_deltas(page_factory, api):
    """Generations of release 0.1.0 have no exposure."""
    front, page = assert_success(api.get("/v1/front")) | {"constituent_exposure": {}}, page_factory(api)
    for hybrids in (front["hybrids"], *front["strategies"].values()):
        for hybrid in hybrids:
            hybrid.update(exposure=None, exposure_change=None)
    page.route("**/v1/front", lambda route: route.fulfill(json=front))
    expect(page.locator(".metrics .exposure")).to_have_count(2)
    page.reload()
    maximise_objective(page, "Novelty")
    expect(page.locator(".headline")).to_contain_text(re.compile(r"^\+[\d.]+%\snovelty, for "))
    expect(page.locator(".metrics .exposure")).to_have_count(0)
    expect(page.locator(".baselines")).not_to_contain_text("audience")


def test_sliders_select_same_hybrid_as_server_and_display_its_deltas(page_factory, api):
    front, page = assert_success(api.get("/v1/front")), page_factory(api)
    assert_selected_hybrid(page, front["default"]["id"])
    expect(page.locator(".plot .hybrid[data-id]")).to_have_count(len(front["hybrids"]))
    expect(page.locator(".plot .baseline").first).to_be_visible()
    initial_ring_box = page.locator(".plot .selection-ring").bounding_box()

    maximise_objective(page, "Novelty")
    hybrid = front["hybrids"][get_recommendations(api, priority="novelty:1")["hybrid"]["id"]]
    assert_selected_hybrid(page, hybrid["id"])
    cost = format_percent_delta(compute_relative_delta(front, hybrid, "accuracy"))
    expect(page.locator(".headline")).to_contain_text(f"{hybrid['exposure_change'].capitalize()}, for {cost} accuracy")
    audience, reference_audience = (entry["exposure"]["median_audience"] for entry in (hybrid, front["hybrids"][0]))
    expect(page.locator(".metrics")).to_contain_text(
        re.compile(f"audience{audience} users? from {reference_audience} ")
    )
    expect(page.locator(".hybrid-summary")).to_contain_text(f"appear in {hybrid['exposure']['list_count']:,} lists")
    margin = hybrid["margins"]["accuracy"] / front["hybrids"][0]["expected"]["accuracy"]
    expect(page.locator(".metrics")).to_contain_text(f"{cost} ±{margin:.1%}")
    ranker_row = page.locator(".hybrid-weights li").filter(has_text="All algorithms combined")
    expect(ranker_row).to_contain_text(f"{hybrid['weights']['ranker']:.2f}")
    assert page.locator(".plot .selection-ring").bounding_box() != initial_ring_box

    get_slider(page, "Keep accuracy").fill("95")
    assert_selected_hybrid(page, get_recommendations(api, priority="novelty:1", keep="accuracy:0.95")["hybrid"]["id"])

    get_slider(page, "Novelty").press("Home")
    expect(page.get_by_role("alert")).to_have_text("Raise at least one slider above zero.")
    expect(page.get_by_role("button", name="Make this the default")).to_be_disabled()


def test_clicking_point_sets_sliders_and_saves_as_default(page_factory, api):
    front, page = assert_success(api.get("/v1/front")), page_factory(api)
    page.get_by_label("Across").select_option("diversity")
    target_id = max(front["hybrids"], key=lambda hybrid: hybrid["expected"]["diversity"])["id"]
    assert target_id != front["default"]["id"]
    box = page.locator(f".plot [data-id='{target_id}']").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    assert_selected_hybrid(page, target_id)
    expect(get_slider(page, "Diversity")).to_have_value("100")

    try:
        page.get_by_role("button", name="Make this the default").click()
        expect(page.get_by_text("Saved.")).to_be_visible()
        assert get_recommendations(api, user_id="user-3")["hybrid"]["id"] == target_id
        page.reload()
        assert_selected_hybrid(page, target_id)
        page.get_by_role("button", name="Restore the original default").click()
        expect(page.get_by_text("Restored. The default is the most accurate hybrid.")).to_be_visible()
        assert get_recommendations(api, user_id="user-3")["hybrid"]["id"] == 0
        maximise_objective(page, "Diversity")
        assert_selected_hybrid(page, target_id)
    finally:
        assert_success(api.delete("/v1/admin/default-priority"))

    page.get_by_label("Across").select_option("diversity")
    page.get_by_role("application").press("ArrowLeft")
    while not (match := re.search(r"Hybrid (\d+)", page.locator(".tooltip").inner_text())):
        page.keyboard.press("ArrowLeft")  # skips a baseline
    page.keyboard.press("Enter")
    neighbour_id = int(match[1])
    assert neighbour_id != target_id
    assert_selected_hybrid(page, assert_success(api.get(f"/v1/admin/front/{neighbour_id}/priority"))["hybrid"])


def test_target_form_selects_cheapest_hybrid_or_reports_unreachable_gain(page_factory, api):
    front, page = assert_success(api.get("/v1/front")), page_factory(api)
    gains = [compute_relative_delta(front, hybrid, "recency") for hybrid in front["hybrids"]]
    target_percent = round(max(gains) * 50, 1)
    eligible_hybrids = [
        hybrid for hybrid, gain in zip(front["hybrids"], gains, strict=True) if gain >= target_percent / 100
    ]
    page.get_by_label("Objective to gain").select_option("recency")
    page.get_by_label("Percent").fill(str(target_percent))
    page.get_by_role("button", name="Show me").click()
    cheapest_hybrid = max(eligible_hybrids, key=lambda hybrid: hybrid["expected"]["accuracy"])
    # Rarely, two hybrids lie within one step of the keep slider, and the server then selects a neighbour.
    assert_selected_hybrid(page, assert_success(api.get(f"/v1/admin/front/{cheapest_hybrid['id']}/priority"))["hybrid"])

    page.get_by_label("Percent").fill("5000")
    page.get_by_role("button", name="Show me").click()
    note = assert_success(api.get("/v1/admin/front/cheapest-gain", params={"objective": "recency", "gain": 50}))["note"]
    assert f"{max(gains):+.1%}" in note
    expect(page.locator(".target-form .status-message").first).to_contain_text(note)


def test_unreachable_gain_selects_cheapest_hybrid_within_margin_of_best(page_factory, api):
    front, page = assert_success(api.get("/v1/front")), page_factory(api)
    differing_count = 0
    for objective in front["objectives"][1:]:
        best_hybrid = max(front["hybrids"], key=lambda hybrid, objective=objective: hybrid["expected"][objective])
        threshold = best_hybrid["expected"][objective] - best_hybrid["margins"][objective]
        cheapest_hybrid = next(hybrid for hybrid in front["hybrids"] if hybrid["expected"][objective] >= threshold)
        differing_count += cheapest_hybrid != best_hybrid
        page.get_by_label("Objective to gain").select_option(objective)
        page.get_by_label("Percent").fill("5000")
        page.get_by_role("button", name="Show me").click()
        expect(page.locator(".target-form .status-message").first).to_contain_text(objective)
        assert_selected_hybrid(
            page, assert_success(api.get(f"/v1/admin/front/{cheapest_hybrid['id']}/priority"))["hybrid"]
        )
    assert differing_count


def test_default_badge_updates_after_external_change(page_factory, api):
    page = page_factory(api)
    maximise_objective(page, "Novelty")
    assert_selected_hybrid(page, get_recommendations(api, priority="novelty:1")["hybrid"]["id"])
    default_badge = page.locator(".hybrid-summary .badge", has_text="Default")
    expect(default_badge).to_have_count(0)
    try:
        assert_success(api.put("/v1/admin/default-priority", json={"priority": {"novelty": 1}}))
        expect(default_badge).to_be_visible()
    finally:
        assert_success(api.delete("/v1/admin/default-priority"))
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(default_badge).to_have_count(0)


def test_focused_slider_and_error_are_visible_at_360_px(page_factory, api):
    page = page_factory(api, viewport={"width": 360, "height": 480})
    headline = page.locator(".sticky-headline")
    page.get_by_role("button", name="Reset").focus()
    page.keyboard.press("Shift+Tab")
    for _ in range(page.get_by_role("slider").count()):
        page.keyboard.press("Shift+Tab")
        headline_box = headline.bounding_box()
        assert page.locator("input:focus").bounding_box()["y"] >= headline_box["y"] + headline_box["height"]
    page.keyboard.press("Home")
    expect(headline).to_have_text("Raise at least one slider above zero.")
    expect(headline).to_be_in_viewport(ratio=0.9)


def test_slider_updates_user_list_and_saves_as_user_priority(page_factory, api):
    page = page_factory(api, "A user")
    search_user(page, "user-5")
    accurate_titles, novel_titles, default_titles = (
        [item["title"] or item["item_id"] for item in get_recommendations(api, user_id="user-5", **fields)["items"]]
        for fields in ({"priority": "accuracy:1"}, {"priority": "novelty:1"}, {})
    )
    assert novel_titles != default_titles
    expect(get_item_titles(page, "At these sliders")).to_have_text(default_titles)
    latest_event = assert_success(api.get("/v1/events", params={"user_id": "user-5"}))[0]
    expect(page.get_by_role("table", name="Recent history").locator("td").first).to_contain_text(latest_event["title"])

    maximise_objective(page, "Novelty")
    expect(get_item_titles(page, "At these sliders")).to_have_text(novel_titles)
    expect(get_item_titles(page, "Most accurate")).to_have_text(accurate_titles)
    expect(page.get_by_text("added", exact=True)).to_have_count(len(set(novel_titles) - set(accurate_titles)))
    expect(page.get_by_text("Because of").first).to_be_visible()

    page.get_by_role("button", name="Save as this user's priority").click()
    expect(page.get_by_text("Their own priority: novelty 100%.", exact=True)).to_be_visible()
    assert [
        item["title"] or item["item_id"] for item in get_recommendations(api, user_id="user-5")["items"]
    ] == novel_titles
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("They have no priority of their own")).to_be_visible()
    assert get_recommendations(api, user_id="user-5")["priority_source"] == "default"


def test_saved_priority_includes_keep_threshold_and_serves_displayed_list(page_factory, api):
    page = page_factory(api, "A user")
    best_accuracy = assert_success(api.get("/v1/front"))["hybrids"][0]["expected"]["accuracy"]
    search_user(page, "user-6")
    expect(page).to_have_url(re.compile("#user=user-6$"))
    maximise_objective(page, "Novelty")
    get_slider(page, "Keep accuracy").fill("90")
    page.get_by_role("button", name="Save as this user's priority").click()
    expect(page.get_by_text("Saved.")).to_be_visible()

    response = get_recommendations(api, user_id="user-6")
    assert (response["priority_source"], response["keep"]) == ("user", {"accuracy": 0.9})
    assert response["hybrid"] == get_recommendations(api, priority="novelty:1", keep="accuracy:0.9")["hybrid"]
    assert response["hybrid"]["expected"]["accuracy"] >= 0.9 * best_accuracy
    expect(get_item_titles(page, "At these sliders")).to_have_text(
        [item["title"] or item["item_id"] for item in response["items"]]
    )


def test_markup_in_titles_ids_and_attributes_renders_as_text(page_factory, api):
    user_id = f"a/b?c#{MARKUP}"
    post_events(api, user_id, "sku-0001", MARKUP, type=MARKUP)
    assert_success(api.patch(build_record_path("users", user_id), json={"attributes": {MARKUP: MARKUP}}))
    recommended_id = get_recommendations(api, user_id=user_id, priority="accuracy:1")["items"][0]["item_id"]
    assert_success(
        api.post("/v1/items", json=[{"item_id": item_id, "title": MARKUP} for item_id in (recommended_id, "sku-0001")])
    )

    page = page_factory(api, "A user")
    search_user(page, user_id)
    expect(page.get_by_role("region", name="User", exact=True)).to_contain_text(f"{MARKUP}: {MARKUP}")
    expect(get_item_titles(page, "Most accurate").filter(has_text=MARKUP).first).to_be_visible()
    expect(page.get_by_role("table", name="Recent history")).to_contain_text(f"{MARKUP} sku-0001")
    page.get_by_role("button", name="Save as this user's priority").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert assert_success(api.get(build_record_path("priorities", user_id)))
    assert page.locator("main img").count() == 0


def test_explanation_omits_signal_with_negative_weight(page_factory, api):
    script = """async (niche) => (await import("./assets/user/explanation.js"))
        .renderExplanation({ shares: { niche: 1 }, because: [] }, { niche }).filter(Boolean)"""
    page = page_factory(api)
    assert [page.evaluate(script, weight) for weight in (0.5, -0.5)] == [["Not a best seller"], []]


def test_explanation_names_live_activity_only_if_it_raised_the_item(page_factory, api):
    script = """async (live) => (await import("./assets/user/explanation.js"))
        .renderExplanation({ shares: { TopPop: 0.5, live }, because: [] }, {}).join("")"""
    page = page_factory(api)
    expected = ["All-time favourites · Live activity", "All-time favourites"]
    assert [page.evaluate(script, share) for share in (1, -1)] == expected


def test_unknown_user_is_reported_and_cannot_be_saved(page_factory, api):
    page = page_factory(api, "A user")
    search_user(page, "unknown-user")
    expect(page.get_by_text("No user has this id")).to_be_visible()
    expect(get_item_titles(page, "At these sliders")).to_have_count(10)
    expect(page.get_by_role("button", name="Save as this user's priority")).to_be_disabled()


def test_sign_in_accepts_only_admin_key_and_removes_it_from_url(page_factory, api):
    page = page_factory(api, key=None, expected_errors=(401, 403))
    for key, expected_message in (("wrong \N{SNOWMAN}", "was rejected"), (API_KEY, "needs the admin key")):
        page.get_by_label("Admin key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(expected_message)
    page.get_by_label("Admin key").fill(ADMIN_KEY)
    page.keyboard.press("Enter")
    expect(page.locator(".headline")).to_be_visible()

    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Admin key")).to_be_visible()
    page.goto(f"{page.url}#key={ADMIN_KEY}")
    expect(page.locator(".headline")).to_be_visible()
    assert ADMIN_KEY not in page.url + api.process.log.read_text()


def test_network_error_is_displayed_and_can_be_retried(page_factory, api):
    page = page_factory(api, expected_errors=["ERR_INTERNET_DISCONNECTED"])
    expect(page.locator(".headline")).to_be_visible()
    page.context.set_offline(True)
    page.get_by_role("link", name="Operations").click()
    expect(page.get_by_role("alert")).to_contain_text("not responding")
    page.context.set_offline(False)
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("table", name="Generations")).to_be_visible()


def test_every_view_fits_narrow_viewport_and_supports_dark_theme(page_factory, api):
    page = page_factory(api, viewport={"width": 340, "height": 700}, color_scheme="dark")
    for view, ready_selector in (
        ("Trade-offs", ".plot .selection-ring"),
        ("A user", ".item-list"),
        ("Operations", "text=Active generation"),
    ):
        page.get_by_role("navigation").get_by_role("link", name=view).click()
        expect(page.locator(ready_selector).first).to_be_visible()
        expect(page.locator(".loading")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 64


def test_explorer_authorises_by_link_or_form_and_executes_example(page_factory, api):
    page = page_factory(api, path="docs")
    operation = page.locator("#operations-Recommendations-recommend")
    operation.locator(".opblock-summary-control").click()
    expect(operation.get_by_placeholder("user_id")).not_to_have_value("")
    operation.get_by_role("button", name="Execute").click()
    expect(operation.locator(".live-responses-table")).to_contain_text("sku-")

    page.locator(".auth-wrapper button.authorize").click()
    page.locator(".auth-container").get_by_text("Logout").click()
    page.locator(".auth-container input").fill(API_KEY)
    page.locator(".auth-container button.authorize").click()
    page.locator(".auth-container button.btn-done").click()
    with page.expect_request("**/v1/recommendations*") as request_info:
        operation.get_by_role("button", name="Execute").click()
    assert request_info.value.headers["authorization"] == f"Bearer {API_KEY}"
