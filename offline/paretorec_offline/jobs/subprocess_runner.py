"""Runs training in a child process, which can be killed at any time and releases its memory on exit."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

from sqlalchemy.exc import OperationalError

from paretorec import logging_config
from paretorec.errors import ParetorecError
from paretorec.settings import Settings
from paretorec.store.database import Database
from paretorec.system.kernel_directory import set_home_provider
from paretorec_offline.system_libraries import explain_missing_openmp


class TrainingProgress(NamedTuple):
    stage: str
    stage_fraction: float
    """The completed fraction of `stage`."""
    overall_fraction: float
    """The completed fraction of the whole run."""


class TrainingProcess:
    """Manages the child process. It exits with the `with` block or its parent, so never outlives the training lock."""

    def __init__(self, settings: Settings, options: dict[str, Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self._receiver, self._sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_run_child, args=(settings, options, self._sender), daemon=True)
        self.generation_id: int | None = None

    def __enter__(self) -> Self:
        with self._sender:
            self._process.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._process.close()
        self._receiver.close()

    def iterate_progress(self, timeout_seconds: float) -> Iterator[TrainingProgress]:
        """Yield each progress update, repeating the last one after `timeout_seconds` without a message.

        When training ends, set `generation_id`, or raise ParetorecError with the child's error message.
        """
        message: TrainingProgress | int | str = TrainingProgress("start", 0, 0)
        while isinstance(message, TrainingProgress):
            yield message
            try:
                message = self._receiver.recv() if self._receiver.poll(timeout_seconds) else message
            except EOFError:
                self._process.join()
                message = _describe_exit_code(self._process.exitcode or 0)
        if isinstance(message, str):
            raise ParetorecError(message)
        self.generation_id = message


def _describe_exit_code(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "The training process was killed by SIGKILL. Unless you sent it, the machine probably ran out of memory."
    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
    return f"The training process ended early: {cause}."


def _run_child(settings: Settings, options: dict[str, Any], sender: Connection) -> None:
    """Send progress updates through `sender`, followed by the generation's id or an error message."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent also receives Ctrl-C, and handles it
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if "fork" in multiprocessing.get_all_start_methods():
        # Nothing forks, but under "spawn" a library's lock (tqdm's) is reported as leaked when this process is killed.
        multiprocessing.set_start_method("fork", force=True)
    logging_config.configure_logging(settings)
    set_home_provider(lambda: settings.home)
    try:
        with explain_missing_openmp():
            sender.send(_train_generation(settings, options, sender))
    except ParetorecError as error:
        sender.send(str(error))
    except OperationalError as error:
        sender.send(f"The database failed: {error.orig}")
    except MemoryError:
        sender.send("Training ran out of memory. Add memory, set `lookback_days`, or list fewer `constituents`.")
    except Exception as error:
        logging.getLogger(__name__).exception("Training failed.")
        sender.send(f"Training failed with {type(error).__name__}: {error}. The log has the traceback.")


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _train_generation(settings: Settings, options: dict[str, Any], sender: Connection) -> int:
    """Train with the setting overrides in `options`, send progress through `sender`, and return the generation's id."""
    from paretorec_offline.training import pipeline
    from paretorec_offline.training.executor import create_executor

    training_settings, overall_fraction = settings.get_training_settings(**options), 0.0
    stages = pipeline.list_stages(training_settings)

    def send_progress(stage: str, stage_fraction: float) -> None:
        nonlocal overall_fraction
        if stage in stages:
            overall_fraction = max(overall_fraction, (stages.index(stage) + stage_fraction) / len(stages))
        sender.send(TrainingProgress(stage, stage_fraction, overall_fraction))

    with create_executor(settings, send_progress) as executor:
        return pipeline.train_generation(Database.open(settings), training_settings, executor)[0]
