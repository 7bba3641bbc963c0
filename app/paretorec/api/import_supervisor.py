"""Runs an upload as an import job, in a child process, so that the server loads neither Polars nor the file.

The server that received the upload starts the process itself: replicas share no disk, and no worker may be running.
"""

import asyncio
import json
import logging
import os
import sys
from contextlib import suppress
from typing import IO, Any

from paretorec.errors import Conflict, Overloaded, ParetorecError, Unavailable
from paretorec.serving.limiter import DATABASE_ERRORS
from paretorec.serving.service import Service
from paretorec.settings import ENV_PREFIX
from paretorec.store import import_jobs, jobs
from paretorec.store.import_jobs import JobError
from paretorec.store.imports import INTERRUPTED_IMPORT_ADVICE

RUNNER_MODULE = "paretorec_offline.jobs.import_runner"
POLL_INTERVAL_SECONDS = 0.5

log = logging.getLogger(__name__)


async def run_import_job(service: Service, file: IO[bytes], job_options: dict[str, Any]) -> dict[str, Any]:
    """Import `file` as a job with `job_options`. Return the import's summary, or raise the job's error."""
    job_id = await service.run_write(lambda connection: import_jobs.create_job(connection, job_options))
    try:
        outcome = await _run_child_process(service, job_id, file)
        if "summary" in outcome:
            return dict(outcome["summary"])
        if "error" in outcome:
            job_error = JobError(**outcome["error"])
            with suppress(Unavailable, *DATABASE_ERRORS):  # needed only if the child could not update the row
                await service.run_write(lambda connection: import_jobs.record_error(connection, job_id, job_error))
            raise job_error.to_exception()
        await service.run_write(lambda connection: import_jobs.finish_orphaned_job(connection, job_id))
        job = await service.run_read(lambda connection: jobs.get_job(connection, job_id))
    except DATABASE_ERRORS as error:  # the row cannot be updated now, so its heartbeat will time out
        raise JobError.from_database_failure().to_exception() from error
    if job.status == "succeeded":  # killed between recording its result and printing it
        return dict(job.result)
    if job.status == "cancelled":
        raise Conflict(f"Import job {job_id} was cancelled. {INTERRUPTED_IMPORT_ADVICE}")
    cause = "The import process ended early, possibly out of memory. The server's log has the cause."
    raise ParetorecError(f"{cause} {INTERRUPTED_IMPORT_ADVICE}")


async def _run_child_process(service: Service, job_id: int, file: IO[bytes]) -> dict[str, Any]:
    """Run job `job_id` on `file`. Return the child's JSON outcome, or `{}` if it crashed or the job was cancelled."""
    environment = os.environ | {
        f"{ENV_PREFIX}HOME": str(service.settings.home),
        f"{ENV_PREFIX}DATABASE_URL": service.database.url.render_as_string(hide_password=False),
    }
    # -P keeps the working directory off the import path.
    command = [sys.executable, "-P", "-m", RUNNER_MODULE, str(job_id), str(os.getpid())]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=file, stdout=pipe, stderr=pipe, env=environment)
    output_task = asyncio.create_task(process.communicate())
    try:
        is_cancelled = await _poll_job(service, job_id, output_task)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    stdout, stderr = await output_task
    if process.returncode == 0:
        return dict(json.loads(stdout))
    if not is_cancelled:
        log.error(
            "Import job %s exited with status %s: %s", job_id, process.returncode, stderr.decode(errors="replace")
        )
    return {}


async def _poll_job(service: Service, job_id: int, output_task: asyncio.Task[Any]) -> bool:
    """Return True once the job's cancellation is requested, or False once `output_task` is done.

    The child uses the command line's long database timeouts, so these reads also detect an unresponsive database.
    """
    while True:
        await asyncio.wait([output_task], timeout=POLL_INTERVAL_SECONDS)
        if output_task.done():
            return False
        with suppress(Overloaded):  # a full read queue must not abort the import
            if (await service.run_read(lambda connection: jobs.get_job(connection, job_id))).cancel_requested:
                return True
