"""The command line, with fault injection: the confidence of a request slows, fails or hangs it.

A model load blocks while the file that `LOAD_BLOCKER_VARIABLE` names exists.
"""

import math
import os
import sys
import time
from pathlib import Path

from yolomodel.inference.engines.cpu import CpuExecutor
from yoloserve.cli import main
from yoloserve.core import model_lifecycle

COMMAND = [sys.executable, "-P", __file__]
SLOW_CONFIDENCE = 0.31
FAILING_CONFIDENCE = 0.32
HANGING_CONFIDENCE = 0.33
LOAD_BLOCKER_VARIABLE = "TEST_LOAD_BLOCKER"

_DELAY_SECONDS = {SLOW_CONFIDENCE: 0.3, HANGING_CONFIDENCE: 1000}
_original_run = CpuExecutor.run
_original_start_scheduler = model_lifecycle.start_scheduler


def _run_with_faults(self, inputs, *, is_exclusive):
    confidence = round(1 / (1 + math.exp(-inputs[0].min_objectness_logit)), 3)
    if confidence == FAILING_CONFIDENCE:
        raise RuntimeError("injected failure")
    time.sleep(_DELAY_SECONDS.get(confidence, 0))
    return _original_run(self, inputs, is_exclusive=is_exclusive)


def _start_scheduler_unless_blocked(*arguments, **options):
    if (name := os.environ.get(LOAD_BLOCKER_VARIABLE)) and (path := Path(name)).exists():
        path.write_text("blocked")
        while path.exists():
            time.sleep(0.02)
    return _original_start_scheduler(*arguments, **options)


if __name__ == "__main__":
    CpuExecutor.run = _run_with_faults
    model_lifecycle.start_scheduler = _start_scheduler_unless_blocked
    main()
