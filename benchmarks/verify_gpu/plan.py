"""What the steps of a verification run on."""

from dataclasses import dataclass
from typing import Literal

from benchmarks.baselines.config import Runtime

Device = Literal["cuda", "cpu"]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The sizes of the steps on one device."""

    device: Device
    speed_workload: str
    """The correctness steps always use tiny, whose detections are real."""
    checked_image_count: int
    connection_count: int
    warm_up_seconds: int
    seconds: int
    """The duration of each measurement."""
    peer_runtime: Runtime
    peer_settings: tuple[dict[str, int], ...]
    """Fields of `BaselineConfig`. The peer's best result counts."""


PLANS = {
    "cuda": Plan(
        device="cuda",
        speed_workload="yolov3",
        checked_image_count=128,
        connection_count=256,
        warm_up_seconds=3,
        seconds=6,
        peer_runtime="cuda",
        peer_settings=(
            {"worker_count": 2, "batch_size": 32},
            {"worker_count": 4, "batch_size": 16},
            {"worker_count": 4, "batch_size": 4},
        ),
    ),
    "cpu": Plan(
        device="cpu",
        speed_workload="overhead",
        checked_image_count=6,
        connection_count=4,
        warm_up_seconds=0,
        seconds=2,
        peer_runtime="onnxruntime",
        peer_settings=({"worker_count": 1, "batch_size": 2},),
    ),
}
