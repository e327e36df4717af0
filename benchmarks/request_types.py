"""The throughput of every type of request to tiny, against the fastest peer that accepts it."""

from functools import partial

import numpy as np
import typer

from benchmarks import servers, workloads
from benchmarks.baselines.config import BaselineConfig
from benchmarks.load import run_closed_loop
from benchmarks.request_bodies import REQUEST_TYPES, prepare_bodies
from benchmarks.results import Row, record_table
from yolomodel import hardware

_IMAGES_IN_FLIGHT = 16


def main(seconds: int = 4, rounds: int = 3) -> None:
    """Measure each type of request, alternating between yoloserve and Mosec with OpenVINO."""
    bodies = {name: prepare_bodies(name) for name in REQUEST_TYPES}
    config = BaselineConfig(
        model=workloads.prepare_model("tiny", "stock"),
        variant="stock",
        runtime="openvino",
        worker_count=hardware.get_cpu_count(),
    )
    rows: list[Row] = []
    with servers.run_workload("tiny") as ours, servers.run_baseline("mosec_server", config) as peer:
        for server in (ours, peer):
            run_closed_loop(server, bodies["mixed aspect ratios"], seconds)  # Warm-up.
        for name, request_type in REQUEST_TYPES.items():
            measure_load = partial(
                run_closed_loop,
                bodies=bodies[name],
                seconds=seconds,
                connection_count=max(_IMAGES_IN_FLIGHT // request_type.images_per_request, 2),
                query=request_type.query,
                content_type=request_type.content_type,
            )
            compared = [ours, peer] if request_type.is_supported_by_peers else [ours]
            runs = [[measure_load(server).rate for server in compared] for _ in range(rounds)]
            our_rate, *peer_rates = np.median(runs, axis=0) * request_type.images_per_request
            row = {"Request": name, "yoloserve (images/s)": our_rate}
            for peer_rate in peer_rates:
                row |= {"Mosec + OpenVINO (images/s)": peer_rate, "Ratio": our_rate / peer_rate}
            rows.append(row)
    record_table("request-types", rows)


if __name__ == "__main__":
    typer.run(main)
