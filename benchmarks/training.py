"""Time `paretorec train` against recotem's default search, and score users unseen in training, on MovieLens 1M.

python benchmarks/training.py DIRECTORY [--recotem COMMAND] [--newcomers]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from timing import time_call

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from peer_server import CONFIG_PATH, FULL_SEARCH, configure_peer

from paretorec_offline.data_io.records.record_reader import read_records
from support.deployment import Deployment

TEST_USER_COUNT = 1000
HELD_OUT_EVENT_COUNT = 3


def create_deployment(home, events):
    """Return a deployment into which `events` are imported, from `events.csv` in `home`."""
    deployment = Deployment(home)
    events.write_csv(home / "events.csv")
    deployment.run("import", "events", "events.csv")
    return deployment


def compare_training_times(directory, events, recotem_executable):
    """Train both systems on users, items and timestamps, without ratings. Time each from process start."""
    deployment = create_deployment(directory / "comparison", events.drop("rating"))
    seconds = time_call(deployment.run, "train")
    process_options, _ = configure_peer(recotem_executable, deployment.home, FULL_SEARCH)
    peer_seconds = time_call(subprocess.run, [recotem_executable, "train", CONFIG_PATH], check=True, **process_options)
    print(f"paretorec {seconds:.1f} s, recotem {peer_seconds:.1f} s, ratio {seconds / peer_seconds:.2f}")


def compare_unseen_user_accuracy(directory, events):
    """Print NDCG@10 on the test users' last events, with their histories in training and with them sent afterwards."""
    test_user_ids = events["user_id"].unique().sort().sample(TEST_USER_COUNT, seed=0)
    is_test_user = pl.col("user_id").is_in(test_user_ids.implode())
    is_latest = pl.int_range(pl.len()).reverse().over("user_id") < HELD_OUT_EVENT_COUNT
    relevant_items = dict(events.filter(is_test_user & is_latest).group_by("user_id").agg("item_id").iter_rows())
    discounts, ndcg_scores = 1 / np.log2(np.arange(10) + 2), []
    for label, is_training in {"trained on": ~(is_test_user & is_latest), "sent afterwards": ~is_test_user}.items():
        deployment = create_deployment(directory / label, events.filter(is_training))
        deployment.run("train")
        with deployment.serve() as client:
            for batch in events.filter(~is_training & ~is_latest).iter_slices(5000):
                client.post("/v1/events", json=batch.to_dicts()).raise_for_status()
            body = {"user_ids": list(relevant_items), "priority": {"accuracy": 1}}
            responses = client.post("/v1/recommendations/batch", json=body).raise_for_status().json()
        hits = [
            [item["item_id"] in relevant_items[response["user_id"]] for item in response["items"]]
            for response in responses
        ]
        ndcg_scores.append((hits @ discounts).mean() / discounts[:HELD_OUT_EVENT_COUNT].sum())
        print(f"{label}: NDCG@10 {ndcg_scores[-1]:.4f}")
    print(f"ratio {ndcg_scores[1] / ndcg_scores[0]:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("movielens", type=Path, help="the directory of MovieLens 1M")
    parser.add_argument("--recotem", type=Path, help="the `recotem` executable")
    parser.add_argument("--newcomers", action="store_true", help="score users unseen in training")
    options = parser.parse_args()
    columns = ["user_id", "item_id", "rating", "timestamp"]
    events = read_records("events", options.movielens / "ratings.dat", columns).select(columns)
    events = events.with_columns(pl.col("timestamp").cast(pl.Int64)).sort("timestamp", maintain_order=True)
    with tempfile.TemporaryDirectory() as directory:
        if options.recotem:
            compare_training_times(Path(directory), events, options.recotem.absolute())
        if options.newcomers:
            compare_unseen_user_accuracy(Path(directory), events)


if __name__ == "__main__":
    main()
