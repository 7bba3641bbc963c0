import subprocess
import sys
from contextlib import closing

import polars as pl
import pytest

from paretorec.auth import Keys
from paretorec.errors import InvalidInput
from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.store import items, scenarios
from paretorec.store.database import Database
from support.deployment import Deployment
from support.shop import ITEM_COUNT, USER_COUNT, create_trained_shop

HEAVY_MODULES = {"numpy", "scipy", "numba", "polars", "sklearn", "jax", "fastapi"}


@pytest.mark.parametrize("arguments", [["--help"], ["status"], ["keys"]])
def test_lightweight_commands_import_no_numerical_library(tmp_path, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "paretorec_offline", *arguments]
    process = subprocess.run(
        command, env=Deployment(tmp_path).env, cwd=tmp_path, capture_output=True, text=True, check=True
    )
    imported_modules = {line.rsplit("|", 1)[-1].strip() for line in process.stderr.splitlines()}
    assert "click" in imported_modules
    assert not imported_modules & HEAVY_MODULES


def test_commands_print_tables_and_report_invalid_options(tmp_path):
    deployment = create_trained_shop(tmp_path)
    status = deployment.run_json("status")
    assert [status[name] for name in ("events", "users", "items", "generation")] == [15_000, USER_COUNT, ITEM_COUNT, 1]
    front_output = deployment.run("front").stdout
    assert all(text in front_output for text in ("novelty:1", "within its 95% margin", "The largest gain in novelty"))
    assert "Because of" in deployment.run("recommend", "user-1", "--explain").stdout
    failed_process = deployment.run("recommend", "user-1", "--priority", "accuracy", check=False)
    assert failed_process.returncode == 1
    assert "name:number" in failed_process.stderr
    assert "Traceback" not in failed_process.stderr


def test_commands_apply_scenarios_and_rules(tmp_path):
    deployment = create_trained_shop(tmp_path)
    with closing(Database.open(deployment.settings)) as database, database.write() as connection:
        scenarios.write_scenario(connection, "row", {"kind": "similar", "n": 3, "strategy": "pareto-svm"})
    options = ["--scenario", "row", "--item", "sku-0001", "--pin", "sku-0400:2", "--where-not", "category:Audio"]
    response = deployment.run_json("recommend", *options, "--boost", "category:Garden:1e6", "--explain")
    assert (response["user_id"], response["kind"], response["strategy"]) == (None, "similar", "pareto-svm")
    assert "boosts[0]" in response["items"][0]["explanation"]["shares"]
    deployment.run("export", "recommendations", "lists.csv", *options)
    lists = pl.read_csv(tmp_path / "lists.csv")
    assert len(lists) == 3 * USER_COUNT
    assert set(lists.filter(rank=2)["item_id"]) == {"sku-0400"}
    response = deployment.run_json("recommend", "--kind", "popular", "--window-days", "0.5")
    request = RecommendationRequest(kind="popular", window_days=0.5)
    with (
        closing(Database.open(deployment.settings)) as database,
        closing(Recommender(deployment.settings, database)) as recommender,
    ):
        assert recommender.recommend(request)["items"] == response["items"]
        assert recommender.recommend(RecommendationRequest(kind="popular"))["items"] != response["items"]


def test_recommend_prints_titles_without_markup_or_escape_sequences(deployment, database):
    with database.write() as connection:
        items.merge_items(connection, [{"item_id": "a", "title": "[bold]Mug\x1b[2J"}])
    output = deployment.run("recommend", "anyone").stdout
    assert "[bold]Mug" in output
    assert "\x1b" not in output


def test_generated_keys_are_private_persistent_and_never_logged(tmp_path):
    deployment = Deployment(tmp_path, api_key=None, admin_key=None)
    keys = deployment.run_json("keys")
    assert (tmp_path / "keys.json").stat().st_mode & 0o777 == 0o600
    with deployment.serve() as client:
        assert client.get("/v1/front").status_code == 401
        assert client.get("/v1/front", headers={"Authorization": f"Bearer {keys['api_key']}"}).status_code == 200
    assert not any(key in client.process.log.read_text() for key in keys.values())


def test_equal_api_and_admin_keys_are_rejected(tmp_path):
    with pytest.raises(InvalidInput, match="differ"):
        Keys.from_settings(Deployment(tmp_path, api_key="same", admin_key="same").settings)
