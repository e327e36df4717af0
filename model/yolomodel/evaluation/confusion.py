"""The confusion matrix."""

from collections import Counter

import numpy as np

from yolomodel.diagnostics.matching import MATCH_IOU
from yolomodel.evaluation.matching import Matches
from yolomodel.evaluation.tables import NO_INDEX
from yolomodel.ops.boxes import compute_iou


def count_confusions(matches: Matches) -> Counter[tuple[int, int]]:
    """Count (labeled class id, detected class id) pairs. `NO_INDEX` is the background.

    Each box and each detection counts once. A false positive is paired, by descending score, with
    the missed box that it overlaps most, if their IoU is at least `MATCH_IOU`.
    """
    ground_truth = matches.ground_truth
    detections = matches.detections
    hit_class_ids = detections.class_ids[matches.is_true_positive].tolist()
    counts = Counter(zip(hit_class_ids, hit_class_ids, strict=True))
    is_missed = matches.find_missed_boxes()
    for row in np.flatnonzero(matches.is_false_positive).tolist():
        gt_rows = ground_truth.get_rows(detections.image_indices[row])
        iou = compute_iou(detections.boxes[row, None], ground_truth.boxes[gt_rows])[0]
        iou *= is_missed[gt_rows]
        gt_class_id = NO_INDEX
        if iou.max(initial=0) >= MATCH_IOU:
            gt_row = gt_rows[iou.argmax()]
            is_missed[gt_row] = False
            gt_class_id = int(ground_truth.class_ids[gt_row])
        counts[gt_class_id, int(detections.class_ids[row])] += 1
    counts.update((class_id, NO_INDEX) for class_id in ground_truth.class_ids[is_missed].tolist())
    return counts
