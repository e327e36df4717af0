"""`python -m benchmarks.verify_gpu`: the steps, in order."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.results import format_rows, get_results_path, record_table
from benchmarks.verify_gpu.consistency import ConsistencyCheck
from benchmarks.verify_gpu.parity import verify_parity
from benchmarks.verify_gpu.plan import PLANS, Device
from benchmarks.verify_gpu.speed import SpeedComparison, describe_peer
from benchmarks.verify_gpu.steps import StepRunner
from yolomodel import hardware

_STEP_TIMEOUT_SECONDS = 200
_TOTAL_TIMEOUT_SECONDS = 470


def main(
    device: Annotated[Device, typer.Option(help="cpu runs every step on small models.")] = "cuda",
    output: Annotated[
        Path | None, typer.Option(help="The results file. By default, none for device cpu.")
    ] = None,
    only: Annotated[str, typer.Option(help="Run the steps whose names contain this text.")] = "",
) -> None:
    """Verify correctness on a GPU, then measure yoloserve and the best peer."""
    if device == "cuda" and not hardware.get_gpu_count():
        raise typer.BadParameter("device cuda requires an NVIDIA GPU; none is visible")
    plan = PLANS[device]
    runner = StepRunner(step_timeout=_STEP_TIMEOUT_SECONDS, total_timeout=_TOTAL_TIMEOUT_SECONDS)
    speed = SpeedComparison(plan)

    def run_step(name: str, step: Callable[[], str]) -> None:
        if only.lower() in name.lower():
            runner.run_step(name, step)

    run_step("Darknet parity in fp32", partial(verify_parity, plan, "fp32"))
    run_step("Darknet parity in fp16", partial(verify_parity, plan, "fp16"))
    with ExitStack() as stack:
        consistency = ConsistencyCheck(plan, stack)
        run_step("Consistency under load", consistency.verify_load)
        run_step("Hot reload under load", consistency.verify_reload)
    run_step("Speed of yoloserve", speed.measure_yoloserve)
    for settings in plan.peer_settings:
        run_step(f"Speed of {describe_peer(settings)}", partial(speed.measure_peer, settings))
    if not runner.rows:
        raise typer.BadParameter(f"no step's name contains {only!r}")

    if device == "cuda" and not only:
        output = output or get_results_path()
    for name, rows in (("gpu/steps", runner.rows), ("gpu/speed", speed.rows)):
        if output:
            record_table(name, rows, output)
        else:
            print(f"\n{format_rows(rows)}")
    raise typer.Exit(int(runner.has_failed))


if __name__ == "__main__":
    typer.run(main)
