"""The Results and Experiments views in a real browser, on Postgres with two replicas."""

import itertools
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from paretorec_offline.demo.shoppers import Shoppers
from support.api_helpers import assert_success, get_recommendations
from support.deployment import wait_until
from support.operations import create_replica
from support.shop import create_trained_shop, get_simulated_shop

BATCH_SIZE, MAX_SHOPPER_COUNT = 1000, 30_000
MARKUP = "<img src=x>&=`b`"


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, postgres):
    """An admin client for each of two servers that share a database."""
    deployment = create_trained_shop(tmp_path_factory.mktemp("replicas") / "first", postgres.create_database())
    with deployment.serve() as first, create_replica(deployment, "second").serve() as second:
        yield first, second


def click_and_answer(page, button_name, is_accepted=True):
    """Click a button, accept or dismiss its confirmation, and return the question."""
    questions = []

    def answer(dialog):
        questions.append(dialog.message)
        dialog.accept() if is_accepted else dialog.dismiss()

    page.once("dialog", answer)
    page.get_by_role("button", name=button_name, exact=True).click()
    return questions[0]


def get_served_hybrids(replicas):
    return {get_recommendations(api, user_id="user-1")["hybrid"]["id"] for api in replicas}


def open_view(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def test_point_on_front_becomes_promoted_winner(page_factory, replicas):
    api = replicas[0]
    assert_success(api.put("/v1/admin/default-priority", json={"priority": {"recency": 1}}))
    page = page_factory(api, "Results")
    expect(page.get_by_role("region", name="No lists were served")).to_contain_text('"request_id"')
    open_view(page, "Experiments")
    expect(page.get_by_role("heading", name="No experiments yet")).to_be_visible()

    page.get_by_role("link", name="Choose a point to test").click()
    expect(page.locator(".hybrid-summary")).to_contain_text("Measured without live signals")
    shoppers = Shoppers(get_simulated_shop(), np.random.default_rng(0))
    shoppers.send_visits(api, MAX_SHOPPER_COUNT + np.arange(300))
    page.get_by_role("slider", name="Novelty", exact=True).press("End")
    expect(page.locator(".reload-reason")).to_contain_text("Live signals started")
    expect(page.locator(".hybrid-summary")).to_contain_text("Measured with live signals")
    old_hybrid = assert_success(api.get("/v1/front"))["default"]["id"]
    test_button = page.get_by_role("button", name="Test this against the default")
    test_button.click()
    expect(page.get_by_text("This is the default's hybrid")).to_be_visible()
    page.locator('.plot [data-id="0"]').click(force=True)
    test_button.click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("Name")).to_have_value(re.compile("More "))
    new_hybrid = int(page.locator(".hybrid-summary .badge").last.inner_text().removeprefix("Hybrid "))
    dialog.get_by_label("Name").fill("A + B")
    dialog.get_by_label("Decide by").select_option("Conversion rate")
    dialog.get_by_label("Lift to detect").fill("0.1")
    expect(dialog).to_contain_text("will never conclude")
    dialog.get_by_label("Lift to detect").fill("5")
    dialog.get_by_label("New users a day").fill("1000")
    expect(dialog).to_contain_text(re.compile(r"Showing \+5.0% in conversion rate .* about \d+ days"))
    planned_users = dialog.get_by_role("cell").nth(2).inner_text()
    dialog.get_by_role("button", name="Start the test").click()
    verdict = page.get_by_role("region", name="Verdict")
    expect(verdict).to_contain_text(f"0 users of {planned_users} planned")
    assert "do not show that this is the best" in click_and_answer(page, "Promote", is_accepted=False)

    path = "/v1/admin/experiments/A + B"
    for batch, replica in zip(np.arange(MAX_SHOPPER_COUNT).reshape(-1, BATCH_SIZE), itertools.cycle(replicas)):
        shoppers.send_visits(replica, batch)
        report = assert_success(replica.get(path))
        # A margin, so that the decision cannot change with the users who are not yet counted.
        if (report["arms"][1]["metrics"]["conversion_rate"]["lift_interval"] or [0])[0] > 0.05:
            break
    assert (report["status"], report["winner"]) == ("running", "candidate")
    expect(verdict).to_contain_text("'candidate' wins: it raises conversion rate")
    expect(verdict).to_contain_text("Sample-ratio check passed")
    expect(page.get_by_role("table", name="Arms")).to_contain_text(f"{report['arms'][1]['offline']['lift']:+.1%}")
    expect(page.locator(".band")).to_be_attached()

    question = click_and_answer(page, "Promote")
    assert question == "Promote “candidate” to the default? This ends the experiment. You can undo the promotion."
    expect(verdict).to_contain_text("“candidate” was promoted to the default")
    assert get_served_hybrids(replicas) == {new_hybrid} != {old_hybrid}
    click_and_answer(page, "Undo the promotion")
    expect(verdict).to_contain_text("Restored the default")
    assert get_served_hybrids(replicas) == {old_hybrid}

    open_view(page, "Results")
    revenue_tile = page.get_by_role("button", name="Attributed revenue")

    def is_revenue_displayed():
        revenue = assert_success(api.get("/v1/admin/analytics"))["totals"]["revenue"]
        return revenue > 0 and f"{revenue:,.2f}" in revenue_tile.inner_text()

    wait_until(is_revenue_displayed)
    expect(page.get_by_role("table", name="By priority")).to_contain_text("recency 100%")
    revenue_tile.press("Enter")
    expect(page.locator(".plot")).to_contain_text("Attributed revenue")
    page.locator(".plot").press("ArrowRight")
    expect(page.locator(".tooltip")).to_contain_text("Click rate")


def test_adaptive_test_is_proposed_started_and_stopped_on_narrow_screen(page_factory, replicas):
    api = replicas[1]
    assert_success(api.put("/v1/admin/scenarios/" + MARKUP, json={"n": 5, "priority": {"accuracy": 1}}))
    page = page_factory(api, "Experiments", viewport={"width": 360, "height": 700}, expected_errors=[422])

    def open_dialog():
        page.get_by_role("button", name="Propose an adaptive test").press("Enter")
        page.get_by_label("Applies to").select_option(MARKUP)
        return page.get_by_role("dialog")

    dialog = open_dialog()
    start_button = dialog.get_by_role("button", name="Start the test")
    dialog.get_by_label("Keep accuracy").fill("100")
    expect(dialog).to_contain_text("Lower a threshold")
    expect(start_button).to_be_disabled()
    dialog.get_by_label("Keep accuracy").fill("70")
    dialog.get_by_label("Newcomers").fill("3")
    expect(dialog.get_by_role("table")).to_contain_text("keeping 70% of accuracy")
    start_button.click()
    expect(page.get_by_role("region", name="Verdict")).to_contain_text(f"Adaptive split of the scenario “{MARKUP}”")
    expect(page.get_by_role("table", name="Newcomers")).to_be_visible()
    report = assert_success(api.get("/v1/admin/experiments/Adaptive"))
    assert (report["allocation"], report["scenario"], report["newcomer_max_history"]) == ("adaptive", MARKUP, 3)
    assert all(arm["fields"]["keep"] == {"accuracy": 0.7} for arm in report["arms"][1:])
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_role("link", name="All experiments").click()
    expect(open_dialog()).to_contain_text("Adaptive is running on")
    expect(start_button).to_be_disabled()
    dialog.get_by_role("link", name="Adaptive").click()
    expect(dialog).to_have_count(0)
    click_and_answer(page, "Stop")
    expect(page.get_by_text("The report is final")).to_be_visible()
    assert assert_success(api.get("/v1/admin/experiments/Adaptive"))["status"] == "stopped"
    click_and_answer(page, "Delete")
    expect(page.get_by_role("button", name="Propose an adaptive test")).to_be_visible()
    assert api.get("/v1/admin/experiments/Adaptive").status_code == 404
