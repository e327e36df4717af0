"""How likely it is that a detection without a label is an object that was left out by mistake.

Most such detections are wrong, or are of a kind that the dataset leaves unlabeled on purpose, such
as partly hidden objects. A logistic regression learns, from the dataset itself, which detections
normally have a label. An unlabeled one that resembles those is a likely omission.
"""

import numpy as np

from yolomodel.arrays import Bools, Floats, Ints
from yolomodel.diagnostics.matching import MATCH_IOU
from yolomodel.evaluation.matching import Matches
from yolomodel.ops.box_coder import apply_sigmoid
from yolomodel.ops.boxes import compute_iou, get_box_sizes

# The L2 penalty. With few detections, it leaves the ranking to the prior.
_L2_PENALTY = 10
_STEP_COUNT = 50
# The score is 0.5 where this many similar detections have a label for each one that has none.
_MIDPOINT_ODDS = 10
# Before the fit, the odds of a label for the best detection of a completely labeled image.
_PRIOR_ODDS = 10
_MAX_STANDARD_SCORE = 4
_MIN_LOG_SIZE_DEVIATION = 0.05


def estimate_omission_scores(matches: Matches, quantiles: Floats, is_considered: Bools) -> Floats:
    """Return a score (D,) from 0 to 1 for each detection in `is_considered` that has no label.

    `quantiles` (D,) are the detection scores relative to the true positives of their class, and
    are positive in `is_considered`. A detection that a label of any class covers gets 0.
    """
    detections = matches.detections
    scores = np.zeros(len(detections), np.float32)
    is_true_positive = matches.is_true_positive
    is_scored = is_considered & (is_true_positive | matches.is_false_positive)
    parts = []
    for image_index in range(detections.image_count):
        rows = detections.get_rows(image_index)
        rows = rows[is_scored[rows]]
        parts.append(_describe_context(matches, image_index, rows, is_true_positive, quantiles))
    rows, completeness, context = map(np.concatenate, zip(*parts, strict=True))
    has_label = is_true_positive[rows]
    if has_label.all():
        return scores

    class_ids = detections.class_ids[rows]
    log_widths, log_heights = np.log(get_box_sizes(detections.boxes[rows]).clip(min=1)).T
    area = _standardize_by_class(log_widths + log_heights, class_ids, has_label)
    aspect_ratio = _standardize_by_class(log_widths - log_heights, class_ids, has_label)
    label_counts, unlabeled_counts = (np.bincount(class_ids, m) for m in (has_label, ~has_label))
    class_log_odds = np.log((label_counts + 1) / (unlabeled_counts + 1))[class_ids]
    features = np.column_stack(
        [
            quantiles[rows],
            np.log(quantiles[rows]),
            class_log_odds,
            area,
            area**2,
            aspect_ratio**2,
            context,
        ]
    ).astype(np.float32)
    prior_logits = np.log(_PRIOR_ODDS * quantiles[rows] * completeness)
    logits = _fit_logits(features, has_label, prior_logits)
    scores[rows] = apply_sigmoid(logits - np.log(_MIDPOINT_ODDS)) * ~has_label
    return scores


def _describe_context(
    matches: Matches, image_index: int, rows: Ints, is_true_positive: Bools, quantiles: Floats
) -> tuple[Ints, Floats, Floats]:
    """Describe the surroundings of those of one image's `rows` that are matched or have no label.

    No value depends on whether the detection itself has a label.

    Returns:
        Those rows (N,); the labeled fraction (N,) of the other detections of the same class,
        weighted by quantile; and the features (N, F).
    """
    detections = matches.detections
    gt_rows = matches.ground_truth.get_rows(image_index)
    label_iou = compute_iou(detections.boxes[rows], matches.ground_truth.boxes[gt_rows])
    is_selected = is_true_positive[rows] | (label_iou.max(axis=1, initial=0) < MATCH_IOU)
    # Rows are sorted by descending score, so the lower triangle has the higher-scored detections.
    # It precedes the selection, which removes the duplicates of labeled objects only.
    detection_iou = np.tril(compute_iou(detections.boxes[rows], detections.boxes[rows]), -1)
    higher_overlap, lower_overlap = (detection_iou.max(axis, initial=0) for axis in (1, 0))
    rows = rows[is_selected]
    label_iou = label_iou[is_selected] * (matches.gt_rows[rows, None] != gt_rows)
    label_overlap = label_iou.max(axis=1, initial=0)

    class_ids = detections.class_ids[rows]
    has_label = is_true_positive[rows]

    def sum_others(weights: Floats | Bools) -> Floats:
        """Return 1 plus the total weight of the other detections of each detection's class."""
        totals: Floats = np.bincount(class_ids, weights)[class_ids] - weights + 1
        return totals

    labeled_weight = sum_others(quantiles[rows] * has_label)
    unlabeled_weight = sum_others(quantiles[rows] * ~has_label)
    features = np.column_stack(
        [
            *np.log(
                [labeled_weight, unlabeled_weight, sum_others(has_label), sum_others(~has_label)]
            ),
            label_overlap,
            label_overlap**2,
            higher_overlap[is_selected],
            np.maximum(higher_overlap, lower_overlap)[is_selected],
        ]
    )
    completeness = labeled_weight / (labeled_weight + unlabeled_weight - 1)
    return rows, completeness, features.astype(np.float32)


def _standardize_by_class(values: Floats, class_ids: Ints, has_label: Bools) -> Floats:
    """Return `values` in standard deviations from the mean of their class's labeled detections."""
    counts = np.bincount(class_ids, has_label).clip(min=1)
    deviations = values - (np.bincount(class_ids, values * has_label) / counts)[class_ids]
    scales = np.sqrt(np.bincount(class_ids, deviations**2 * has_label) / counts)
    standard_scores: Floats = deviations / scales.clip(min=_MIN_LOG_SIZE_DEVIATION)[class_ids]
    return standard_scores.clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)


def _fit_logits(features: Floats, targets: Bools, prior_logits: Floats) -> Floats:
    """Return the logits (N,) of a ridge logistic regression whose offsets are `prior_logits`."""
    # Features keep their units. Scaled to unit variance, one that barely varies would be overfit.
    intercepts = np.ones(len(features), np.float32)
    features = np.column_stack([features - features.mean(axis=0), intercepts])
    weights = np.zeros(features.shape[1], np.float32)
    penalty = _L2_PENALTY * np.eye(len(weights))
    # Böhning's bound on the Hessian: unlike Newton's steps, these cannot diverge.
    inverse_hessian = np.linalg.inv(features.T @ features / 4 + penalty)
    for _ in range(_STEP_COUNT):
        residuals = targets - apply_sigmoid(prior_logits + features @ weights)
        weights += inverse_hessian @ (residuals.astype(np.float32) @ features - penalty @ weights)
    logits: Floats = prior_logits + features @ weights
    return logits
