import numpy as np
import pytest

from yolomodel.diagnostics.fit import compare_anchors, measure_fit
from yolomodel.ops.anchors import Scale


def test_compare_anchors_recovers_clusters_and_assigns_largest_to_coarsest(metadata):
    centers = np.array([[side, side * 1.5] for side in 9 * 1.5 ** np.arange(9)])
    sizes = centers.repeat(200, axis=0) * np.random.default_rng(0).normal(1, 0.02, (1800, 2))
    comparison = compare_anchors(sizes, metadata.scales)
    assert comparison.anchors == pytest.approx(centers[[6, 7, 8, 3, 4, 5, 0, 1, 2]], rel=0.02)
    assert comparison.before.mean_best_iou < 0.9 < comparison.after.mean_best_iou
    assert comparison == compare_anchors(sizes, metadata.scales)


def test_measure_fit_matches_manual_calculation():
    scales = [Scale(stride=8, anchors=((10, 10), (100, 100)))]
    fit = measure_fit(np.array([[10, 10], [50, 80], [2, 10], [100, 60]], float), scales)
    assert fit.mean_best_iou == pytest.approx((1 + 0.4 + 0.2 + 0.6) / 4)
    assert fit.recall == {"0.3": 0.75, "0.5": 0.5, "0.7": 0.25}
    assert fit.best_possible_recall == 0.75
    assert [usage.boxes for usage in fit.anchors] == [2, 2]
