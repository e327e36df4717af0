"""The geometry of the F1 chart, and the cells of the confusion matrix."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from yolomodel.arrays import Floats
from yolomodel.evaluation.analysis import Analysis
from yolomodel.evaluation.confusion import count_confusions
from yolomodel.evaluation.tables import NO_INDEX
from yolomodel.evaluation.thresholds import CANDIDATE_THRESHOLDS

_PLOT_WIDTH = 480
_PLOT_HEIGHT = 290
_CONFIDENCE_TICKS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1)
_F1_TICKS = (0, 0.25, 0.5, 0.75, 1)
_MAX_MATRIX_CLASSES = 20
_OTHER_CLASSES = -2


@dataclass(frozen=True, kw_only=True)
class Curve:
    class_id: int
    points: str
    """The `points` of an SVG polyline."""
    serving_point: tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class F1Chart:
    """Positions are in SVG units, from the top left corner of the plot area."""

    width: int = _PLOT_WIDTH
    height: int = _PLOT_HEIGHT
    x_ticks: dict[float, float]
    y_ticks: dict[float, float]
    curves: list[Curve]
    mean_points: str


def build_f1_chart(analysis: Analysis) -> F1Chart:
    f1 = analysis.curves.f1
    served_f1 = analysis.served_counts.f1
    return F1Chart(
        x_ticks={tick: _to_x(tick) for tick in _CONFIDENCE_TICKS},
        y_ticks={tick: _to_y(tick) for tick in _F1_TICKS},
        curves=[
            Curve(
                class_id=class_id,
                points=_format_points(f1[class_id]),
                serving_point=(_to_x(analysis.thresholds[class_id]), _to_y(served_f1[class_id])),
            )
            for class_id in analysis.scored_class_ids
        ],
        mean_points=_format_points(analysis.curves.average_classes(f1)),
    )


def _to_x(confidence: float) -> float:
    """The scale is a square root, because the best thresholds are often under 0.1."""
    return round(_PLOT_WIDTH * float(np.sqrt(confidence)), 1)


def _to_y(f1: float) -> float:
    return round(_PLOT_HEIGHT * (1 - float(f1)), 1)


def _format_points(f1: Floats) -> str:
    pairs = zip(CANDIDATE_THRESHOLDS.tolist(), f1.tolist(), strict=True)
    return " ".join(f"{_to_x(threshold)},{_to_y(value)}" for threshold, value in pairs)


@dataclass(frozen=True, kw_only=True)
class ConfusionMatrix:
    names: dict[int, str]
    """The rows and columns in order, by class id. Two negative ids stand for no single class."""
    counts: list[list[int]]
    """By labeled class, then by detected class."""


def build_confusion_matrix(analysis: Analysis) -> ConfusionMatrix:
    """Of many classes, keep the most confused, and merge the others into one row and column."""
    confusions = count_confusions(analysis.served_matches)
    confusion_counts: Counter[int] = Counter()
    for pair, count in confusions.items():
        for class_id in set(pair) - {NO_INDEX}:
            confusion_counts[class_id] += count * (NO_INDEX not in pair and pair[0] != pair[1])
    box_counts = analysis.served_counts.box_counts
    class_ids = sorted(confusion_counts, key=lambda i: (-confusion_counts[i], -box_counts[i]))
    names = {i: analysis.classes[i] for i in sorted(class_ids[:_MAX_MATRIX_CLASSES])}
    if (other_count := len(class_ids) - len(names)) > 0:
        names[_OTHER_CLASSES] = f"{other_count} others"
    names[NO_INDEX] = "background"
    merged: Counter[tuple[int, ...]] = Counter()
    for pair, count in confusions.items():
        merged[tuple(i if i in names else _OTHER_CLASSES for i in pair)] += count
    return ConfusionMatrix(
        names=names, counts=[[merged[row, column] for column in names] for row in names]
    )
