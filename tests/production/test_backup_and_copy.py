"""The backup, restore and migration procedures of docs/deployment.md."""

import subprocess
import sys
from contextlib import closing

from sqlalchemy import select

from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.store import users
from paretorec.store.database import Database
from paretorec.store.redis_cache import RedisCache
from paretorec.store.schema import metadata
from support.api_helpers import get_item_ids
from support.deployment import Deployment
from support.operations import create_replica
from support.records import build_event, write_events
from support.shop import create_trained_shop

SQLITE_BACKUP_PROGRAM = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('VACUUM INTO ?', sys.argv[2:])"


def read_all_tables(deployment):
    with closing(Database.open(deployment.settings)) as database, database.read() as connection:
        return {
            table.name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for table in metadata.sorted_tables
        }


def run_recommend_command(deployment):
    response = deployment.run_json("recommend", "user-7")
    return response["generation"], response["priority"], response["items"]


def recommend_item_ids(recommender, user_id, **fields):
    return get_item_ids(recommender.recommend(RecommendationRequest(user_id=user_id, **fields)))


def test_sqlite_online_backup_and_copy_to_postgres_preserve_every_row(sqlite_shop, tmp_path, postgres):
    restored = Deployment(tmp_path / "restored")
    backup_path = restored.home / "paretorec.db"
    with closing(Database.open(sqlite_shop.settings)) as database:
        with database.write() as connection:
            users.set_priority(connection, "user-7", {"novelty": 1})
            users.merge_users(connection, [{"user_id": "tab\t\\N é", "attributes": {"quote": '"\n'}}])
        subprocess.run([sys.executable, "-c", SQLITE_BACKUP_PROGRAM, database.url.database, backup_path], check=True)
    assert read_all_tables(restored) == read_all_tables(sqlite_shop)

    migrated = Deployment(tmp_path / "migrated", database_url=postgres.create_database())
    assert "15,000 events" in migrated.run("copy-from-sqlite", backup_path).stdout
    assert read_all_tables(migrated) == read_all_tables(sqlite_shop)
    assert run_recommend_command(migrated) == run_recommend_command(sqlite_shop)
    assert "Copy into an empty one" in migrated.run("copy-from-sqlite", backup_path, check=False).stderr

    (migrated.home / "events.csv").write_text("user_id,item_id\nnew-user,new-item\n")
    assert "cannot be read as SQLite" in migrated.run("copy-from-sqlite", "events.csv", check=False).stderr
    assert migrated.run_json("import", "events", "events.csv")["stored"] == 1


def test_postgres_dump_and_restore_preserve_every_row(postgres_redis_shop, tmp_path, postgres):
    restored = create_replica(postgres_redis_shop, "restored", database_url=postgres.create_database())
    dump_path = tmp_path / "paretorec.dump"
    for command in (
        [postgres.bin / "pg_dump", "--format=custom", "--file", dump_path, postgres_redis_shop.values["database_url"]],
        [postgres.bin / "pg_restore", "--no-owner", "--dbname", restored.values["database_url"], dump_path],
    ):
        subprocess.run(command, check=True)
    assert read_all_tables(restored) == read_all_tables(postgres_redis_shop)
    assert run_recommend_command(restored) == run_recommend_command(postgres_redis_shop)


def test_database_copies_that_share_redis_serve_their_own_histories(tmp_path, create_database_url, redis):
    deployments = [
        create_trained_shop(tmp_path / name, create_database_url(), redis_url=redis.url) for name in ("live", "copy")
    ]
    user_ids = [f"user-{number}" for number in range(1, 21)]
    top_items = {}
    for rank, deployment in enumerate(deployments):
        with (
            closing(Database.open(deployment.settings)) as database,
            closing(Recommender(deployment.settings, database)) as recommender,
        ):
            recommender.redis_cache = RedisCache(deployment.settings, 30)
            top_items = top_items or {user_id: recommend_item_ids(recommender, user_id) for user_id in user_ids}
            dislikes = [build_event(user_id, top_items[user_id][rank], type="dislike") for user_id in user_ids]
            write_events(database, *dislikes)
            for user_id in user_ids:
                assert top_items[user_id][rank] not in recommend_item_ids(recommender, user_id, n=100)
            recommender.refresh_snapshot()
    assert len(redis.client.keys("paretorec:1@*")) >= 2 * len(user_ids)
