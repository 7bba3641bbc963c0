"""Attribution and the rollups, against a real database. Time is passed in, so no test waits."""

import random
import time
from collections import Counter

import pytest
from sqlalchemy import func, select

from paretorec.analytics import event_follower, updater
from paretorec.analytics.report import build_report
from paretorec.analytics.updater import RollupUpdater
from paretorec.errors import InvalidInput
from paretorec.schemas.analytics import AnalyticsQuery
from paretorec.store import events, imports, items, rollups, schema, users
from paretorec.store.rollups import DAY_SECONDS, HOUR_SECONDS
from paretorec.store.user_merges import merge_guest
from paretorec_offline.data_io.importer import import_file
from support.records import build_event, build_impression, write_events, write_impressions

PRICES = {"a": 10, "b": 20, "c": 30, "d": None}
NOON = (time.time() // DAY_SECONDS - 2) * DAY_SECONDS + 12 * HOUR_SECONDS + 0.5


class Shop:
    """Writes impressions and events at `now`, and runs the updater."""

    def __init__(self, settings, database):
        self.settings, self.database, self.now = settings, database, NOON
        self.updater = RollupUpdater(settings, database)
        self.write(items.merge_items, [{"item_id": item_id, "price": price} for item_id, price in PRICES.items()])

    def write(self, function, *arguments):
        with self.database.write() as connection:
            return function(connection, *arguments)

    def serve(self, user_id, item_ids, **fields):
        self.now += 1
        row = build_impression(user_id, *item_ids, **{"served_at": self.now} | fields)
        write_impressions(self.database, row)
        return row.request_id

    def send(self, user_id, item_id, event_type, **fields):
        self.now += 1
        write_events(
            self.database, build_event(user_id, item_id, **{"type": event_type, "timestamp": self.now} | fields)
        )

    def update(self):
        for _ in range(3):  # to read the event changes, to record a checkpoint, and to find its events settled
            self.now += 5
            while self.updater.run_step(self.now):
                pass

    def get_report(self, **query):
        self.update()
        with self.database.read() as connection:
            return build_report(connection, AnalyticsQuery(**query), self.now)

    def get_totals(self, *names):
        totals = self.get_report().totals
        return tuple(getattr(totals, name) for name in names)

    def get_revenues(self):
        return {row.scenario: row.revenue for row in self.get_report().by_scenario if row.revenue}

    def read_rows(self, statement):
        with self.database.connect() as connection:
            return sorted(map(tuple, connection.execute(statement)))


@pytest.fixture
def shop(deployment, database):
    return Shop(deployment.settings, database)


def test_report_has_each_figure_by_time_scenario_kind_and_priority(shop):
    request_id = shop.serve("ann", "ab", scenario="home", priority="accuracy:1")
    shop.serve("bob", "a", scenario="home", priority="novelty:1", source="fallback")
    shop.serve("bob", "", source="external")
    shop.now += DAY_SECONDS
    shop.serve(None, "c", kind="similar", source="similar")
    shop.send("ann", "a", "click", request_id=request_id)
    shop.send("ann", "b", "cart", request_id=request_id)
    shop.send("ann", "a", "purchase", request_id=request_id, value=2)
    shop.send("ann", "b", "purchase", request_id=request_id, price=15)
    shop.send("ann", "d", "purchase", request_id=request_id)
    report = shop.get_report(days=3)
    assert report.totals.model_dump() == {
        "lists": 3,
        "clicked_lists": 1,
        "click_rate": 1 / 3,
        "clicks": 2,
        "purchases": 3,
        "returns": 0,
        "revenue": 35,
        "fallback_share": 1 / 3,
        "distinct_items": 3,
        "coverage": 0.75,
    }
    assert [(row.lists, row.click_rate, row.coverage) for row in report.by_time] == [
        (0, None, 0),
        (2, 0.5, 0.5),
        (1, 0, 0.25),
    ]
    assert [(row.scenario, row.lists, row.revenue) for row in report.by_scenario] == [("home", 2, 35), (None, 1, 0)]
    assert [(row.kind, row.lists) for row in report.by_kind] == [("for-you", 2), ("similar", 1)]
    assert {row.priority: row.click_rate for row in report.by_priority} == {None: 0, "accuracy:1": 1, "novelty:1": 0}
    hours = shop.get_report(days=2, interval="hour", scenario="home").by_time
    assert (len(hours), [(row.start.hour, row.lists) for row in hours if row.lists]) == (37, [(12, 2)])
    assert shop.get_report(scenario="").totals.lists == shop.get_report(days=1).totals.lists == 1
    with pytest.raises(InvalidInput, match="interval=day"):
        shop.get_report(days=15, interval="hour")


def test_event_without_a_request_id_belongs_to_the_latest_list_that_showed_its_item(shop):
    shop.serve("ann", "c", scenario="expired")
    shop.now += DAY_SECONDS
    shop.serve("ann", "ab", scenario="first")
    shop.serve("ann", ["b", 'x"c', "cc"], scenario="second")
    shop.serve("bob", "abc", scenario="other user")
    for item_id in "abc":
        shop.send("ann", item_id, "purchase", request_id="unknown" if item_id == "a" else None)
    shop.serve("ann", "abc", scenario="later")
    shop.send("ann", "a", "purchase", timestamp=None)
    assert shop.get_revenues() == {"first": 10, "second": 20}


def test_timestamp_truncated_to_seconds_still_follows_its_list(shop):
    shop.serve("ann", "ab")
    served_at = shop.now
    shop.send("ann", "a", "purchase", timestamp=int(served_at))
    shop.send("ann", "b", "purchase", timestamp=served_at - 0.25)
    assert shop.get_revenues() == {None: 10}


def test_purchase_follows_a_click_even_on_an_anonymous_list(shop):
    request_id = shop.serve(None, "ab", scenario="product")
    shop.send("ann", "a", "click", request_id=request_id)
    shop.send("ann", "b", "click", request_id=request_id)
    shop.update()
    shop.serve("ann", "a", scenario="cart")
    shop.send("ann", "a", "purchase")
    shop.now += DAY_SECONDS
    shop.send("ann", "b", "purchase")
    assert shop.get_revenues() == {"product": 10}


def test_events_that_show_no_interest_are_not_clicks(shop):
    request_id = shop.serve("ann", "a")
    for event_type in ("impression", "dislike", "skip", "remove_from_cart", "return"):
        shop.send("ann", "a", event_type, request_id=request_id)
    assert shop.get_totals("clicked_lists", "clicks", "returns", "revenue") == (0, 0, 0, 0)


def test_return_reverses_at_most_the_attributed_purchase_at_the_price_paid(shop):
    shop.send("ann", "b", "purchase")
    shop.serve("ann", "ab")
    shop.send("ann", "a", "purchase", value=3, price=8)
    shop.send("ann", "b", "return")
    assert shop.get_totals("returns", "revenue") == (0, 24)
    shop.now += 1.2 * DAY_SECONDS
    shop.send("ann", "a", "purchase", value=-1)
    assert shop.get_totals("returns", "revenue") == (1, 16)
    shop.send("ann", "a", "refund", value=5)
    assert shop.get_totals("purchases", "returns", "revenue") == (1, 2, 0)


def test_event_that_precedes_its_delayed_impression_is_counted_once(shop):
    served_at = shop.now
    shop.send("ann", "a", "purchase", request_id="delayed")
    for _ in range(8):
        shop.send("bob", "b", "purchase", request_id=shop.serve("bob", "b"))
        shop.update()
    shop.write(items.merge_items, [{"item_id": "b", "price": 1000}])
    shop.serve("ann", "a", request_id="delayed", served_at=served_at)
    assert shop.get_totals("lists", "clicked_lists", "purchases", "revenue") == (9, 9, 9, 170)


@pytest.mark.parametrize("create_database_url", ["postgres"], indirect=True)
def test_event_that_commits_after_a_higher_id_is_counted(shop):
    request_id = shop.serve("ann", "ab")
    with shop.database.write() as connection:
        events.add_events(connection, [build_event("ann", "a", type="purchase", request_id=request_id)])
        shop.send("bob", "b", "purchase", request_id=request_id)
        assert shop.get_totals("revenue") == (20,)
    assert shop.get_totals("revenue", "clicked_lists") == (30, 1)


def test_erasure_keeps_the_totals_and_reused_event_ids_are_counted(shop):
    shop.send("ann", "a", "purchase", request_id=shop.serve("ann", "a", experiment="test"))
    shop.send("ann", "a", "purchase", request_id=shop.serve(None, "a"))
    shop.update()
    shop.write(users.erase_user, "ann")
    assert shop.read_rows(select(schema.attributions)) == shop.read_rows(select(schema.experiment_lists)) == []
    shop.send("bob", "b", "purchase", request_id=shop.serve("bob", "b"))
    assert shop.get_totals("lists", "clicked_lists", "revenue") == (3, 3, 40)


def test_imported_events_count_until_their_import_is_undone(shop, tmp_path):
    shop.serve("ann", "ab")
    path = tmp_path / "orders.csv"
    path.write_text(f"user_id,item_id,type,timestamp\nann,b,purchase,1600000000\nann,a,purchase,{shop.now + 0.25}\n")
    import_id = import_file(shop.database, "events", path)["import_id"]
    shop.send("ann", "a", "return", value=0.5)
    assert shop.get_totals("clicked_lists", "purchases", "revenue") == (1, 1, 5)
    imports.undo_import(shop.database, import_id)
    assert shop.get_totals("clicked_lists", "purchases", "returns", "revenue") == (0, 0, 0, 0)


def test_refunded_order_has_no_revenue_until_its_import_is_undone(shop, tmp_path):
    shop.send("ann", "a", "purchase", request_id=shop.serve("ann", "ab"), basket_id="1")
    assert shop.get_totals("purchases", "revenue") == (1, 10)
    path = tmp_path / "refunds.csv"
    path.write_text("user_id,item_id,order_id,status\nann,a,1,refunded\n")
    import_id = import_file(shop.database, "events", path)["import_id"]
    assert shop.get_totals("purchases", "revenue") == (0, 0)
    imports.undo_import(shop.database, import_id)
    assert shop.get_totals("purchases", "revenue") == (1, 10)


def test_merge_joins_a_guests_lists_with_the_users_events_and_experiment_counts(shop):
    shop.serve("guest", "a", experiment="test")
    shop.serve("guest", "c")
    shop.send("ann", "b", "click", request_id=shop.serve("ann", "b", experiment="test"))
    shop.serve("ann", "c", experiment="test")
    shop.send("ann", "a", "purchase")
    assert shop.get_totals("revenue") == (0,)
    assert shop.read_rows(select(schema.experiment_lists)) == [("ann", "test", 2, 1), ("guest", "test", 1, 0)]
    shop.write(merge_guest, "guest", "ann")
    assert shop.get_totals("revenue") == (10,)
    assert shop.read_rows(select(schema.experiment_lists)) == [("ann", "test", 3, 2)]


def test_expired_rows_are_deleted_after_they_are_counted(shop, monkeypatch):
    monkeypatch.setattr(updater, "MAX_STEP_IMPRESSIONS", 2)
    for _ in range(5):
        shop.send("ann", "a", "purchase", request_id=shop.serve("ann", "a", experiment="test"))
    shop.update()
    for _ in range(5):
        shop.serve("ann", "a")
    shop.now += 31 * DAY_SECONDS
    request_id = shop.serve("ann", "a")
    shop.update()
    shop.now += updater.CLEANUP_INTERVAL_SECONDS
    totals = shop.get_report(days=40).totals
    assert (totals.lists, totals.revenue) == (11, 50)
    assert shop.read_rows(select(schema.impressions.c.request_id)) == [(request_id,)]
    assert shop.read_rows(select(schema.attributions)) == []
    assert shop.read_rows(select(schema.experiment_lists)) == [("ann", "test", 5, 5)]
    hourly_rows = select(func.sum(schema.rollups.c.lists)).filter_by(period_seconds=HOUR_SECONDS)
    assert shop.read_rows(hourly_rows) == [(1,)]


def test_priorities_beyond_the_row_limit_are_grouped(shop, monkeypatch):
    monkeypatch.setattr(rollups, "MAX_ROWS_PER_PERIOD", 2)
    for index in (0, 1, 2, 3, 0):
        shop.send("ann", "a", "click", request_id=shop.serve("ann", "a", priority=f"p{index}"))
        shop.update()
    rows = [(row.priority, row.lists, row.click_rate) for row in shop.get_report().by_priority]
    assert rows == [("other", 2, 1), ("p0", 2, 1), ("p1", 1, 1)]


def test_step_that_another_process_overtakes_adds_nothing(shop, monkeypatch):
    shop.serve("ann", "a")
    summarise_lists = rollups.summarise_lists

    def run_other_step_first(*arguments):
        monkeypatch.undo()
        RollupUpdater(shop.settings, shop.database).run_step(shop.now)
        return summarise_lists(*arguments)

    monkeypatch.setattr(rollups, "summarise_lists", run_other_step_first)
    assert shop.get_totals("lists") == (1,)


def test_random_interleavings_agree_with_a_direct_count(shop, monkeypatch):
    monkeypatch.setattr(updater, "MAX_STEP_IMPRESSIONS", 3)
    monkeypatch.setattr(event_follower, "MAX_STEP_EVENTS", 2)
    generator, updaters = random.Random(0), [shop.updater, RollupUpdater(shop.settings, shop.database)]
    served_rows, buffered_rows, purchases = [], [], []
    for _ in range(200):
        shop.now += generator.uniform(0.1, 2)
        user_id, draw = generator.choice(["ann", "bob", "cy"]), generator.random()
        if draw < 0.25 or not served_rows:
            item_ids = generator.sample("abc", generator.randint(1, 2))
            served_rows.append(
                build_impression(user_id, *item_ids, served_at=shop.now, scenario=generator.choice("xy"))
            )
            buffered_rows.append(served_rows[-1])
        elif draw < 0.55:
            item_id, named_row = generator.choice("abc"), generator.choice([None, generator.choice(served_rows)])
            shop.send(user_id, item_id, "purchase", request_id=named_row and named_row.request_id)
            shown_rows = [row for row in served_rows if row.user_id == user_id and item_id in row.item_ids]
            purchases += [(row, PRICES[item_id]) for row in ([named_row] if named_row else shown_rows[-1:])]
        elif draw < 0.7 and buffered_rows:
            write_impressions(shop.database, buffered_rows.pop(generator.randrange(len(buffered_rows))))
        else:
            generator.choice(updaters).run_step(shop.now)
    write_impressions(shop.database, *buffered_rows)

    expected = {scenario: Counter() for scenario in "xy"}
    for row in served_rows:
        prices = [price for purchased_row, price in purchases if purchased_row is row]
        expected[row.scenario].update(lists=1, clicked_lists=bool(prices), purchases=len(prices), revenue=sum(prices))
    for row in shop.get_report().by_scenario:
        assert row.model_dump(include=set(expected[row.scenario])) == expected.pop(row.scenario)
    assert not expected
