"""The changes that would improve a model's results most, each with its measured gain."""

from collections.abc import Sequence
from dataclasses import dataclass

from yolomodel.arrays import Floats
from yolomodel.evaluation.error_kinds import ErrorKind, ErrorTotal
from yolomodel.evaluation.matching import Matches
from yolomodel.evaluation.thresholds import Counts, cross_validate_f1

MIN_GAIN = 0.01
"""A change is recommended if it gains this much AP50 or F1, and loses less of the other."""

_TRAINING_ADVICE = {
    ErrorKind.LOCALIZATION: "Train longer, and check that the labeled boxes are tight",
    ErrorKind.CLASSIFICATION: "Check the labels of the confused classes, and add examples of them",
    ErrorKind.BOTH: "Train on more images of crowded scenes",
    ErrorKind.DUPLICATE: "Check that each object has one label of consistent extent",
    ErrorKind.BACKGROUND: "Label the objects that have no label, and add images without objects",
    ErrorKind.MISSED: "Train on more images like those with missed objects",
}


@dataclass(frozen=True, kw_only=True)
class Action:
    """Gains are from 0 to 1: in mean AP50, and in mean F1 at the serving thresholds."""

    kind: str
    """thresholds, nms, tile, size or training."""
    setting: str
    """A short name, such as `iou=0.6`."""
    description: str
    ap50_gain: float
    f1_gain: float | None
    """None for `training`, which was not tried: its `ap50_gain` is an upper bound."""
    image_count: int

    @property
    def max_gain(self) -> float:
        return max(self.ap50_gain, self.f1_gain or 0)

    @property
    def is_recommended(self) -> bool:
        return self.max_gain >= MIN_GAIN and min(self.ap50_gain, self.f1_gain or 0) > -MIN_GAIN


def select_actions(candidates: Sequence[Action]) -> list[Action]:
    """Return the best recommended action of each kind: those that were tried first, by gain."""
    ranked = sorted(candidates, key=lambda action: (action.f1_gain is None, -action.max_gain))
    best_by_kind: dict[str, Action] = {}
    for action in ranked:
        if action.is_recommended:
            best_by_kind.setdefault(action.kind, action)
    return list(best_by_kind.values())


def measure_threshold_action(matches: Matches, thresholds: Floats) -> Action:
    """The gain is cross-validated, since thresholds overfit the images that they are chosen on."""
    return Action(
        kind="thresholds",
        setting="tuned thresholds",
        description="Store a confidence threshold for each class, with `yoloserve tune`",
        ap50_gain=0,
        f1_gain=cross_validate_f1(matches) - Counts.from_thresholds(matches, thresholds).mean_f1,
        image_count=matches.ground_truth.image_count,
    )


def get_training_action(errors: dict[ErrorKind, ErrorTotal], image_count: int) -> Action:
    """Return the advice for the kind of error that costs most."""
    kind = max(errors, key=lambda kind: errors[kind].ap50_gain)
    return Action(
        kind="training",
        setting=kind.key,
        description=f"{_TRAINING_ADVICE[kind]}, to reduce {kind.key} errors",
        ap50_gain=errors[kind].ap50_gain,
        f1_gain=None,
        image_count=image_count,
    )
