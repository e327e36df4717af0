"""Seeded k-means on box sizes, with 1 - shape IoU as the distance."""

import numpy as np

from yolomodel.arrays import Floats
from yolomodel.ops.boxes import compute_shape_iou

# A larger sample moves the centers by only a pixel or two.
_MAX_SAMPLE_SIZE = 10_000
_RESTART_COUNT = 4
_MAX_ITERATIONS = 50


def cluster_box_sizes(box_sizes: Floats, cluster_count: int, seed: int = 0) -> Floats:
    """Return the cluster centers (cluster_count, 2) of box sizes (N, 2), by ascending area."""
    rng = np.random.default_rng(seed)
    if len(box_sizes) > _MAX_SAMPLE_SIZE:
        box_sizes = box_sizes[rng.choice(len(box_sizes), _MAX_SAMPLE_SIZE, replace=False)]
    results = [
        _refine_centers(box_sizes, _initialize_centers(box_sizes, cluster_count, rng))
        for _ in range(_RESTART_COUNT)
    ]
    centers = max(
        results, key=lambda centers: float(compute_shape_iou(box_sizes, centers).max(axis=1).mean())
    )
    sorted_centers: Floats = centers[centers.prod(axis=1).argsort()]
    return sorted_centers


def _initialize_centers(box_sizes: Floats, cluster_count: int, rng: np.random.Generator) -> Floats:
    """k-means++: sample each center in proportion to its squared distance from the others."""
    centers = []
    distances = np.ones(len(box_sizes))
    for _ in range(cluster_count):
        weights = distances**2 + 1e-12
        centers.append(box_sizes[rng.choice(len(box_sizes), p=weights / weights.sum())])
        distances = np.minimum(distances, 1 - compute_shape_iou(box_sizes, centers[-1][None])[:, 0])
    return np.array(centers, float)


def _refine_centers(box_sizes: Floats, centers: Floats) -> Floats:
    for _ in range(_MAX_ITERATIONS):
        cluster_indices = compute_shape_iou(box_sizes, centers).argmax(axis=1)
        medians = centers.copy()
        for cluster_index in np.unique(cluster_indices):
            medians[cluster_index] = np.median(box_sizes[cluster_indices == cluster_index], axis=0)
        if np.array_equal(medians, centers):
            break
        centers = medians
    return centers
