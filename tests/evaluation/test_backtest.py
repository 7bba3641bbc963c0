import tempfile
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from paretorec.ranking.arrays import CsrMatrix
from paretorec.ranking.candidates import PADDING_ITEM
from paretorec.ranking.similarity import Similarity
from paretorec.schemas.import_options import ImportOptions
from paretorec.settings import TrainingSettings
from paretorec.store import schema
from paretorec.store.database import Database
from paretorec.store.items import read_changed_items
from paretorec_offline.constituents.ease import Ease
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.evaluation.backtest import baselines, metrics
from paretorec_offline.evaluation.backtest.comparison import classify_difference
from paretorec_offline.evaluation.backtest.event_log import EventFeed, trim_log
from paretorec_offline.evaluation.backtest.intervals import estimate_change, estimate_mean
from paretorec_offline.evaluation.backtest.periods import split_periods
from paretorec_offline.evaluation.backtest.product import create_isolated_settings
from paretorec_offline.evaluation.backtest.report import format_backtest_report, format_verdict
from paretorec_offline.objectives.base import Outcomes
from paretorec_offline.training.data_loader import load_training_data
from support.news import DAY, END_TIME, simulate_news
from support.records import count_rows

SETTINGS = TrainingSettings()
START_TIME = 1_600_000_000


def open_database(home):
    return Database.open(create_isolated_settings(SETTINGS, home))


def pad_lists(*lists):
    return np.array([[*items, *[PADDING_ITEM] * (10 - len(items))] for items in lists], np.int32)


@pytest.fixture(scope="module")
def news_events():
    return pl.DataFrame(simulate_news(2500)).select("user_id", "item_id", "timestamp")


@pytest.fixture(scope="module")
def news_data(news_events, tmp_path_factory):
    directory = tmp_path_factory.mktemp("news")
    news_events.write_parquet(directory / "events.parquet")
    with closing(open_database(directory)) as database:
        import_file(database, "events", directory / "events.parquet")
        return load_training_data(database, SETTINGS)


@pytest.fixture
def log(tmp_path):
    """Six sales lines, out of time order, and a catalogue that describes the end of the log."""
    (tmp_path / "items.csv").write_text(
        "item_id,title,released_at,available\n"
        f"old,Old,,false\nannounced,Announced,{START_TIME + 15},true\nunsold,Unsold,,true\n"
    )
    lines = [("a", "old", 40, 9), ("a", "old", 10, 2), ("b", "new", 20, 5), ("c", "old", 20, 9), ("c", "last", 30, 1)]
    (tmp_path / "events.csv").write_text(
        "user_id,item_id,timestamp,price\nd,old,,9\n"
        + "".join(f"{user},{item},{START_TIME + time},{price}\n" for user, item, time, price in lines)
    )
    with closing(open_database(tmp_path / "log")) as database:
        for kind in "items", "events":
            import_file(database, kind, tmp_path / f"{kind}.csv", ImportOptions())
        yield database


def test_feed_reveals_no_event_item_or_price_from_the_request_time_or_later(log, tmp_path):
    assert trim_log(log, None, 100) == ["Events with no timestamp were omitted: 1."]
    with log.connect() as log_connection, closing(open_database(tmp_path / "product")) as database:
        feed = EventFeed(log_connection, load_training_data(log, SETTINGS).catalogue, database)
        for time, event_count, user_count, prices in [
            (10, 0, 0, {}),
            (15, 1, 1, {"old": 2}),
            (20, 1, 1, {"old": 2, "announced": None}),
            (21, 3, 3, {"old": 2, "announced": None, "new": 5}),
            (99, 5, 3, {"old": 2, "announced": None, "new": 5, "last": 1}),
        ]:
            feed.advance_to(START_TIME + time)
            with database.connect() as connection:
                rows = read_changed_items(connection)
            assert {row.item_id: row.price for row in rows} == prices
            assert all(row.available for row in rows)
            assert (count_rows(database, schema.events), count_rows(database, schema.users)) == (
                event_count,
                user_count,
            )


def test_trimming_keeps_the_latest_events_before_the_end(log):
    notes = trim_log(log, START_TIME + 40, 3)
    assert "The earliest 1 events were omitted" in notes[1]
    assert sorted(load_training_data(log, SETTINGS).events.times - START_TIME) == [20, 20, 30]


def test_periods_and_histories_end_before_what_they_predict(news_data):
    validation, test = split_periods(news_data, SETTINGS, END_TIME - 5 * DAY, 100)
    assert len(test.split.cases) == 100 < test.visit_count
    assert validation.data.events.times.max() < test.start_time == END_TIME - 5 * DAY
    for period in validation, test:
        histories = period.split.cases.histories
        assert period.split.past.histories.times.max() < period.start_time <= histories.request_times.min()
        assert (histories.times < histories.request_times[histories.get_user_indices()]).all()


def test_baseline_lists_do_not_change_with_the_events_from_their_visit_on(news_data):
    test = split_periods(news_data, SETTINGS, None, 200)[1]
    histories, events = test.split.cases.histories, test.data.events
    change_time = np.sort(histories.request_times)[100]
    altered_events = replace(events, items=np.where(events.times >= change_time, events.items[0], events.items))
    lists, altered_lists = (
        baselines.list_trending_items(period, 1000)
        for period in (test, replace(test, data=replace(test.data, events=altered_events)))
    )
    is_earlier = histories.request_times <= change_time
    assert (lists[:, is_earlier] == altered_lists[:, is_earlier]).all()
    assert (lists[:, ~is_earlier] != altered_lists[:, ~is_earlier]).any()

    scored_lists = baselines.list_scored_items(test, Ease().fit(test.split.past, 0), lists[4])
    for case, request_time in enumerate(histories.request_times):
        for items in scored_lists[case], lists[4, case]:
            assert len(set(items) - set(histories.take_users(np.array([case])).items)) == 10
            assert (test.split.past.catalogue.first_seen[items] < request_time).all()


def test_list_metrics_have_known_values():
    relevant = CsrMatrix.from_lists([[3], [0, 5], [0]], 20)
    outcomes, lists = Outcomes(relevant, relevant), pad_lists([1, 2, 3], [5, 1, 2, 0], [4])
    expected_ndcg = [1 / 2, (1 + 1 / np.log2(5)) / (1 + 1 / np.log2(3)), 0]
    assert metrics.compute_ndcg(None, outcomes, lists) == pytest.approx(expected_ndcg)
    assert metrics.compute_hits(None, outcomes, lists).tolist() == [1, 1, 0]
    cosines = np.zeros((20, 20), np.uint8)
    cosines[:10, :10] = 51
    similarity = Similarity(cosines, CsrMatrix.from_lists([], 0))
    assert metrics.compute_diversity(similarity, pad_lists(range(10), range(19, 9, -1))) == pytest.approx([0.8, 1])


def test_interval_is_the_t_interval_of_users_however_often_each_is_repeated():
    values, users = np.random.default_rng(0).random(30), np.arange(30)
    expected = values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()
    assert tuple(estimate_mean(values, users).values()) == pytest.approx(expected)
    assert tuple(estimate_mean(values.repeat(7), users.repeat(7)).values()) == pytest.approx(expected)
    counts = users % 4 + 1
    estimate = estimate_mean(values.repeat(counts), users.repeat(counts), 1 / counts.repeat(counts))
    assert tuple(estimate.values()) == pytest.approx(expected)


def test_intervals_cover_the_truth_when_visits_are_correlated_within_users():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        users = np.arange(150).repeat(rng.integers(1, 20, 150))
        reference, values = (mean + rng.normal(size=150)[users] + rng.normal(size=len(users)) for mean in (4, 5))
        estimates = (estimate_mean(values, users), 5), (estimate_change(values, reference, users), 0.25)
        covered.append([estimate["low"] < truth < estimate["high"] for estimate, truth in estimates])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.025)
    assert estimate_change(values, 0 * values, users) is None
    assert estimate_change(-values, -2 * values, users)["value"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("value", "expected"), [(0.02, "beats"), (0.005, "is not significantly different"), (-0.02, "loses to")]
)
def test_verdict_follows_the_interval(value, expected):
    difference = {"value": value, "low": value - 0.01, "high": value + 0.01}
    lead = {"baseline": "EASE", "difference": difference, "change": None, "verdict": classify_difference(difference)}
    assert format_verdict(lead).startswith(f"paretorec {expected}")


def test_backtest_runs_in_isolation_and_beats_stale_baselines_on_news(run_evaluate, news_events, tmp_path, monkeypatch):
    news_events.rename({"user_id": "who"}).write_csv("events.csv", separator=";")
    (tmp_path / "paretorec.toml").write_text(
        'home = "home"\ndatabase_url = "sqlite:///own.db"\nredis_url = "unix://own.sock"\n'
        'constituents = ["WIKNN", "trending"]\nobjectives = ["novelty", "diversity"]\n'
        "search = { population = 16, generations = 2 }\n"
    )
    monkeypatch.delenv("PARETOREC_HOME", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    news_events.select("item_id", title="item_id").unique().sort("item_id").write_csv("items.csv", include_header=False)
    file_options = "--map", "who=user_id", "--items", "items.csv", "--item-columns", "item_id,title"
    result = run_evaluate("backtest", "events.csv", *file_options, "--visits", 150, "--seed", 3, "--json")
    assert (result["settings"]["seed"], result["settings"]["constituents"]) == (3, ["WIKNN", "trending"])
    assert {path.name for path in tmp_path.iterdir()} == {"events.csv", "items.csv", "paretorec.toml"}

    cutoff = pl.Series([result["test"]["start"]]).str.to_datetime().dt.epoch("s").item()
    past = news_events.filter(pl.col("timestamp") < cutoff)
    assert (result["training"]["events"], result["training"]["items"]) == (len(past), past["item_id"].n_unique())
    assert result["test"]["scored_visits"] == 150
    ndcg = {name: system["ndcg"]["value"] for name, system in result["systems"].items()}
    assert set(ndcg) == {"paretorec", "live trending", "popularity", "item kNN", "ALS", "EASE"}
    assert result["lead"]["baseline"] == "live trending"
    assert result["lead"]["difference"]["value"] == pytest.approx(ndcg["paretorec"] - ndcg["live trending"])
    assert 2 * ndcg["EASE"] < ndcg["paretorec"] < 0.5  # a leaked visit would score far higher
    ends = result["dial"]["ends"]
    assert list(ends) == ["accuracy", "novelty", "diversity"]
    for name in "novelty", "diversity":
        objective = ends[name]["objectives"][name]
        assert objective["delivered"]["value"] == pytest.approx(objective["expected"], abs=0.03)
    assert format_verdict(result["lead"]) in list(format_backtest_report(result))


@pytest.mark.parametrize(
    ("select_events", "options", "expected"),
    [
        (lambda events: events.drop("timestamp"), [], "0 of 2,500 have a timestamp"),
        (lambda events: events.head(100), [], "Too little data for a backtest: the test period"),
        (lambda events: events.with_columns(timestamp=START_TIME), [], "fewer than two distinct times"),
        (lambda events: events, ["--cutoff", "2019-01-01"], "No event is earlier than the cutoff"),
        (lambda events: events, ["--cutoff", "2021-01-01"], "has 0 visits to score"),
        (lambda events: events, ["--end", "2019-01-01"], "No event is earlier than --end"),
    ],
)
def test_unusable_file_is_rejected_before_training(run_evaluate, news_events, select_events, options, expected):
    select_events(news_events).write_csv("events.csv")
    message = run_evaluate("backtest", "events.csv", *options, expect_failure=True)
    assert expected in message
    assert "train:" not in message
