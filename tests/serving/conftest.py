from contextlib import closing

import pytest

from paretorec.serving.recommender import Recommender
from paretorec.store.database import Database
from support.shop import create_trained_shop


@pytest.fixture
def recommender(tmp_path, create_database_url):
    settings = create_trained_shop(tmp_path, create_database_url()).settings
    with closing(Database.open(settings)) as database, closing(Recommender(settings, database)) as instance:
        yield instance
