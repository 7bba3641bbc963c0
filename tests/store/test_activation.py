"""A generation that cannot be loaded is not activated."""

import json
from contextlib import closing

import pytest
from sqlalchemy import delete, func, select, update

from paretorec.errors import Conflict
from paretorec.store import generations, schema
from paretorec.store.activation import prepare_activation
from paretorec.store.database import Database
from support.api_helpers import assert_problem, assert_success
from support.deployment import Deployment
from support.format_1 import assert_generation_lists, install_format_1_home

IS_INACTIVE_ARRAY = schema.arrays.c.generation_id == 1
IS_DAMAGED_ARRAY = IS_INACTIVE_ARRAY & (
    schema.arrays.c.digest == select(func.min(schema.arrays.c.digest)).where(IS_INACTIVE_ARRAY).scalar_subquery()
)


def corrupt_array(connection):
    data = connection.scalars(select(schema.arrays.c.data).where(IS_DAMAGED_ARRAY)).one()
    connection.execute(update(schema.arrays).where(IS_DAMAGED_ARRAY).values(data=data[:-1] + bytes([data[-1] ^ 1])))


def delete_array(connection):
    connection.execute(delete(schema.arrays).where(IS_DAMAGED_ARRAY))


def replace_in_manifest(connection, old_text, new_text):
    manifest_text = json.dumps(generations.get_generation(connection, 1).manifest)
    assert old_text in manifest_text
    manifest = json.loads(manifest_text.replace(old_text, new_text))
    connection.execute(update(schema.generations).where(schema.generations.c.id == 1).values(manifest=manifest))


def test_command_and_route_reject_an_unloadable_generation_and_keep_the_active_one(deployment):
    def assert_activation_rejected(expected_message):
        assert expected_message in assert_problem(api.post("/v1/admin/generations/1/activate"), 409)["detail"]
        result = deployment.run("generations", "activate", 1, check=False)
        assert result.returncode == 1
        assert expected_message in result.stderr
        assert "Traceback" not in result.stderr
        with database.connect() as connection:
            assert generations.get_active_generation_id(connection) == 2
        assert_generation_lists(api, 2)

    built_in_header, unknown_header = '"type": "item_to_item_scorer"', '"class": "uninstalled.CustomScorer"'
    with closing(Database.open(install_format_1_home(deployment).settings)) as database, deployment.serve() as api:
        with database.write() as connection:
            replace_in_manifest(connection, built_in_header, unknown_header)
        assert_activation_rejected("No module named 'paretorec.ranking.uninstalled'")
        with database.write() as connection:
            replace_in_manifest(connection, unknown_header, built_in_header)
            corrupt_array(connection)
        assert_activation_rejected("is missing or damaged in the database")
        with database.write() as connection:
            corrupt_array(connection)  # flips the same bit back
        assert_success(api.post("/v1/admin/generations/1/activate"))
        assert_generation_lists(api, 1)


@pytest.mark.parametrize(
    ("replacement", "expected_message"),
    [
        (None, "is missing or damaged"),
        (('"format_version": 2', '"format_version": 3'), "format_version=3"),
        (('"type": "ranker"', '"type": "future_ranker"'), "unknown type tag 'future_ranker'"),
        (('"type": "ranker"', '"class": "scorers.Removed"'), "no attribute 'Removed'"),
        (('"type": "ranker"', '"class": "scorers.Scorer"'), "is not a dataclass"),
        (('"calibration_weights"', '"future_field"'), "future_field"),
    ],
)
def test_activation_error_names_the_cause(tmp_path, replacement, expected_message):
    settings = install_format_1_home(Deployment(tmp_path, database_url=None)).settings
    with closing(Database.open(settings)) as database:
        with database.write() as connection:
            if replacement:
                replace_in_manifest(connection, *replacement)
            else:
                delete_array(connection)
        with pytest.raises(Conflict, match=f"Generation 1 cannot be loaded.*{expected_message}"):
            prepare_activation(database, 1, settings)
