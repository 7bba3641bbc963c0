"""A small simulated shop, trained once on each kind of database and then copied for each test that needs it."""

import atexit
import shutil
import tempfile
import uuid
from functools import cache
from pathlib import Path

import psycopg

from paretorec.store.database import Database
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.demo.shop import simulate_shop
from support.deployment import Deployment

USER_COUNT, ITEM_COUNT = 600, 700
QUICK_SEARCH = {"population": 24, "generations": 4}
"""A `search` setting that is small but still produces a front."""
POOL_ONLY_STRATEGY = "pareto-svm"
"""It ignores live signals, so its lists can be compared while other users' events arrive."""


@cache
def get_simulated_shop():
    """Return the shop, whose `events`, `items` and `users` are Polars frames."""
    return simulate_shop(USER_COUNT, ITEM_COUNT, event_count=15_000)


def get_purchased_ids(user_id):
    """Return the ids of the items that `user_id` bought. The shop's views and carts are too old to hide any."""
    return set(get_simulated_shop().events.filter(user_id=user_id, type="purchase")["item_id"])


def create_trained_shop(home, database_url=None, **settings):
    """Return a new deployment with generation 1 active. Pass `create_database_url()` as `database_url`."""
    deployment = Deployment(home, database_url=database_url, **({"search": QUICK_SEARCH} | settings))
    if database_url is None:
        shutil.copytree(_get_template_deployment(None).home, deployment.home, dirs_exist_ok=True)
        return deployment
    server_url, name = database_url.rsplit("/", 1)
    template_name = _get_template_deployment(server_url).values["database_url"].rsplit("/", 1)[1]
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"DROP DATABASE {name}")
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template_name}")
    return deployment


@cache
def _get_template_deployment(server_url):
    directory, url = Path(tempfile.mkdtemp(prefix="paretorec-shop-")), None
    atexit.register(shutil.rmtree, directory)
    if server_url:
        name = f"shop_{uuid.uuid4().hex}"
        url = f"{server_url}/{name}"
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
    deployment = Deployment(directory / "home", database_url=url, search=QUICK_SEARCH)
    database = Database.open(deployment.settings)
    for kind, path in get_simulated_shop().write_files(directory, suffix="jsonl").items():
        import_file(database, kind, path)
    database.close()
    deployment.run("train")
    return deployment
