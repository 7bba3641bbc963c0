"""Load tests of one server process with wrk, with the server and wrk pinned to separate cores."""

import json
import os
import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

CONNECTION_COUNT = 16
CPU_IDS = sorted(os.sched_getaffinity(0))
# In mode `once`, wrk stops after the last request. In mode `cycle`, it restarts from the first.
LUA_SCRIPT = """
local requests, index, response_count, single_pass = {}, 0, 0, false
function init(arguments)
  single_pass = arguments[2] == "once"
  for line in io.lines(arguments[1]) do
    local method, url, body = line:match("^(%S+) (%S+) (.*)$")
    requests[#requests + 1] = wrk.format(method, url, nil, body ~= "" and body or nil)
  end
  if not single_pass then response = nil end
end
function request() index = index % #requests + 1; return requests[index] end
function response()
  response_count = response_count + 1
  if response_count == #requests then io.write("done\\n"); io.flush(); wrk.thread:stop() end
end
function done(summary, latency)
  local failure_count = summary.errors.status + summary.errors.timeout
  print("summary", summary.requests, summary.duration, latency:percentile(99), failure_count)
end
"""


class LoadResult(NamedTuple):
    requests_per_second: float
    p99_ms: float
    cpu_microseconds: float
    """The server's CPU time per request. It is far less sensitive to other load on the machine than the rate is."""


def pin_to_first_core(process):
    for thread in psutil.Process(process.pid).threads():
        os.sched_setaffinity(thread.id, CPU_IDS[:1])


@contextmanager
def isolate_server_core(server):
    """Pin the process `server` to the first core, and this process to the other cores."""
    pin_to_first_core(server)
    os.sched_setaffinity(0, CPU_IDS[1:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPU_IDS)


def run_load_test(server, url, auth_header, requests, duration_seconds=None):
    """Send `requests`, a list of (method, path, body), to the process `server` and return a LoadResult.

    The requests are cycled for `duration_seconds`, or sent once if that is None.
    """
    lines = [f"{method} {path} {'' if body is None else json.dumps(body)}\n" for method, path, body in requests]
    command = ["wrk", "-t1", f"-c{CONNECTION_COUNT}", f"-d{duration_seconds or 600}", "--timeout", "60"]
    command += ["-s", "script.lua", "-H", auth_header, "-H", "Content-Type: application/json", str(url)]
    command += ["--", "requests", "cycle" if duration_seconds else "once"]
    server_process = psutil.Process(server.pid)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "requests").write_text("".join(lines))
        Path(directory, "script.lua").write_text(LUA_SCRIPT)
        initial_cpu_seconds = sum(server_process.cpu_times()[:2])
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as wrk_process:
            if not duration_seconds:
                next(line for line in wrk_process.stdout if line == "done\n")
                wrk_process.send_signal(signal.SIGINT)
            output = wrk_process.stdout.read()
    cpu_seconds = sum(server_process.cpu_times()[:2]) - initial_cpu_seconds
    request_count, elapsed_us, p99_us, failure_count = map(float, re.search(r"summary\s(.*)", output)[1].split())
    assert not failure_count, output
    return LoadResult(request_count / elapsed_us * 1e6, p99_us / 1000, cpu_seconds / request_count * 1e6)
