"""Measure how far ids with one event each can promote an item for the demo's visitors.

python benchmarks/forged_ids.py [--ids COUNT] [--rank RANK]
"""

import argparse
import tempfile
import time
from contextlib import closing

from timing import print_table

from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.store.database import Database
from paretorec_offline.demo.shop import simulate_shop
from support.api_helpers import get_item_ids
from support.deployment import Deployment
from support.records import build_event, write_events


def list_for_visitor(recommender):
    recommender.get_current_snapshot()
    return get_item_ids(recommender.recommend(RecommendationRequest(n=80)))


def measure_ranks(deployment, database, recommender, id_count, rank):
    """Yield a row for each stage: the rank of the item that a visitor's list first had at `rank`."""
    item_id = list_for_visitor(recommender)[rank - 1]
    for count in sorted({id_count // 6, id_count // 2, id_count}):
        user_ids = [f"forged-{number}" for number in range(count)]
        write_events(
            database, *(build_event(user_id, item_id, type="view", timestamp=time.time()) for user_id in user_ids)
        )
        yield f"{count} ids", str(list_for_visitor(recommender).index(item_id) + 1)
    deployment.run("train")
    yield f"{id_count} ids, after training again", str(list_for_visitor(recommender).index(item_id) + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, default=60)
    parser.add_argument("--rank", type=int, default=49, help="the item's rank at the start")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        deployment = Deployment(home, learn_baskets=False)
        for kind, path in simulate_shop(end_timestamp=int(time.time())).write_files(deployment.home, "parquet").items():
            deployment.run("import", kind, path)
        deployment.run("train")
        settings = deployment.settings
        with closing(Database.open(settings)) as database, closing(Recommender(settings, database)) as recommender:
            weight = recommender.get_current_snapshot()[1].model.live.popularity.single_weight
            rows = measure_ranks(deployment, database, recommender, arguments.ids, arguments.rank)
            print_table(f"From rank {arguments.rank}, with such an id counting as {weight}", ["Events", "Rank"], rows)


if __name__ == "__main__":
    main()
