"""The simulated shop that the demo imports."""

import polars as pl
import pytest

from paretorec_offline.data_io.records.record_reader import read_records
from paretorec_offline.demo.shop import simulate_shop


@pytest.fixture(scope="module")
def shop():
    return simulate_shop()


@pytest.fixture(scope="module")
def views(shop):
    views = shop.events.filter(type="view").join(shop.items, "item_id", maintain_order="left")
    return views.with_columns(department=pl.col("categories").list.first())


def test_simulation_is_deterministic_for_a_seed(shop):
    assert simulate_shop().events.equals(shop.events)
    assert not simulate_shop(seed=1).events.equals(shop.events)


@pytest.mark.parametrize("shape", [(1, 1, 1), (50, 3, 20), (5000, 40, 10_000), (10, 5000, 1000)])
def test_simulation_has_the_requested_counts(shape):
    shop = simulate_shop(*shape)
    assert (shop.users["user_id"].n_unique(), shop.items["title"].n_unique(), len(shop.events)) == shape
    assert shop.events["user_id"].value_counts()["count"].min() >= min(2, shape[2] // shape[0])
    assert shop.events["user_id"].n_unique() == shape[0] or shape[2] < shape[0]


def test_written_files_round_trip_and_are_labelled_as_simulated(shop, tmp_path):
    paths = shop.write_files(tmp_path)
    assert read_records("events", paths["events"]).select(shop.events.columns).equals(shop.events)
    assert set(read_records("items", paths["items"])["attributes"][0]) == {"brand", "style", "colour", "margin"}
    assert "Simulated" in (tmp_path / "README.txt").read_text()


def test_no_view_precedes_its_item_release(views):
    assert (views["timestamp"] >= views["released_at"]).all()
    assert (views["released_at"] > views["timestamp"].min()).any()


def test_views_have_seasonal_and_user_preferences(shop, views):
    month = pl.from_epoch(pl.col("timestamp").cast(int)).dt.month()
    camping_share_by_month = dict(views.group_by(month).agg((pl.col("department") == "Camping").mean()).rows())
    assert camping_share_by_month[7] > 1.5 * camping_share_by_month[1]

    top_department_share = pl.col("department").unique_counts().max() / pl.len()
    overall_share = views.select(top_department_share).item()
    assert (
        views.group_by("user_id").agg(top_department_share, pl.len()).filter(pl.col("len") > 20)["department"].mean()
        > 2 * overall_share
    )
    assert (
        views.join(shop.users, "user_id").group_by("age_group", "home").agg(top_department_share)["department"].mean()
        > overall_share
    )


def test_views_have_sequential_patterns(views):
    follows_tent_view = pl.col("title").shift().over("user_id").str.contains(" Tent,")
    assert views.filter(follows_tent_view)["title"].str.contains("Sleeping Bag").mean() > 0.25
