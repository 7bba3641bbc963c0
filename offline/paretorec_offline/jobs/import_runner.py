"""The process of an import job: `python -m paretorec_offline.jobs.import_runner JOB_ID SERVER_PID < FILE`.

It reads its options from the job's row, and records its progress and result there. A stored result must not quote the
file, so the complete outcome goes to standard output, as JSON with either a `summary` or an `error`.
"""

import gc
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, OperationalError

from paretorec.errors import ParetorecError, Unavailable
from paretorec.schemas.import_options import ImportOptions
from paretorec.serving.limiter import DATABASE_UNAVAILABLE_MESSAGE
from paretorec.settings import Settings, load_settings
from paretorec.store import import_jobs, jobs
from paretorec.store.database import Database
from paretorec.store.import_jobs import JobError

HEARTBEAT_INTERVAL_SECONDS = 0.5
STAGES = ("Reading", "Checking", "Comparing", "Storing")


class ImportJob:
    def __init__(self, settings: Settings, database: Database, job_id: int) -> None:
        self._settings, self._database, self._job_id = settings, database, job_id
        with database.connect() as connection:
            self._options: dict[str, Any] = jobs.get_job(connection, job_id).options
        self._record_kind, self._source_name = self._options.pop("kind"), self._options.pop("name")
        self._stage: str | None = None
        self._progress = 0.0

    def run(self, path: Path) -> dict[str, Any]:
        """Import the file at `path`, record the result, and return the outcome."""
        # Imported after the heartbeat has started, since Polars is slow to load.
        from paretorec_offline.data_io.importer import import_file
        from paretorec_offline.data_io.summary import remove_examples

        try:
            summary = import_file(
                self._database,
                self._record_kind,
                path,
                ImportOptions(**self._options),
                settings=self._settings,
                source_name=self._source_name,
                temporary_directory=self._settings.home,
                progress=self._set_progress,
            )
        except (ParetorecError, OperationalError) as error:
            job_error = self._convert_error(error)
            self._try_write(import_jobs.record_error, job_error)
            return {"error": job_error.model_dump()}
        self._try_write(import_jobs.record_summary, remove_examples(summary))
        return {"summary": summary}

    def send_heartbeats(self, server_pid: int) -> None:
        """Record the progress while `server_pid` is the parent process. Then exit, which releases the upload."""
        while os.getppid() == server_pid:
            self._try_write(import_jobs.record_heartbeat, self._stage, self._progress)
            time.sleep(HEARTBEAT_INTERVAL_SECONDS)
        self._try_write(import_jobs.finish_orphaned_job)
        os._exit(1)

    def _set_progress(self, stage: str, stage_fraction: float) -> None:
        self._stage = stage
        self._progress = max(self._progress, (STAGES.index(stage) + stage_fraction) / len(STAGES))

    def _convert_error(self, error: ParetorecError | OperationalError) -> JobError:
        if isinstance(error, ParetorecError) and not isinstance(error.__cause__, OperationalError):
            return JobError.from_exception(error)
        return JobError.from_database_failure()

    def _try_write[**P](
        self, update_job: Callable[Concatenate[Connection, int, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Call `update_job` on this job's row. A failure, such as a full disk, must not change the import's outcome."""
        with suppress(DBAPIError, Unavailable), self._database.connect() as connection:
            update_job(connection, self._job_id, *args, **kwargs)


def _run_job(job_id: int, server_pid: int) -> dict[str, Any]:
    try:
        settings = load_settings()
        job = ImportJob(settings, Database.open(settings), job_id)
    except OperationalError:
        return {"error": JobError(status=Unavailable.status, message=DATABASE_UNAVAILABLE_MESSAGE).model_dump()}
    except ParetorecError as error:
        return {"error": JobError.from_exception(error).model_dump()}
    threading.Thread(target=job.send_heartbeats, args=(server_pid,), name="heartbeat", daemon=True).start()
    return job.run(Path("/dev/stdin"))


def main(job_id: int, server_pid: int) -> None:
    gc.disable()  # an import creates few cycles, and collecting them takes a tenth of its time
    print(json.dumps(_run_job(job_id, server_pid)))
    gc.freeze()  # otherwise the interpreter runs a full collection at exit


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
