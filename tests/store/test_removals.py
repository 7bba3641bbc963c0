"""Removing events rebuilds the fallback model without waiting for another event."""

from contextlib import closing

import pytest

from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.store import imports, users
from paretorec_offline.data_io.importer import import_file
from support.api_helpers import get_item_ids
from support.records import build_event, write_events


@pytest.mark.parametrize("removal", ["erase", "undo"])
def test_fallback_model_is_rebuilt_after_a_removal_even_while_throttled(deployment, database, tmp_path, removal):
    def get_top_item():
        recommender.get_current_snapshot()
        return get_item_ids(recommender.recommend(RecommendationRequest()))[0]

    path = tmp_path / "events.csv"
    path.write_text("user,item\nx,private\ny,private\n")
    import_id = import_file(database, "events", path)["import_id"]
    write_events(database, build_event("u", "private"), build_event("u", "mug"), build_event("v", "mug"))
    with closing(Recommender(deployment.settings, database)) as recommender:
        assert get_top_item() == "private"
        recommender.snapshots._throttled_until = float("inf")
        if removal == "undo":
            imports.undo_import(database, import_id)
        else:
            with database.write() as connection:
                users.erase_user(connection, "x")
                users.erase_user(connection, "y")
        assert get_top_item() == "mug"
