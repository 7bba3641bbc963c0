"""CPU limits, and native libraries that are missing or defective."""

import os
import subprocess
import sys

import pytest

from paretorec.system import cpu
from paretorec_offline.system_libraries import has_wal_reset_bug
from paretorec_offline.training import executor
from support.deployment import Deployment

CGROUP_V1_FILES = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000\n", "pod/app/cpu.max": "800000 100000\n"}, 3),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/1\n0::/",
            CGROUP_V1_FILES | {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n"},
            4,
        ),
        ("2:cpu,cpuacct:/", CGROUP_V1_FILES | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, 64),
        (None, {}, 64),
    ],
)
def test_cpu_count_is_capped_by_the_lowest_cgroup_quota(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu.get_cpu_count(tmp_path) == expected


def test_training_thread_count_matches_the_affinity_mask(tmp_path):
    original_mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(original_mask)])
    try:
        with executor.create_executor(Deployment(tmp_path).settings, print) as task_executor:
            assert (task_executor.worker_count, task_executor.pool._max_workers) == (1, 1)
    finally:
        os.sched_setaffinity(0, original_mask)


def test_blas_thread_count_matches_the_cpu_count():
    script = (
        "from paretorec.system import cpu; cpu.get_cpu_count = lambda: 1; cpu.limit_native_threads();"
        "import numpy, threadpoolctl; print({pool['num_threads'] for pool in threadpoolctl.threadpool_info()})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], env={}, text=True) == "{1}\n"


def test_missing_libgomp_error_names_the_package_to_install(tmp_path, monkeypatch):
    # The loader's error is simulated, since some Python builds carry a libgomp that no variable can hide.
    loader_error = "libgomp.so.1: cannot open shared object file: No such file or directory"
    (tmp_path / "implicit.py").write_text(f"raise ImportError({loader_error!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    stderr = Deployment(tmp_path / "home").run("train", check=False).stderr
    assert "apt-get install libgomp1" in stderr
    assert "Traceback" not in stderr


def test_wal_reset_bug_is_detected_by_sqlite_version():
    assert all(map(has_wal_reset_bug, [(3, 40, 1), (3, 44, 5), (3, 46, 1), (3, 50, 6), (3, 51, 2)]))
    assert not any(map(has_wal_reset_bug, [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 54, 1)]))
