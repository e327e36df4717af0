from yolomodel.diagnostics.generate import find_anchors_at_pixel
from yolomodel.ops.anchors import get_anchor_grid
from yolomodel.ops.resize import compute_resize_transform


def test_find_anchors_at_pixel_returns_one_cell_per_scale(metadata):
    transform = compute_resize_transform((832, 416), (416, 416), "letterbox")
    assert transform.offset == (0, 104)
    anchor_indices = find_anchors_at_pixel(metadata.scales, transform, (831, 0))
    cells = get_anchor_grid(metadata.scales, (416, 416)).priors[anchor_indices, :2]
    assert cells.tolist() == [[12, 3]] * 3 + [[25, 6]] * 3 + [[51, 13]] * 3
