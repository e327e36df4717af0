"""An analysis as the JSON document of `yoloserve eval --json`. Its keys are a public interface."""

from dataclasses import asdict
from typing import Any

from yolomodel.evaluation.analysis import Analysis
from yolomodel.evaluation.label_errors import Suspect


def serialize_analysis(analysis: Analysis) -> dict[str, Any]:
    """Return the document. Every score and gain is from 0 to 1."""
    served = analysis.served_counts
    return {
        "model": analysis.metadata.name,
        "device": analysis.engine_config.device,
        "precision": analysis.engine_config.precision,
        "split": analysis.split,
        "pictures": analysis.scores.image_count,
        "trained_images": analysis.trained_image_count,
        "size": analysis.metadata.size,
        "tile": analysis.options.tile or analysis.metadata.tile,
        "max_detections": analysis.options.max_detections,
        **analysis.scores.get_means(),
        "serving": {
            name: float(served.average_classes(getattr(served, name)))
            for name in ("precision", "recall", "f1")
        },
        "classes": _serialize_classes(analysis),
        "sizes": {
            name: {"boxes": item.box_count, "ap": item.ap, "ap50": item.ap50}
            for name, item in analysis.scores.sizes.items()
        },
        "errors": {kind.key: asdict(total) for kind, total in analysis.error_totals.items()},
        "misses": {
            "verdicts": analysis.misses.verdict_counts,
            "anchors": [
                {"scale": a.scale, "size": a.size, "boxes": a.box_count, "missed": a.miss_count}
                for a in analysis.misses.anchors
            ],
        },
        "trials": list(map(asdict, analysis.trials)),
        "actions": list(map(asdict, analysis.actions)),
        "label_errors": [_serialize_suspect(analysis, suspect) for suspect in analysis.suspects],
    }


def _serialize_classes(analysis: Analysis) -> dict[str, Any]:
    columns = {
        "threshold": analysis.thresholds,
        "precision": analysis.served_counts.precision,
        "recall": analysis.served_counts.recall,
        "f1": analysis.served_counts.f1,
        "tuned_threshold": analysis.tuned_thresholds,
        "tuned_f1": analysis.tuned_counts.f1,
    }
    return {
        name: {
            "boxes": scores.box_count,
            **scores.get_metrics(),
            **{key: float(column[class_id]) for key, column in columns.items()},
        }
        for class_id, (name, scores) in zip(
            analysis.scored_class_ids, analysis.scores.classes.items(), strict=True
        )
    }


def _serialize_suspect(analysis: Analysis, suspect: Suspect) -> dict[str, Any]:
    labeled_id = suspect.labeled_class_id
    return {
        "path": str(analysis.samples[suspect.image_index].path),
        "box": [round(value, 2) for value in suspect.box.tolist()],
        "labeled_as": None if labeled_id is None else analysis.classes[labeled_id],
        "detected_as": analysis.classes[suspect.detected_class_id],
        "score": round(suspect.score, 4),
    }
