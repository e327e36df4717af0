"""An analysis as text tables and sentences, which the terminal and the report both show."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from yolomodel.evaluation.actions import Action
from yolomodel.evaluation.analysis import Analysis
from yolomodel.evaluation.serving import SERVING_MAX_DETECTIONS
from yolomodel.evaluation.thresholds import PRIOR_BOX_COUNT

# A threshold that costs this much F1 gets a warning.
_MAX_CLASS_F1_LOSS = 0.1
_MAX_MEAN_F1_LOSS = 0.03
_MAX_CLASS_WARNINGS = 3
_SIZE_LABELS = {
    "small": "small, to 32x32",
    "medium": "medium, to 96x96",
    "large": "large",
}


@dataclass(frozen=True, kw_only=True)
class Row:
    cells: list[str]
    fraction: float | None = None
    """The row's main figure from 0 to 1, for a bar."""
    class_id: int | None = None
    description: str | None = None


@dataclass(frozen=True, kw_only=True)
class Table:
    title: str
    header: list[str]
    rows: list[Row]


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def describe_settings(analysis: Analysis) -> str:
    """Return what was scored, and how."""
    config = analysis.engine_config
    width, height = analysis.metadata.size
    images = f"{len(analysis.samples)} images ({analysis.split})"
    if analysis.trained_image_count:
        images += f", {analysis.trained_image_count} of them trained on"
    tile = analysis.options.tile or analysis.metadata.tile
    return (
        f"{analysis.metadata.name} in {config.precision} on {config.device}: {images}; "
        f"input {width}x{height}, {f'tile={tile}, ' if tile else ''}"
        f"at most {analysis.options.max_detections} detections per image"
    )


def describe_gain(action: Action) -> str:
    if action.f1_gain is None:
        return f"AP50 +{format_percent(action.ap50_gain)} at most, not measured"
    gains = f"F1 {_format_gain(action.f1_gain)}"
    if action.kind != "thresholds":
        gains += f", AP50 {_format_gain(action.ap50_gain)}"
    return f"{gains} on {action.image_count} images"


def list_warnings(analysis: Analysis) -> Iterator[str]:
    """Yield what makes serving much worse than the AP suggests, and what lowers the AP."""
    if unknown_classes := analysis.scores.unknown_classes:
        yield f"the model lacks these classes, which score 0: {', '.join(unknown_classes)}"
    detection_counts = np.diff(analysis.served_matches.detections.offsets)
    if image_count := (detection_counts >= SERVING_MAX_DETECTIONS).sum():
        yield (
            f"{image_count} of the images reach the default limit of {SERVING_MAX_DETECTIONS} "
            "detections when served: raise max_detections"
        )
        return  # The limit, and not a threshold, may be what lowers the F1.
    served = analysis.served_counts
    tuned = analysis.tuned_counts
    if tuned.mean_f1 - served.mean_f1 >= _MAX_MEAN_F1_LOSS:
        yield (
            f"the serving thresholds give an F1 of {format_percent(served.mean_f1)}; "
            f"thresholds tuned on these images give {format_percent(tuned.mean_f1)}"
        )
    losses = (tuned.f1 - served.f1) * (served.box_counts >= PRIOR_BOX_COUNT)
    for class_id in np.argsort(-losses)[:_MAX_CLASS_WARNINGS].tolist():
        if losses[class_id] >= _MAX_CLASS_F1_LOSS:
            yield (
                f"{analysis.classes[class_id]}: the serving threshold of "
                f"{analysis.thresholds[class_id]:g} detects {served.true_positives[class_id]} of "
                f"{served.box_counts[class_id]} objects, with {served.false_positives[class_id]} "
                f"false positives; {analysis.tuned_thresholds[class_id]:g} detects "
                f"{tuned.true_positives[class_id]}, with {tuned.false_positives[class_id]}"
            )


def build_tables(analysis: Analysis) -> dict[str, Table]:
    """Return every table by name, in the order of printing."""
    return {
        "scores": _build_score_table(analysis),
        "thresholds": _build_threshold_table(analysis),
        "errors": _build_error_table(analysis),
        "sizes": _build_size_table(analysis),
        "verdicts": _build_verdict_table(analysis),
        "anchors": _build_anchor_table(analysis),
        "trials": _build_trial_table(analysis),
    }


def _format_percents(fractions: Iterable[float]) -> list[str]:
    return list(map(format_percent, fractions))


def _format_gain(gain: float) -> str:
    return f"{100 * gain:+z.1f}"


def _build_score_table(analysis: Analysis) -> Table:
    scores = analysis.scores
    rows = [
        Row(
            cells=[name, str(item.box_count), *_format_percents(item.get_metrics().values())],
            fraction=item.ap50,
            class_id=class_id,
        )
        for class_id, (name, item) in zip(
            analysis.scored_class_ids, scores.classes.items(), strict=True
        )
    ]
    means = scores.get_means()
    box_count = analysis.served_counts.box_counts.sum()
    cells = ["all", str(box_count), *_format_percents(means.values())]
    return Table(
        title="Average precision",
        header=["class", "boxes", "AP", "AP50", "VOC mAP", "VOC 11 points"],
        rows=[*rows, Row(cells=cells, fraction=means["ap50"])],
    )


def _build_threshold_table(analysis: Analysis) -> Table:
    served = analysis.served_counts
    values = np.column_stack([served.precision, served.recall, served.f1, analysis.tuned_counts.f1])

    def build_row(class_id: int | None) -> Row:
        if class_id is None:
            name = "all"
            threshold = ""
            tuned_threshold = ""
            row_values = served.average_classes(values)
        else:
            name = analysis.classes[class_id]
            threshold = f"{analysis.thresholds[class_id]:g}"
            tuned_threshold = f"{analysis.tuned_thresholds[class_id]:g}"
            row_values = values[class_id]
        *served_cells, tuned_f1 = _format_percents(row_values)
        cells = [name, threshold, *served_cells, tuned_threshold, tuned_f1]
        return Row(cells=cells, fraction=float(row_values[2]), class_id=class_id)

    return Table(
        title="At the serving thresholds",
        header=["class", "threshold", "precision", "recall", "F1", "tuned threshold", "tuned F1"],
        rows=[build_row(class_id) for class_id in (*analysis.scored_class_ids, None)],
    )


def _build_error_table(analysis: Analysis) -> Table:
    max_gain = max(total.ap50_gain for total in analysis.error_totals.values()) or 1
    return Table(
        title=f"Errors, from confidence {analysis.options.confidence}",
        header=["kind", "count", "AP50 gain"],
        rows=[
            Row(
                cells=[kind.key, str(total.count), format_percent(total.ap50_gain)],
                fraction=total.ap50_gain / max_gain,
                description=kind.description,
            )
            for kind, total in analysis.error_totals.items()
        ],
    )


def _build_size_table(analysis: Analysis) -> Table:
    return Table(
        title="By object size",
        header=["size in image pixels", "boxes", "AP", "AP50"],
        rows=[
            Row(
                cells=[
                    _SIZE_LABELS[name],
                    str(item.box_count),
                    *_format_percents([item.ap, item.ap50]),
                ],
                fraction=item.ap50,
            )
            for name, item in analysis.scores.sizes.items()
        ],
    )


def _build_verdict_table(analysis: Analysis) -> Table:
    counts = analysis.misses.verdict_counts
    total = sum(counts.values())
    return Table(
        title="Misses at the serving thresholds, by verdict",
        header=["verdict", "missed", "% of misses"],
        rows=[
            Row(cells=[verdict, str(count), format_percent(count / total)], fraction=count / total)
            for verdict, count in counts.items()
        ],
    )


def _build_anchor_table(analysis: Analysis) -> Table:
    def build_row(label: str, box_count: int, miss_count: int) -> Row:
        fraction = miss_count / max(box_count, 1)
        cells = [label, str(box_count), str(miss_count), format_percent(fraction)]
        return Row(cells=cells, fraction=fraction)

    rows = []
    for scale, anchors in analysis.misses.group_by_scale().items():
        box_count = sum(anchor.box_count for anchor in anchors)
        miss_count = sum(anchor.miss_count for anchor in anchors)
        rows.append(build_row(f"{scale}, all anchors", box_count, miss_count))
        rows += [
            build_row(f"{scale}, {a.size[0]:.0f}x{a.size[1]:.0f}", a.box_count, a.miss_count)
            for a in anchors
            if a.box_count
        ]
    return Table(
        title="Misses by scale and responsible anchor",
        header=["anchor", "boxes", "missed", "% missed"],
        rows=rows,
    )


def _build_trial_table(analysis: Analysis) -> Table:
    rows = []
    for trial in analysis.trials:
        gains = map(_format_gain, (trial.f1_gain or 0, trial.ap50_gain))
        rows.append(Row(cells=[trial.setting, str(trial.image_count), *gains]))
    return Table(
        title="Settings tried", header=["setting", "images", "F1 gain", "AP50 gain"], rows=rows
    )
