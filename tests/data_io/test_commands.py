"""The `paretorec import` and `paretorec export` commands."""

import tomllib

import polars as pl
import pytest

from support.deployment import Deployment
from support.shop import USER_COUNT, create_trained_shop


@pytest.fixture
def cli_deployment(tmp_path):
    return Deployment(tmp_path / "home", include_items=["old"])


def test_import_list_export_and_undo_commands_report_their_results(cli_deployment, write_file):
    path = write_file("Kunde;SKU;Description;UnitPrice\n1;POST;Postage\x1b[2J;1,50\n;a;Mug;2,00\n")
    result = cli_deployment.run("import", "events", path, "--json", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: table.csv: Found no user_id column")

    report = cli_deployment.run("import", "events", path, "--map", "Kunde=user_id", "--type", "Purchase").stdout
    for expected in ("-> user_id", "Stored 1 event ", "Skipped 1: no user_id (line 3)", "import undo 1"):
        assert expected in report
    assert "\x1b" not in report
    assert tomllib.loads(next(line for line in report.splitlines() if " = " in line))["include_items"] == [
        "old",
        "POST",
    ]

    cli_deployment.run("export", "events", "out.csv")
    assert (cli_deployment.home / "out.csv").read_text().splitlines()[1] == "1,POST,purchase,,,,,,1.5,"
    cli_deployment.run("import", "events", "out.csv")
    assert "also supplied: 2." in cli_deployment.run("import", "undo", 1).stdout
    assert cli_deployment.run_json("import", "undo", 2) == {"import_id": 2, "removed": 1}
    assert cli_deployment.run("import", "list").stdout.split()[-5:] == ["events", "table.csv", "1", "1", "undone"]


def test_exported_recommendations_equal_served_recommendations(tmp_path):
    deployment, options = create_trained_shop(tmp_path), ("--priority", "accuracy:1,novelty:2", "-n", 3)
    deployment.run("export", "recommendations", "lists.parquet", *options)
    recommendations = pl.read_parquet(tmp_path / "lists.parquet")
    assert recommendations["rank"].to_list() == [1, 2, 3] * USER_COUNT
    served_items = deployment.run_json("recommend", "user-7", *options)["items"]
    assert recommendations.filter(user_id="user-7")["item_id"].to_list() == [item["item_id"] for item in served_items]


def test_errors_contain_no_escape_sequence_or_traceback(tmp_path):
    deployment = Deployment(tmp_path)
    (tmp_path / "events.csv").write_text("user_id,item_id,a\x1bcb\nu1,i1,x\n")
    message = deployment.run("import", "events", "events.csv", "--map", "absent=rating", check=False).stderr
    assert "The file has user_id, item_id, a cb." in message
    message = deployment.run("export", "events", "events.csv/output.csv", check=False).stderr
    assert message == "Error: Cannot write events.csv/output.csv: Not a directory.\n"
