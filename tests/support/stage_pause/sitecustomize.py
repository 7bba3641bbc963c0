"""Loaded through PYTHONPATH. Pauses a training process while the file `pause-at-stage` in its home names its stage.

The stages of a small run last milliseconds, so a test could not otherwise kill the process in a chosen one.
"""

import sys
import time
from contextlib import suppress

if "--multiprocessing-fork" in sys.orig_argv:
    from paretorec_offline.training import executor

    create_executor = executor.create_executor

    def create_pausing_executor(settings, report_progress):
        def report_and_pause(stage, fraction):
            report_progress(stage, fraction)
            with suppress(FileNotFoundError):
                while fraction > 0 and (settings.home / "pause-at-stage").read_text() == stage:
                    (settings.home / "paused").touch()
                    time.sleep(0.02)

        return create_executor(settings, report_and_pause)

    executor.create_executor = create_pausing_executor
