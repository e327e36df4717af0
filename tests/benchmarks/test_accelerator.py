"""The simulated accelerator, behind the real scheduler and IPC."""

import uvloop
from benchmarks.accelerator.__main__ import measure_engine_process


def test_measure_engine_process_batches_client_requests():
    row = uvloop.run(measure_engine_process(group_size=8, client_count=1, seconds=1))
    assert row["Mean batch size"] > 1
    assert row["CPU time per image (µs)"] > 0
