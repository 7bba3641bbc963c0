"""Runs the commands and examples of the README, the tutorial and the page on extending, as they are written."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pytest

from support.deployment import COMMAND, Deployment
from support.shop import QUICK_SEARCH, get_simulated_shop

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"^```(sh|toml|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_page_examples(page, deployment):
    """Run the code blocks of `page`, changing only the port. Return a final list response and the blocks' output."""
    env, address, output = deployment.env | {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}, "", ""
    with ExitStack() as stack:
        for language, text in CODE_BLOCK.findall((ROOT / page).read_text()):
            text = text.replace("localhost:8000", address)
            if language == "toml":
                (deployment.home / "paretorec.toml").write_text(text)
            elif not text.startswith("make "):  # `make` targets are tested separately, and one runs this test
                text, serve_count = re.subn(r"^paretorec serve.*\n", "", text, flags=re.MULTILINE)
                command = ["bash", "-euc", text] if language == "sh" else [sys.executable, "-c", text]
                process = subprocess.run(command, env=env, cwd=deployment.home, capture_output=True, text=True)
                assert process.returncode == 0, f"{text}\n{process.stdout}\n{process.stderr}"
                output += process.stdout
                if serve_count:
                    client = stack.enter_context(deployment.serve())
                    address = client.base_url.netloc.decode()
        return client.get("/v1/recommendations", params={"user_id": "17850", "n": 1000}).json(), output


def test_readme_examples_run(tmp_path, real_data):
    deployment = Deployment(tmp_path, search=QUICK_SEARCH, constituents=["WIKNN", "next-item", "trending"])
    shutil.copytree(real_data / "ml-latest-small", tmp_path / "ml-latest-small")
    last_response, output = run_page_examples("README.md", deployment)
    assert last_response["generation"] == 1
    assert '"source":"personalised"' in output


def test_tutorial_examples_run(tmp_path):
    sales = (
        get_simulated_shop()
        .events.filter(type="purchase")
        .join(get_simulated_shop().items, on="item_id", maintain_order="left")
    )
    most_active_user_id = sales["user_id"].mode().min()
    sales.select(
        InvoiceNo=pl.col("timestamp").rank("dense"),
        StockCode=pl.when(pl.int_range(pl.len()) % 50 == 0).then(pl.lit("SAMPLES")).otherwise("item_id"),
        Description="title",
        Quantity=pl.col("value").fill_null(1),
        InvoiceDate="timestamp",
        UnitPrice="price",
        CustomerID=pl.col("user_id").replace(most_active_user_id, "17850"),
    ).write_csv(tmp_path / "sales.csv")
    last_response, output = run_page_examples("docs/tutorial.md", Deployment(tmp_path, search=QUICK_SEARCH))
    assert (last_response["source"], last_response["priority"], last_response["keep"]) == (
        "personalised",
        {"revenue": 1},
        {"accuracy": 0.95},
    )
    assert not {"SAMPLES", "85123A"} & {item["item_id"] for item in last_response["items"]}
    assert "trade-offs found" in output


def test_new_constituent_and_objective_each_need_one_file_and_one_registry_line(tmp_path):
    package = tmp_path / "paretorec_offline"
    shutil.copytree(ROOT / "offline/paretorec_offline", package)
    page = (ROOT / "docs/extending.md").read_text()
    blocks = [text for _, text in CODE_BLOCK.findall(page)]
    for path, source, line in zip(
        re.findall(r"offline/(\w+/[a-z]+)\.py", page), blocks[::2], blocks[1::2], strict=True
    ):
        (package / f"{path}.py").write_text(source)
        registry = (package / path).with_name("__init__.py")
        import_line = f"from paretorec_offline.{path.replace('/', '.')} import *\n"
        registry.write_text(import_line + registry.read_text().removesuffix("}\n") + line + "}\n")

    deployment = Deployment(tmp_path / "home", search=QUICK_SEARCH, constituents=["together"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        for kind, path in get_simulated_shop().write_files(tmp_path).items():
            deployment.run("import", kind, path)
        deployment.run("train")
    front = deployment.run_json("front")
    assert "thrift" in front["objectives"]
    assert "together" in front["constituents"]
    thrift_values = [hybrid["expected"]["thrift"] for hybrid in front["hybrids"]]
    assert max(thrift_values) > thrift_values[0]
