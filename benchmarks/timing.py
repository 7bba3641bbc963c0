"""Shared by the benchmarks: timing a command or a function call, and printing a Markdown table."""

import math
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.deployment import COMMAND

# A child inherits its parent's peak memory, so the command runs under this small intermediate process.
MEASUREMENT_PROGRAM = """
import contextlib, psutil, resource, subprocess, sys, threading, time
max_gigabytes, start_time = float(sys.argv[1]), time.perf_counter()
process = subprocess.Popen(sys.argv[2:], stdout=subprocess.DEVNULL)

def enforce_memory_cap():
    with contextlib.suppress(psutil.Error):
        while psutil.Process(process.pid).memory_info().rss <= max_gigabytes * 1e9:
            time.sleep(0.2)
        process.kill()

threading.Thread(target=enforce_memory_cap, daemon=True).start()
status = process.wait()
seconds = time.perf_counter() - start_time
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
if gigabytes > max_gigabytes:
    sys.exit(f"The command reached {gigabytes:.2f} GB, above the cap of {max_gigabytes} GB.")
print(seconds, gigabytes, usage.ru_utime + usage.ru_stime)
sys.exit(status)
"""


class CommandCost(NamedTuple):
    seconds: float
    """Wall time from process start."""
    peak_gigabytes: float
    cpu_seconds: float


def measure_command(deployment, *arguments, program=COMMAND, max_gigabytes=math.inf):
    """Run `program` with `arguments` in the home and environment of `deployment`, and return its CommandCost.

    Exit if it fails, or if its resident memory exceeds `max_gigabytes`.
    """
    command = [sys.executable, "-c", MEASUREMENT_PROGRAM, str(max_gigabytes), program, *map(str, arguments)]
    result = subprocess.run(command, env=deployment.env, cwd=deployment.home, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return CommandCost(*map(float, result.stdout.split()))


def measure_command_as_text(deployment, *arguments, program=COMMAND):
    """Return the result of `measure_command` as a table cell."""
    return "{0.seconds:.2f} s, {0.peak_gigabytes:.1f} GB".format(
        measure_command(deployment, *arguments, program=program)
    )


def time_call(function, *arguments, **options):
    """Call `function` and return the elapsed seconds."""
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def print_table(title, header, rows):
    """Print a Markdown table, flushing each row as the iterable `rows` produces it."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
