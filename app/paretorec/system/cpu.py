"""The number of CPUs that this process may use. In a container, it is often far below the machine's CPU count."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def get_cpu_count(root: Path = Path("/")) -> int:
    """Return the size of the affinity mask, capped by the cgroup CPU quota rounded up. `root` holds proc and sys."""
    return min([os.process_cpu_count() or 1, *map(math.ceil, _read_cpu_quotas(root))])


def limit_native_threads() -> None:
    """Cap the thread pools of OpenMP, OpenBLAS and MKL, which ignore quotas. Call it before they are loaded."""
    os.environ.setdefault("OMP_NUM_THREADS", str(get_cpu_count()))


def _read_cpu_quotas(root: Path) -> Iterator[float]:
    """Yield, in CPUs, the quota of this process's cgroup and of each ancestor that has one."""
    membership_path = root / "proc/self/cgroup"
    for line in membership_path.read_text().splitlines() if membership_path.exists() else ():
        _, controllers, group_name = line.split(":", 2)
        if not controllers:  # cgroup v2
            file_names = ["cpu.max"]
        elif "cpu" in controllers.split(","):
            file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may see the host's name for its group, while the group itself is mounted as the root.
        group = PurePosixPath(group_name.lstrip("/"))
        for ancestor in (group, *group.parents):
            directory = root / "sys/fs/cgroup" / controllers / ancestor
            with suppress(OSError):
                quota, period = " ".join((directory / name).read_text() for name in file_names).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)
