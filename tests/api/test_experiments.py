"""Experiments through the HTTP API, on two servers that share a database."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import batched, count

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from paretorec_offline.cli.experiments import manage_experiments
from support.api_helpers import (
    assert_problem,
    assert_success,
    build_record_path,
    get_item_ids,
    get_recommendations,
    post_events,
    post_recommendations,
)
from support.deployment import Deployment, wait_until
from support.shop import get_simulated_shop

PATH = "/v1/admin/experiments"
NOVELTY_ARM = {"name": "novelty", "priority": {"novelty": 1}, "n": 3}
ARMS = [{"name": "control"}, NOVELTY_ARM]
_id_numbers = count()


def generate_id(prefix="test"):
    """Return a new id from a counter. Assignment hashes ids, so random ones would make the results random."""
    return f"experiment-{prefix}-{next(_id_numbers)}"


@pytest.fixture
def start(client):
    """A function that starts an experiment and returns its path. It is undone and deleted after the test."""
    paths = []

    def start_experiment(arms=ARMS, **fields):
        report = assert_success(client.post(PATH, json={"name": generate_id(), "arms": arms} | fields))
        paths.append(f"{PATH}/{report['name']}")
        return paths[-1]

    yield start_experiment
    for path in paths:
        client.post(f"{path}/stop")
        client.post(f"{path}/undo")
        assert_success(client.delete(path))


@pytest.fixture
def scenario(client):
    """The name of an empty scenario. Request it before `start`, so that it outlives the experiment."""
    name = generate_id("scenario")
    assert_success(client.put(f"/v1/admin/scenarios/{name}", json={}))
    yield name
    assert_success(client.delete(f"/v1/admin/scenarios/{name}"))


@pytest.fixture
def item_id(add_items):
    return add_items({"price": 10})[0]


def enrol_users(client, user_ids, **fields):
    """Request a list for each of `user_ids`, or for that many new users. Return the arm's name by user id."""
    user_ids = [generate_id("user") for _ in range(user_ids)] if isinstance(user_ids, int) else user_ids
    bodies = ({"user_ids": batch, "n": 1} | fields for batch in batched(user_ids, 1000, strict=False))
    responses = (
        each for body in bodies for each in assert_success(client.post("/v1/recommendations/batch", json=body))
    )
    return {response["user_id"]: response["experiment"]["arm"] for response in responses}


def select_users(arms_by_user, arm):
    return [user_id for user_id, each in arms_by_user.items() if each == arm]


def post_purchases(client, item_id, user_ids):
    events = [{"user_id": user_id, "item_id": item_id, "type": "purchase"} for user_id in user_ids]
    assert_success(client.post("/v1/events", json=events))


def read_report(client, path):
    """Return a report that includes everything stored so far."""
    request_time = datetime.now(UTC)

    def read_current_report():
        report = assert_success(client.get(path))
        return datetime.fromisoformat(report["updated_at"]) >= request_time and report

    return wait_until(read_current_report)


def sum_metric(report, metric):
    return sum(arm["users"] * arm["metrics"][metric]["mean"] for arm in report["arms"])


def test_every_route_gives_a_user_the_same_arm_on_every_server(client, replica, start):
    path = start([*ARMS, {"name": "old", "external": True}])
    user_ids = [generate_id("user") for _ in range(45)] + get_simulated_shop().users["user_id"][:15].to_list()
    with ThreadPoolExecutor(8) as executor:
        responses = list(executor.map(lambda user_id: get_recommendations(replica, user_id=user_id), user_ids * 2))
    arms_by_user = enrol_users(client, user_ids)
    assert [response["experiment"]["arm"] for response in responses] == [*arms_by_user.values()] * 2
    expected = {"control": (10, "default"), "novelty": (3, "experiment"), "old": (0, "default")}
    for response in responses:
        arm = response["experiment"]["arm"]
        assert (len(response["items"]), response["priority_source"]) == expected[arm]
        assert (response["source"] == "external") == (arm == "old")

    user_id, experiment = select_users(arms_by_user, "novelty")[0], {"name": path.rsplit("/")[-1], "arm": "novelty"}
    overridden = get_recommendations(client, user_id=user_id, n=5, priority="accuracy:1", explain=True)
    assert (len(overridden["items"]), overridden["priority"]) == (5, {"accuracy": 1})
    page = assert_success(client.post("/v1/recommendations/page", json={"user_id": user_id, "rows": [{}, {}]}))
    assert [response["experiment"] for response in (overridden, *page["rows"])] == [experiment] * 3
    assert {arm["name"]: arm["users"] for arm in read_report(client, path)["arms"]} == Counter(arms_by_user.values())
    assert_problem(client.get(build_record_path("users", user_ids[0])), 404)


def test_previews_visitors_commands_and_other_scenarios_enrol_no_user(client, shop_deployment, scenario, start):
    path, user = start(), {"user_id": generate_id("user")}
    bodies = {"": user, "/batch": {"user_ids": [user["user_id"]]}, "/page": user | {"rows": [{}]}}
    for suffix, body in bodies.items():
        response = client.post(f"/v1/recommendations{suffix}", json=body, headers={"X-Preview": "true"})
        assert '"experiment":' not in response.raise_for_status().text
    assert "experiment" not in get_recommendations(client)
    assert "experiment" not in get_recommendations(client, scenario=scenario, **user)
    assert "experiment" not in shop_deployment.run_json("recommend", user["user_id"])
    assert read_report(client, path)["users"] == 0


def test_only_what_a_user_did_after_enrolment_counts(client, start, item_id):
    path, user_id = start(), generate_id("user")
    post_events(client, user_id, item_id, type="purchase", price=1000)
    post_events(client, user_id, item_id, type="purchase", price=2000, timestamp=time.time() + 3600)
    get_recommendations(client, user_id=user_id)
    post_events(client, user_id, item_id, type="purchase", price=4000, timestamp=time.time() - 3600)
    post_events(client, user_id, item_id, type="view", price=8000)
    report = read_report(client, path)
    assert (sum_metric(report, "revenue_per_user"), sum_metric(report, "conversion_rate")) == (0, 0)

    buyer_id = generate_id("user")
    get_recommendations(client, user_id=buyer_id)
    post_events(client, buyer_id, item_id, type="purchase", price=100, value=3, timestamp=int(time.time()))
    post_events(client, buyer_id, item_id, type="return")
    post_events(client, buyer_id, item_id, price=50, value=-1)
    post_events(client, buyer_id, item_id, type="purchase")
    report = read_report(client, path)
    assert (sum_metric(report, "revenue_per_user"), sum_metric(report, "conversion_rate")) == pytest.approx((160, 1))
    assert_success(client.patch(build_record_path("items", item_id), json={"price": 20}))
    assert sum_metric(read_report(client, path), "revenue_per_user") == pytest.approx(170)


def test_earlier_spend_narrows_the_interval_and_leaves_the_means(client, scenario, start, item_id):
    path, rng = start(scenario=scenario, expected_users=400), np.random.default_rng(0)
    spend_by_user = {generate_id("user"): spend for spend in rng.uniform(1, 100, 400).tolist()}
    enrol_users(client, list(spend_by_user), scenario=scenario)

    def post_spend(**fields):
        events = [
            {"user_id": user, "item_id": item_id, "price": spend} | fields for user, spend in spend_by_user.items()
        ]
        assert_success(client.post("/v1/events", json=events))
        return read_report(client, path)["arms"][1]["metrics"]["revenue_per_user"]

    unadjusted, adjusted = post_spend(), post_spend(timestamp="2020-01-01")
    assert adjusted["mean"] == unadjusted["mean"]
    assert np.ptp(adjusted["lift_interval"]) < np.ptp(unadjusted["lift_interval"]) / 3
    assert read_report(client, path)["decision"] == "no-difference"


def test_click_rate_is_the_mean_share_of_lists_clicked_in_external_arms_too(client, start, item_id):
    path = start([{"name": "control"}, {"name": "old", "external": True}], metric="click_rate")
    arms_by_user = enrol_users(client, 30)
    for arm in ("control", "old"):
        user_id = select_users(arms_by_user, arm)[0]
        request_id = get_recommendations(client, user_id=user_id)["request_id"]
        post_events(client, user_id, item_id, item_id, type="click", request_id=request_id)

    def has_one_of_two_lists_clicked():
        arms = read_report(client, path)["arms"]
        return [arm["users"] * arm["metrics"]["click_rate"]["mean"] for arm in arms] == pytest.approx([0.5, 0.5])

    wait_until(has_one_of_two_lists_clicked, 30)


def test_command_runs_an_experiment(client, shop_deployment, monkeypatch):
    for name, value in shop_deployment.env.items():
        monkeypatch.setenv(name, value)

    def run_command(*arguments, **options):
        result = CliRunner().invoke(manage_experiments, arguments, catch_exceptions=False, **options)
        assert result.exit_code == 0, result.output
        return result.stdout

    definition = run_command("propose", "--keep", "accuracy:0.5", "--count", "1")
    assert "will never conclude" in run_command("plan", "-", "--lift", "0.001", input=definition)
    run_command("start", "shell", "-", input=definition)
    arm = max(enrol_users(client, 30).values(), key=lambda name: name != "control")
    assert "after 30 users" in run_command("report", "shell")
    assert json.loads(run_command("stop", "shell", "--json")) == assert_success(client.get(f"{PATH}/shell"))
    run_command("promote", "shell", "--arm", arm)
    assert "promoted" in run_command("list")
    run_command("undo", "shell")
    run_command("delete", "shell")
    assert json.loads(run_command("list", "--json")) == []


def test_merged_guest_keeps_the_arm_and_erasure_removes_it(client, replica, start, item_id):
    path = start()
    arms_by_user = enrol_users(client, 40)
    (guest_id, other_guest_id, *_), (member_id, erased_id, *_) = (select_users(arms_by_user, a["name"]) for a in ARMS)
    post_purchases(client, item_id, [guest_id])
    new_id = generate_id("user")
    for source_id, target_id in ((guest_id, new_id), (other_guest_id, member_id)):
        assert_success(client.post("/v1/user-merges", json={"source_user_id": source_id, "target_user_id": target_id}))
    expected = {guest_id: "control", new_id: "control", other_guest_id: "novelty", member_id: "novelty"}
    assert enrol_users(replica, list(expected)) == expected
    report = read_report(client, path)
    assert (report["users"], sum_metric(report, "revenue_per_user")) == (39, pytest.approx(10))
    for user_id in (guest_id, erased_id):
        assert_success(client.delete(build_record_path("users", user_id)))
    report = read_report(client, path)
    assert (report["users"], sum_metric(report, "revenue_per_user")) == (37, 0)


def test_uneven_loss_of_users_makes_the_experiment_invalid(client, start):
    path = start()
    for user_id in select_users(enrol_users(client, 50), "control"):
        assert_success(client.delete(build_record_path("users", user_id)))
    report = read_report(client, path)
    assert (report["decision"], report["sample_ratio_p_value"] < 0.001) == ("invalid", True)
    assert_problem(client.post(f"{path}/promote"), 409)


def test_winner_is_promoted_to_the_default_and_undone(client, replica, start, item_id):
    path = start(metric="conversion_rate", expected_users=400)
    arms_by_user, user_id = enrol_users(client, 400), get_simulated_shop().users["user_id"][0]
    assert "no winner" in assert_problem(client.post(f"{path}/promote"), 409)["detail"]
    post_purchases(
        client, item_id, select_users(arms_by_user, "control")[:15] + select_users(arms_by_user, "novelty")[:90]
    )
    report = read_report(client, path)
    assert (report["status"], report["decision"], report["winner"]) == ("running", "winner", "novelty")
    assert report["verdict"].startswith("'novelty' wins: it raises conversion rate by")
    assert report["history"][-1]["arms"][1]["metrics"] == {
        "conversion_rate": report["arms"][1]["metrics"]["conversion_rate"]
    }
    control, novelty = (arm["offline"]["expected"] for arm in report["arms"])
    assert novelty["novelty"] > control["novelty"]
    assert (
        f'paretorec_experiment_decision{{decision="winner",experiment="{report["name"]}"}} 1'
        in client.get("/metrics").text
    )

    expected = post_recommendations(client, user_id=user_id, priority={"novelty": 1}, n=3)
    promoted = assert_success(client.post(f"{path}/promote"))
    assert (promoted["status"], promoted["promotion"]["arm"]) == ("promoted", "novelty")
    response = get_recommendations(replica, user_id=user_id)
    assert (get_item_ids(response), "experiment" in response) == (get_item_ids(expected), False)
    assert assert_success(client.get("/v1/admin/default-priority"))["priority"] == {"novelty": 1}
    assert assert_success(client.get("/v1/admin/default-fields")) == {"n": 3}
    post_purchases(client, item_id, arms_by_user)
    assert assert_success(replica.get(path)) == assert_success(client.post(f"{path}/promote")) == promoted

    assert assert_success(client.post(f"{path}/undo")) == promoted | {"status": "stopped", "promotion": None}
    response = get_recommendations(replica, user_id=user_id)
    assert (len(response["items"]), response["priority"]) == (10, {"accuracy": 1})


def test_promotion_keeps_the_filters_of_both_layers_and_undo_keeps_later_edits(client, scenario, start):
    scenario_path, user_id = f"/v1/admin/scenarios/{scenario}", get_simulated_shop().users["user_id"][0]
    first, second, third, *_ = get_item_ids(get_recommendations(client, user_id=user_id))
    timed_rule = {"item_ids": [third], "ends_at": "2100-01-01T00:00:00Z"}
    assert_success(client.put(scenario_path, json={"exclude": first, "where_not": [timed_rule], "max_price": 900}))
    fields = {"exclude": [second], "where_not": "brand:none", "max_price": 9000, "priority": "accuracy:2,novelty:1"}
    path = start([{"name": "a", "share": 1e-6}, {"name": "b"} | fields], scenario=scenario)
    in_experiment = get_recommendations(client, user_id=user_id, scenario=scenario)
    assert not {first, second, third} & set(get_item_ids(in_experiment))
    assert_problem(client.delete(scenario_path), 409)
    assert_success(client.post(f"{path}/promote", json={"arm": "b"}))
    assert get_recommendations(client, user_id=user_id, scenario=scenario)["items"] == in_experiment["items"]
    assert assert_success(client.get(scenario_path))["max_price"] == 900
    assert_success(client.put(scenario_path, json={"n": 2}))
    assert "would discard" in assert_problem(client.post(f"{path}/undo"), 409)["detail"]


@pytest.mark.parametrize("uses_scenario", [False, True])
def test_adaptive_groups_learn_and_are_promoted_separately(client, replica, scenario, start, item_id, uses_scenario):
    target = {"scenario": scenario if uses_scenario else None}
    arms = [
        {"name": "control", "share": 1},
        *({"name": name, "priority": {name: 1}} for name in ("novelty", "revenue")),
    ]
    path = start(
        arms, metric="conversion_rate", allocation="adaptive", newcomer_max_history=0, expected_users=600, **target
    )
    regular_ids = [generate_id("user") for _ in range(400)]
    post_purchases(client, item_id, regular_ids)
    newcomers, regulars = enrol_users(client, 300, **target), enrol_users(client, regular_ids[:300], **target)
    buyer_ids = select_users(newcomers, "novelty") + select_users(regulars, "revenue")
    buyer_ids += select_users(newcomers, "control")[:30] + select_users(regulars, "control")[:30]
    post_purchases(client, item_id, buyer_ids)
    groups = read_report(client, path)["groups"]
    assert [(group["name"], group["users"], group["winner"]) for group in groups] == [
        ("newcomers", 300, "novelty"),
        ("regulars", 300, "revenue"),
    ]
    shares = [[arm["share"] for arm in group["arms"]] for group in groups]
    assert np.array(shares) * 3 == pytest.approx(np.array([[1, 2, 0], [1, 0, 2]]))
    assert set(enrol_users(replica, 100, **target).values()) == {"control", "novelty"}
    assert set(enrol_users(replica, regular_ids[300:], **target).values()) == {"control", "revenue"}
    assert enrol_users(replica, list(newcomers), **target) == newcomers

    assert_success(client.post(f"{path}/promote", json={"arm": "revenue", "newcomer_arm": "novelty"}))
    newcomer, regular = (
        {"user_id": generate_id()} | target,
        {"user_id": get_simulated_shop().users["user_id"][0]} | target,
    )
    assert post_recommendations(replica, **newcomer)["priority"] == {"novelty": 1}
    assert post_recommendations(replica, **regular)["priority"] == {"revenue": 1}
    assert post_recommendations(replica, priority={"accuracy": 1}, **newcomer)["priority"] == {"accuracy": 1}


def test_proposed_arms_can_be_planned_and_started(client, start):
    proposal = assert_success(client.post(f"{PATH}/propose", json={"keep": {"accuracy": 0.5}}))
    control, *others = (prediction["expected"] for prediction in proposal["offline"])
    assert 1 <= len(others) <= 3
    assert all(expected != control and expected["accuracy"] >= 0.5 * control["accuracy"] for expected in others)
    assert all(arm.keys() == {"name", "priority", "keep"} for arm in proposal["arms"][1:])
    start(proposal["arms"], allocation="adaptive")

    def plan_experiment(**fields):
        return assert_success(client.post(f"{PATH}/plan", json={"arms": proposal["arms"][:2]} | fields))

    assert plan_experiment()["arms"][0]["lift"] == proposal["offline"][1]["lift"] != 0
    control_change, *arm_changes = (prediction["exposure_change"] for prediction in proposal["offline"])
    assert control_change is None
    assert any(arm_changes)
    plan = plan_experiment(arms=proposal["arms"])
    assert plan["expected_users"] == max(plan["arms"], key=lambda arm: arm["lift"])["users"]
    impossible = plan_experiment(lift=0.001)
    assert (impossible["feasible"], impossible["days"], impossible["baseline_mean"] > 0) == (False, None, True)
    assert "will never conclude" in impossible["verdict"]
    plan = plan_experiment(metric="click_rate", baseline_rate=0.05, lift=0.1, users_per_day=10_000)
    assert plan["expected_users"] == pytest.approx((3.035 + 0.842) ** 2 * 19 * 4 / np.log(1.1) ** 2, rel=0.002)
    assert "about 13 days" in plan["verdict"]


def test_invalid_experiments_are_rejected_and_change_nothing(client, start):
    path = start([*ARMS, {"name": "old", "external": True}])
    for changes, status, message in [
        ({}, 409, "already running on the default"),
        ({"name": path.rsplit("/")[-1]}, 409, "already exists"),
        ({"name": "a/b"}, 422, "name"),
        ({"scenario": "unknown"}, 422, "There is no scenario"),
        ({"arms": ARMS[:1]}, 422, "arms"),
        ({"arms": ARMS[:1] * 2}, 422, "Two arms"),
        ({"arms": [*ARMS, {"name": "c", "priority": {"speed": 1}}]}, 422, "Arm 'c': 'speed' is not an objective"),
        ({"arms": [*ARMS, {"name": "c", "hybrid": 3}]}, 422, "hybrid"),
        ({"arms": [*ARMS, {"name": "c", "external": True, "n": 1}]}, 422, "is external"),
    ]:
        assert (
            message in assert_problem(client.post(PATH, json={"name": "x", "arms": ARMS} | changes), status)["detail"]
        )
    for arm in ("old", "unknown"):
        assert_problem(client.post(f"{path}/promote", json={"arm": arm}))
    assert_problem(client.delete(path), 409)
    assert_problem(client.post(f"{path}/undo"), 409)
    assert_problem(client.get(f"{PATH}/x"), 404)
    assert [each["status"] for each in assert_success(client.get(PATH))] == ["running"]


def test_hillstrom_email_wins_across_a_restart(tmp_path, real_data):
    rows = pl.read_csv(real_data / "hillstrom" / "hillstrom.csv.gz", infer_schema_length=None)
    segments, path = ["No E-Mail", "Mens E-Mail"], f"{PATH}/hillstrom"
    definition = {"name": "hillstrom", "expected_users": 42_613, "arms": [{"name": name} for name in segments]}
    deployment = Deployment(tmp_path)
    with deployment.serve() as client:
        assert_success(client.post(PATH, json=definition))
        arms_by_user, expected_means = enrol_users(client, [str(index) for index in range(42_613)]), []
        for segment in segments:
            # The server decides the arms' sizes, so the segment's customers are repeated or cut to fit.
            user_ids = select_users(arms_by_user, segment)
            spend = np.resize(rows.filter(segment=segment)["spend"].to_numpy(), len(user_ids))
            purchases = [(user_id, price) for user_id, price in zip(user_ids, spend.tolist(), strict=True) if price]
            events = [
                {"user_id": user, "item_id": "a", "type": "purchase", "price": price} for user, price in purchases
            ]
            assert_success(client.post("/v1/events", json=events))
            expected_means.append(spend.mean())
    with deployment.serve() as client:
        assert enrol_users(client, list(arms_by_user)[:100]).items() <= arms_by_user.items()
        report = read_report(client, path)
    control, email = (arm["metrics"]["revenue_per_user"] for arm in report["arms"])
    assert [control["mean"], email["mean"]] == pytest.approx(expected_means)
    assert expected_means == pytest.approx([0.653, 1.423], rel=0.03)
    assert (report["users"], report["winner"], email["lift"]) == (42_613, "Mens E-Mail", pytest.approx(1.18, abs=0.08))
    assert 0.2 < email["lift_interval"][0] < 1.18 < email["lift_interval"][1] < 3
