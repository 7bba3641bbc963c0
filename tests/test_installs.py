"""A built wheel and an install from git, each used from outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from support import deployment as deployment_module
from support.shop import QUICK_SEARCH, get_simulated_shop

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_imports_trains_and_serves(tmp_path, monkeypatch, source):
    if source == "git" and not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("needs git, and a clone")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python, pip = tmp_path / "venv/bin/python", [sys.executable, "-m", "pip", "--quiet"]
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        [requirement] = tmp_path.glob("*.whl")
    subprocess.run([*pip, "--python", python, "install", "--no-deps", requirement], check=True)
    # A .pth file reuses the installed libraries. It does not expose this checkout, since .pth files do not chain.
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    module_path = subprocess.check_output([python, "-c", "import paretorec; print(paretorec.__file__)"], cwd=tmp_path)
    assert Path(module_path.decode().strip()).is_relative_to(packages)

    monkeypatch.setattr(deployment_module, "COMMAND", str(python.with_name("paretorec")))
    deployment = deployment_module.Deployment(tmp_path / "home", search=QUICK_SEARCH, constituents=["WIKNN"])
    deployment.run("import", "events", get_simulated_shop().write_files(tmp_path)["events"])
    deployment.run("train")
    with deployment.serve() as client:
        response = client.get("/v1/recommendations", params={"user_id": "user-1", "priority": "novelty:1"}).json()
        assert (len(response["items"]), response["source"]) == (10, "personalised")
        assert all(client.get(page).is_success for page in ("/", "/docs"))


def test_python_3_15_is_rejected_before_anything_is_built():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "3.15.0" not in SpecifierSet(project["requires-python"])

    def list_no_wheel_specifiers(environment):
        requirements = map(Requirement, project["dependencies"])
        applicable_requirements = [
            requirement
            for requirement in requirements
            if requirement.marker and requirement.marker.evaluate(environment)
        ]
        return [
            str(requirement.specifier)
            for requirement in applicable_requirements
            if "no.wheel" in str(requirement.specifier)
        ]

    assert [len(list_no_wheel_specifiers({"python_version": version})) for version in ("3.14", "3.15")] == [0, 1]
