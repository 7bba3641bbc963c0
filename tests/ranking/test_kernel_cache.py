"""Each run of a kernel is a new process, on a copy of the application that the test edits."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import paretorec
from paretorec.ranking.kernel_cache import SOURCE_HASH
from paretorec.system import kernel_directory
from support.deployment import Deployment, wait_until

MODULES = {
    "sample_constants": "OFFSET = 10\n",
    "sample_callee": (
        "from paretorec.ranking.arrays import kernel\nfrom paretorec.sample_constants import OFFSET\n"
        "@kernel\ndef add_offset(value):\n    return value + OFFSET\n"
    ),
    "sample_caller": (
        "from paretorec.ranking.arrays import kernel\nfrom paretorec.sample_callee import add_offset\n"
        "@kernel\ndef call(value):\n    return add_offset(value)\n"
    ),
}
SCRIPT = "from paretorec.sample_caller import call; print(call(1), call.stats.cache_hits.total())"


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "install/paretorec"
    shutil.copytree(Path(paretorec.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in MODULES.items():
        (package / f"{name}.py").write_text(source)
    return package


def run_kernel(package, **environment):
    """Return the kernel's result, and whether it was loaded from the cache."""
    environment = {"PYTHONPATH": package.parent, "HOME": os.devnull} | environment
    result, hit_count = subprocess.check_output([sys.executable, "-B", "-c", SCRIPT], env=environment).split()
    return int(result), bool(int(hit_count))


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_kernel_is_cached_in_the_home_until_its_callee_or_a_constant_changes(package, tmp_path):
    home = tmp_path / "home"
    assert run_kernel(package, PARETOREC_HOME=home) == (11, False)
    assert run_kernel(package, PARETOREC_HOME=home) == (11, True)
    assert (home.stat().st_mode & 0o777, list(package.rglob("__pycache__"))) == (0o700, [])

    replace_text(package / "sample_constants.py", "10", "20")
    assert run_kernel(package, PARETOREC_HOME=home) == (21, False)
    assert len(list(home.glob("kernels/*"))) == 1

    replace_text(package / "sample_callee.py", "+", "-")
    assert run_kernel(package, PARETOREC_HOME=home) == (-19, False)
    assert len(list(home.glob("kernels/*"))) == 2

    for path in home.glob("kernels/*/*"):
        path.write_bytes(path.read_bytes()[:100])
    assert run_kernel(package, PARETOREC_HOME=home) == (-19, False)


def test_kernel_runs_without_a_writable_directory(package):
    for directory in (package, package / "ranking"):
        (directory / "__pycache__").touch()  # unlike permissions, a file of that name also blocks root
    assert run_kernel(package) == (11, False)


def test_only_stale_directories_of_other_versions_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    current, recent, stale, foreign = (tmp_path / f"paretorec-{suffix}" for suffix in ("aa", "bb", "cc", "data"))
    for directory in (current, recent, stale, foreign):
        directory.mkdir()
        if directory != recent:
            os.utime(directory, (0, time.time() - 2 * kernel_directory.STALE_AFTER_SECONDS))
    assert kernel_directory.prepare_kernel_directory.__wrapped__("aa") == current
    assert set(tmp_path.iterdir()) == {current, recent, foreign}


def test_command_caches_kernels_in_the_home_from_its_settings_file(tmp_path, monkeypatch):
    home = tmp_path / "configured"
    deployment = Deployment(tmp_path / "working_directory")
    del deployment.values["home"]
    (deployment.home / "paretorec.toml").write_text(f'home = "{home}"')
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    (deployment.home / "events.csv").write_text("user_id,item_id\nuser-1,item-1\n")
    deployment.run("import", "events", "events.csv")
    with deployment.start("recommend", "user-1"):
        wait_until(lambda: list(home.glob(f"kernels/paretorec-{SOURCE_HASH}/*.bin")))
