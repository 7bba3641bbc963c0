"""Measure the recall of items that are added after training, with content and no events.

python benchmarks/new_items.py DATA_DIRECTORY [--datasets NAME ...] [--seed 0] [--users 1500] [--keep DIRECTORY]

A random tenth of the items and the newest tenth are withheld from one training run, with all of their events. Up to
1,000 items of each sample, the most that `candidates` takes, are then added to a copy of the database, and users'
withheld likes are looked up in their lists of ten.
"""

import argparse
import ast
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
from timing import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from paretorec.schemas.fields import MAX_LIST_LENGTH
from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.store.database import Database
from paretorec_offline.data_io.importer import import_file
from support.api_helpers import get_item_ids
from support.deployment import Deployment

WITHHELD_SHARE = 0.1
MIN_LIKED_RATING = 3.5
TRAINING_SETTINGS = {"search": {"population": 40, "generations": 10}, "learn_baskets": False, "stored_pools": 0}
TABLE_HEADER = ["Sample", "Request", "Recall@10", "Hits", "New items in a list", "Hits for each", "CPU ms a list"]


def read_amazon_beauty(directory):
    """Return the events that have a time, and the items without `sales_rank`, which would reveal their popularity."""
    events = pl.read_csv(directory / "interactions.csv", schema_overrides={"item_id": str, "timestamp": float})
    items = pl.read_csv(directory / "Amazon_Beauty.item", separator="\t", infer_schema=False)
    items = items.rename(lambda name: name.split(":")[0]).with_columns(
        pl.col("categories").map_elements(lambda text: ast.literal_eval(f"[{text}]"), pl.List(pl.String))
    )
    return events.drop("position").drop_nulls(), items.select("item_id", "title", "categories", "price", "brand")


def read_movielens(directory):
    events = pl.read_csv(directory / "ratings.csv", schema_overrides={"userId": str, "movieId": str})
    items = pl.read_csv(directory / "movies.csv", infer_schema=False)
    return (
        events.rename({"userId": "user_id", "movieId": "item_id"}),
        items.select("title", item_id="movieId", categories=pl.col("genres").str.split("|")),
    )


READERS = {"amazon-beauty": read_amazon_beauty, "ml-latest-small": read_movielens}


def select_samples(events, seed):
    """Return the ids of each sample, by name. The newest items are those whose first event is the latest."""
    item_ids = events.group_by("item_id").agg(pl.col("timestamp").min()).sort("timestamp", "item_id")["item_id"]
    count = round(WITHHELD_SHARE * len(item_ids))
    random_ids = np.random.default_rng(seed).choice(item_ids.to_list(), count, replace=False)
    return {"random": random_ids.tolist(), "newest": item_ids.tail(count).to_list()}


def import_table(database, kind, table, directory):
    table.write_ndjson(path := directory / f"{kind}.jsonl")
    import_file(database, kind, path)


def measure_sample(deployment, new_items, liked_ids_by_user):
    """Add `new_items`, and yield a row for each request. Recall is the mean over users of hits / min(likes, 10)."""
    new_ids, user_ids = set(new_items["item_id"]), list(liked_ids_by_user)
    requests = {
        "`accuracy:1`": RecommendationRequest(priority="accuracy:1", n=10),
        "`recency:1`": RecommendationRequest(priority="recency:1", n=10),
        "`candidates`": RecommendationRequest(priority="accuracy:1", n=10, candidates=sorted(new_ids)),
    }
    with closing(Database.open(deployment.settings)) as database:
        import_table(database, "items", new_items, deployment.home)
        with closing(Recommender(deployment.settings, database)) as recommender:
            recommender.get_current_snapshot()
            for label, request in requests.items():
                start_time = time.process_time()
                lists = [set(get_item_ids(response)) for response in recommender.recommend_for_users(request, user_ids)]
                milliseconds = 1000 * (time.process_time() - start_time) / len(user_ids)
                likes = liked_ids_by_user.values()
                hits = np.array([len(listed.intersection(liked)) for listed, liked in zip(lists, likes, strict=True)])
                recalls = hits / [min(len(liked), 10) for liked in likes]
                margin = 1.96 * recalls.std() / np.sqrt(len(recalls))
                new_count = np.mean([len(listed & new_ids) for listed in lists])
                yield (
                    label,
                    f"{recalls.mean():.4f} ± {margin:.4f}",
                    str(hits.sum()),
                    f"{new_count:.2f}",
                    f"{hits.mean() / new_count:.3f}" if new_count else "",
                    f"{milliseconds:.1f}",
                )


def measure_dataset(events, items, home, options):
    """Yield the rows of one data set. `home` is trained unless it has a generation."""
    samples = select_samples(events, options.seed)
    is_kept = ~pl.col("item_id").is_in([item_id for item_ids in samples.values() for item_id in item_ids])
    is_trained, deployment = home.exists(), Deployment(home, **TRAINING_SETTINGS)
    if not is_trained:
        with closing(Database.open(deployment.settings)) as database:
            import_table(database, "items", items.filter(is_kept), home)
            import_table(database, "events", events.filter(is_kept), home)
        deployment.run("train")
    likes = events.filter(pl.col("rating") >= MIN_LIKED_RATING) if "rating" in events.columns else events
    likes = likes.join(events.filter(is_kept), "user_id", "semi")
    for name, item_ids in samples.items():
        is_new = pl.col("item_id").is_in(item_ids[-MAX_LIST_LENGTH:])
        users = likes.filter(is_new).group_by("user_id").agg("item_id").sort("user_id")
        users = users.sample(min(options.users, len(users)), seed=options.seed)
        with tempfile.TemporaryDirectory() as directory:
            copy = Deployment(shutil.copytree(home, Path(directory) / "home"))
            for row in measure_sample(copy, items.filter(is_new), dict(users.rows())):
                yield name, *row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path, help="holds a directory for each data set")
    parser.add_argument("--datasets", nargs="+", choices=READERS, default=READERS)
    parser.add_argument("--seed", type=int, default=0, help="selects the random sample and the users")
    parser.add_argument("--users", type=int, default=1500, help="the most users that each sample is measured on")
    parser.add_argument("--keep", type=Path, help="a directory in which to cache the trained homes between runs")
    options = parser.parse_args()
    for name in options.datasets:
        with tempfile.TemporaryDirectory() as directory:
            home = (options.keep or Path(directory)).absolute() / f"{name}-{options.seed}"
            print_table(
                name, TABLE_HEADER, measure_dataset(*READERS[name](options.data_directory / name), home, options)
            )


if __name__ == "__main__":
    main()
