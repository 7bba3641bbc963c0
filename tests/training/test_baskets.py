"""Grouping purchases into baskets, holding out the latest, and the prices that revenue is measured at."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from paretorec.settings import TrainingSettings
from paretorec.store.database import Database
from paretorec.store.serialization import serialize_model
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.objectives import OBJECTIVES
from paretorec_offline.training import basket_split
from paretorec_offline.training.data_loader import load_training_data
from paretorec_offline.training.split import split_dataset
from support.baskets import simulate_sales_lines
from support.deployment import Deployment
from support.records import build_event, write_events


def split_stored_events(database):
    data = load_training_data(database, TrainingSettings())
    split = split_dataset(data, False, np.random.default_rng(0))
    return split, basket_split.split_baskets(data, split.full, np.random.default_rng(0))


def split_lines(directory, lines):
    lines.write_csv(path := directory / "lines.csv")
    database = Database.open(Deployment(directory / "home").settings)
    try:
        import_file(database, "events", path)
        return split_stored_events(database)[1]
    finally:
        database.close()


def list_rows(offsets, values):
    return [set(row.tolist()) for row in np.split(values, offsets[1:-1])]


def test_basket_is_a_basket_id_or_else_a_shared_time_of_one_user(database, monkeypatch):
    monkeypatch.setattr(basket_split, "MIN_BASKETS", 2)
    monkeypatch.setattr(basket_split, "MIN_HOLDOUT_BASKETS", 1)
    write_events(
        database,
        build_event("u", "a", timestamp=1, basket_id="x"),
        build_event("u", "b", timestamp=2, basket_id="x"),
        build_event("v", "c", timestamp=3, basket_id="x"),
        *(build_event("u", item_id, timestamp=4) for item_id in "abc"),
        build_event("u", "d", timestamp=4, type="view"),
        build_event("u", "e", timestamp=4, value=-1),
        build_event("u", "f", timestamp=4, rating=5),
        build_event("u", "g"),
    )
    dataset = split_stored_events(database)[1].full
    keys = dataset.catalogue.keys[dataset.histories.items]
    assert list_rows(dataset.histories.offsets, keys) == [{1, 2}, {3}, {1, 2, 3}]


@pytest.mark.parametrize("dropped_column", ["price", "timestamp", "basket_id"])
def test_cases_partition_baskets_that_follow_all_training_baskets(tmp_path, dropped_column):
    lines = simulate_sales_lines()
    split = split_lines(tmp_path, lines.drop(dropped_column))
    cases, baskets = split.cases, list_rows(split.full.histories.offsets, split.full.histories.items)
    expected_sizes = lines.group_by("basket_id", maintain_order=True).agg(pl.n_unique("item_id"))["item_id"]
    assert list(map(len, baskets)) == expected_sizes.to_list()
    assert cases.user_indices.min() == split.training.user_count
    carts = list_rows(cases.histories.offsets, cases.histories.items)
    rests = list_rows(cases.outcomes.relevant.indptr, cases.outcomes.relevant.indices)
    for basket, cart, rest in zip(cases.user_indices, carts, rests, strict=True):
        assert set() < cart < baskets[basket]
        assert rest == baskets[basket] - cart


def test_huge_basket_is_sampled(tmp_path):
    huge_basket = pl.select(
        item_id=pl.format("x{}", pl.int_range(3000)), user_id=pl.lit("u1"), basket_id=pl.lit("huge")
    )
    split = split_lines(tmp_path, pl.concat([simulate_sales_lines(), huge_basket], how="diagonal"))
    assert np.diff(split.full.histories.offsets).max() == basket_split.MAX_BASKET_LINES


def test_basket_stage_leaves_the_main_model_unchanged(train):
    (model, _), (plain_model, report) = (
        train(simulate_sales_lines(), learn_baskets=learns, constituents=["WIKNN"]) for learns in (True, False)
    )
    assert model.basket_model.fronts["hybrid"].objectives == ["accuracy", "novelty", "diversity", "revenue", "recency"]
    assert (model.basket_model.retrieval_weights > 0).all()
    assert report["baskets"] == {"requirement": "the `learn_baskets` setting"}
    assert serialize_model(replace(model, basket_model=None), bytes) == serialize_model(plain_model, bytes)


def test_baskets_that_share_no_item_give_no_basket_model(train):
    lines = simulate_sales_lines().head(1200).with_columns(item_id=pl.format("i{}", pl.int_range(1200)))
    model, report = train(lines, constituents=["TopPop"])
    assert model.basket_model is None
    assert "also bought together earlier" in report["baskets"]["requirement"]


def test_revenue_uses_the_price_paid_or_else_the_catalogue_price(database, tmp_path):
    (path := tmp_path / "items.csv").write_text("item_id,price\na,10\nb,10\nc,\n")
    import_file(database, "items", path)
    write_events(
        database,
        build_event("u", "first", timestamp=1),
        build_event("u", "a", timestamp=2, value=3, price=4),
        build_event("u", "a", timestamp=2, value=1),
        build_event("u", "a", timestamp=2, type="view", price=99),
        build_event("u", "b", timestamp=2, value=2.2),
        build_event("u", "c", timestamp=2, value=4, price=11),
        build_event("u", "c", timestamp=3, value=-2),
    )
    split, _ = split_stored_events(database)
    items = np.argsort(split.full.catalogue.keys)[None, :3]
    revenue = OBJECTIVES["revenue"]
    assert revenue.worth(split.full, split.cases.outcomes, items, 3)[0] == pytest.approx([22, 22, 22])
    assert revenue.worth_if_taken(split.full)[items[0, 2]] > 0
