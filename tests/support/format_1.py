"""A home that the first release wrote, and the lists that it served."""

import json
import lzma
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import psycopg
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine

from support.api_helpers import get_item_ids, get_recommendations
from support.deployment import wait_until

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
TABLE_NAMES = ("state", "imports", "users", "items", "sales", "events", "generations", "arrays", "pools", "jobs")


def create_format_1_schema(database_url):
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    config = Config()
    config.set_main_option("script_location", str(files("paretorec_migrations")))
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")
    engine.dispose()


def copy_rows_to_postgres(sqlite_path, database_url):
    """Copy through the drivers, since `copy-from-sqlite` would migrate the source first."""
    with closing(sqlite3.connect(sqlite_path)) as source, psycopg.connect(database_url) as target:
        target.execute("DELETE FROM state")
        for table_name in TABLE_NAMES:
            rows = source.execute(f"SELECT * FROM {table_name}")
            column_names = [column[0] for column in rows.description]
            quoted_names = ", ".join(f'"{name}"' for name in column_names)
            with target.cursor().copy(f"COPY {table_name} ({quoted_names}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            if (key_name := column_names[0]) in ("id", "key"):
                sequence = f"pg_get_serial_sequence('{table_name}', '{key_name}')"
                target.execute(f"SELECT setval({sequence}, max({key_name})) FROM {table_name}")


def install_format_1_home(deployment):
    """Fill the empty `deployment` with the unmigrated data, in which generation 2 of 2 is active, and return it."""
    sqlite_path = deployment.home / "paretorec.db"
    sqlite_path.write_bytes(lzma.decompress((FIXTURE_DIRECTORY / "paretorec.db.xz").read_bytes()))
    if database_url := deployment.values["database_url"]:
        create_format_1_schema(database_url)
        copy_rows_to_postgres(sqlite_path, database_url)
        sqlite_path.unlink()
    return deployment


def assert_generation_lists(api, generation_id):
    wait_until(lambda: get_recommendations(api)["generation"] == generation_id)
    cases = [case for case in EXPECTED["lists"] if case["generation"] == generation_id]
    assert len(cases) >= 9
    for case in cases:
        response = get_recommendations(api, **case["query"])
        actual = response["priority_source"], response["hybrid"]["id"], get_item_ids(response)
        assert actual == (case["priority_source"], case["hybrid_id"], case["item_ids"]), case["query"]


def execute_before_migration(deployment, script):
    if database_url := deployment.values["database_url"]:
        with psycopg.connect(database_url) as connection:
            connection.execute(script)
    else:
        with closing(sqlite3.connect(deployment.home / "paretorec.db")) as connection:
            connection.executescript(script)
