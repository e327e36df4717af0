"""Box matching by pycocotools, independent of the code under test."""

import numpy as np
from pycocotools import mask


def compute_coco_iou(boxes1, boxes2):
    """Return the pairwise IoU of two lists of xyxy boxes."""
    a, b = (np.array(boxes, float).reshape(-1, 4) for boxes in (boxes1, boxes2))
    a, b = (np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) for boxes in (a, b))
    return np.reshape(mask.iou(a, b, [0] * len(b)), (len(a), len(b)))


def is_detected(ground_truth, result, min_iou=0.5):
    """Return whether a `/detect` result has a match for a dict with `box` and `label`."""
    boxes = [item["box"] for item in result["detections"] if item["label"] == ground_truth["label"]]
    return bool((compute_coco_iou([ground_truth["box"]], boxes) >= min_iou).any())
