"""Databases and homes on a disk that fills up."""

import shutil
from contextlib import closing

import psycopg
import pytest

from paretorec.store import generations, space
from paretorec.store.database import Database
from paretorec.store.serialization import serialize_model
from paretorec.system.disk import HEADROOM_BYTES, MEGABYTE, DiskFull, get_free_bytes
from support.disk import fill_disk, mount_tmpfs
from support.operations import (
    SMALL_JOB_OPTIONS,
    PausableDeployment,
    create_replica,
    get_served_generation,
    query_column,
    start_job,
    wait_for_job_status,
)
from support.shop import create_trained_shop

EVENTS = [{"user_id": "new-user", "item_id": f"item-{index}"} for index in range(1, 200)]


@pytest.fixture
def disk(tmp_path):
    with mount_tmpfs(tmp_path / "disk", 160) as mount_point:
        yield mount_point


@pytest.fixture
def shop(disk):
    return create_trained_shop(disk / "home", **SMALL_JOB_OPTIONS)


@pytest.fixture
def database(shop):
    with closing(Database.open(shop.settings)) as database:
        yield database


def get_database_size(shop):
    return sum(path.stat().st_size for path in shop.home.glob("paretorec.db*") if path.suffix != ".reserve")


def load_generation(shop, database):
    with database.connect() as connection:
        return generations.load_model(database, 1, shop.home), generations.get_generation(connection, 1).report


def test_job_fails_and_frees_its_space_when_the_disk_fills_during_its_write(shop, disk, tmp_path):
    shop.values["database_url"] = f"sqlite:///{shop.home / 'paretorec.db'}"
    server = PausableDeployment(
        tmp_path / "server", **{name: value for name, value in shop.values.items() if name != "home"}
    )
    with server.serve() as api:
        initial_size = get_database_size(shop)
        with server.pause_at_stage("write the generation") as wait_until_paused:
            job_id = start_job(api)
            wait_until_paused()
            assert get_database_size(shop) > initial_size + 4 * MEGABYTE
            fill_disk(disk)
        job = wait_for_job_status(api, job_id)
        assert (job["status"], job["error"].startswith("The disk that holds")) == ("failed", True)
        assert query_column(shop, "SELECT id FROM generations") == [1]
        assert get_database_size(shop) < initial_size + MEGABYTE
        assert api.post("/v1/events", json=EVENTS).is_success
        assert api.get("/health/ready").status_code == 200

        filler_path = fill_disk(disk)
        response = api.get("/health/ready")
        assert (response.status_code, "disk is full" in response.json()["detail"]) == (503, True)
        assert get_served_generation(api) == 1
        assert "is too full for training" in create_replica(server, "shell").run("train", check=False).stderr
        filler_path.unlink()
        assert api.get("/health/ready").status_code == 200
    assert query_column(shop, "PRAGMA integrity_check") == ["ok"]


def test_job_fails_and_frees_its_space_when_a_postgres_tablespace_fills(tmp_path, postgres):
    deployment = create_trained_shop(tmp_path / "home", postgres.create_database(), **SMALL_JOB_OPTIONS)
    url = deployment.values["database_url"]
    with mount_tmpfs(postgres.directory / "disk", 64) as disk, psycopg.connect(url, autocommit=True) as connection:
        shutil.chown(disk, postgres.user)
        connection.execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
        try:
            connection.execute("ALTER TABLE arrays SET TABLESPACE small; ALTER TABLE pools SET TABLESPACE small")
            fill_disk(disk, 3 * MEGABYTE)
            assert "disk is full" in deployment.run("train", check=False).stderr
            assert query_column(deployment, "SELECT status FROM jobs ORDER BY id") == ["succeeded", "failed"]
            assert query_column(deployment, "SELECT id FROM generations") == [1]
            assert get_free_bytes(disk) > 2 * MEGABYTE
        finally:
            connection.execute("DROP TABLE arrays, pools")
            connection.execute("DROP TABLESPACE small")


def test_oversized_generation_is_rejected_before_any_write(shop, disk, database):
    model, report = load_generation(shop, database)
    fill_disk(disk, 40 * MEGABYTE)
    initial_size = get_database_size(shop)
    pool_batches = ([(key, 0, bytes(100_000))] for key in range(1, 601))
    with pytest.raises(DiskFull, match=f"{shop.home} is too full for the new generation: 40 MB are free"):
        generations.write_generation(database, model, report, pool_batches)
    assert get_database_size(shop) == initial_size


@pytest.mark.parametrize("has_reserve", [True, False])
def test_prune_frees_space_on_a_full_disk(shop, disk, database, has_reserve):
    model, report = load_generation(shop, database)
    generations.write_generation(database, model, report, [[(key, 0, bytes(100_000)) for key in range(1, 301)]])
    del model  # a mapped file keeps its space
    database.close()
    if has_reserve:
        shutil.rmtree(shop.home / "models")
    else:
        (shop.home / "paretorec.db.reserve").unlink()
    fill_disk(disk)
    assert shop.run("generations", "prune", "--keep", 0).stdout == "Deleted: 2.\n"
    assert get_free_bytes(disk) > 14 * MEGABYTE
    assert (shop.home / "paretorec.db.reserve").stat().st_size == space.RESERVE_BYTES


def test_model_is_loaded_into_memory_when_the_home_disk_is_full(shop, disk, database, caplog):
    fill_disk(disk, HEADROOM_BYTES + 100_000)
    in_memory_model, _ = load_generation(shop, database)
    assert "is too full for the model" in caplog.text
    assert get_free_bytes(disk) > HEADROOM_BYTES - 10_000
    (disk / "filler").unlink()
    mapped_model, _ = load_generation(shop, database)
    assert serialize_with_array_bytes(in_memory_model) == serialize_with_array_bytes(mapped_model)


def serialize_with_array_bytes(model):
    return serialize_model(model, lambda array: (array.tobytes(), array.flags.writeable))
