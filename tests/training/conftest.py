import polars as pl
import pytest

from paretorec.store import generations
from paretorec.store.database import Database
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.training import pipeline
from paretorec_offline.training.executor import create_executor
from support.deployment import Deployment
from support.shop import QUICK_SEARCH


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """A function that imports tables into a new store, trains in-process, and returns the stored model and report."""

    def import_and_train(events, items=None, users=None, **options):
        home = tmp_path_factory.mktemp("home")
        settings = Deployment(home, **({"search": QUICK_SEARCH} | options)).settings
        database = Database.open(settings)
        for kind, table in {"events": events, "items": items, "users": users}.items():
            if table is not None:
                pl.DataFrame(table).write_ndjson(home / "table.jsonl")
                import_file(database, kind, home / "table.jsonl")
        try:
            with create_executor(settings, lambda *_: None) as executor:
                generation_id, report = pipeline.train_generation(database, settings.get_training_settings(), executor)
            return generations.load_model(database, generation_id, home), report
        finally:
            database.close()

    return import_and_train
