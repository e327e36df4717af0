"""This checkout against another checkout of yoloserve, on the same model files."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks import servers, workloads
from benchmarks.load import run_closed_loop
from benchmarks.results import Row, record_table

_WARM_UP_SECONDS = 3


def compare_checkouts(workload: str, checkout: Path, seconds: int, rounds: int) -> Row:
    """Alternate between the two servers, and reverse their order in every other round."""
    images = workloads.list_images()
    rates = np.empty((rounds, 2))
    with (
        servers.run_workload(workload) as current,
        servers.run_workload(workload, checkout=checkout) as other,
    ):
        pair = (current, other)
        for server in pair:
            run_closed_loop(server, images, _WARM_UP_SECONDS)
        for round_index in range(rounds):
            for index in (1, 0) if round_index % 2 else (0, 1):
                rates[round_index, index] = run_closed_loop(pair[index], images, seconds).rate
        ratios = rates[:, 0] / rates[:, 1]
        return {
            "Workload": workloads.WORKLOAD_TITLES[workload],
            "This checkout (images/s)": np.median(rates[:, 0]),
            "Other checkout (images/s)": np.median(rates[:, 1]),
            "Median ratio": np.median(ratios),
            "Range of ratios": f"{ratios.min():.2f} to {ratios.max():.2f}",
            "Peak memory (MB)": current.get_peak_memory_megabytes(),
            "Other's peak memory (MB)": other.get_peak_memory_megabytes(),
        }


def main(
    checkout: Annotated[Path, typer.Argument(help="The root of the other checkout.")],
    workload: Annotated[list[str] | None, typer.Argument(help="By default, all three.")] = None,
    seconds: int = 5,
    rounds: int = 4,
) -> None:
    """Compare the throughput of two checkouts, side by side."""
    # Otherwise Python would import the installed package, and compare it with itself.
    if not (checkout / "service/yoloserve").is_dir():
        raise typer.BadParameter(f"{checkout} has no service/yoloserve directory")
    for name in workload or workloads.WORKLOAD_TITLES:
        row = compare_checkouts(name, checkout.resolve(), seconds, rounds)
        record_table(f"checkouts/{name}", [row])


if __name__ == "__main__":
    typer.run(main)
