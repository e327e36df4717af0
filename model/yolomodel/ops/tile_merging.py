"""Merging the boxes that overlapping tiles predict for the same object.

A box edge on the border of its tile is *cut*: the object may continue beyond it. Two boxes are
compared only where both tiles can see the object, so a fragment matches the whole object, whereas
a small object in front of a large one does not. Boxes of one tile are never merged, because the
model has already told them apart.
"""

from collections.abc import Iterator

import numpy as np

from yolomodel.arrays import Bools, Floats, Ints
from yolomodel.ops.boxes import compute_box_area, compute_intersection, get_box_sizes

# An edge is cut if it is within this fraction of the tile's size from the tile's border.
_CUT_MARGIN = 0.03
_MIN_MATCH_IOU = 0.4
# A box that remains cut is a fragment if this fraction of it lies in another tile's larger box...
_MIN_FRAGMENT_COVERAGE = 0.8
# ...whose score is at least this multiple of its own.
_MIN_COVERING_SCORE_RATIO = 0.5
# These two bound the time and memory for thousands of boxes.
_BLOCK_ROW_COUNT = 64
_MAX_MATCHES_PER_BOX = 16
_MIN_WEIGHT = 1e-12
_OUTWARD_SIGNS = np.array([-1, -1, 1, 1])


def merge_tile_boxes(
    boxes: Floats, scores: Floats, class_ids: Ints, tile_indices: Ints, tile_regions: Floats
) -> tuple[Ints, Floats]:
    """Merge the boxes of each object into one.

    Args:
        boxes: (N, 4) with positive areas, within their tiles, sorted by descending score.
        scores: (N,)
        class_ids: (N,). Boxes of different classes are never merged.
        tile_indices: (N,) indices into `tile_regions`.
        tile_regions: (T, 4). The first contains all others, and its border cuts nothing.

    Returns:
        The index (K,) of each object's highest-scored box, ascending, and its merged box (K, 4).
    """
    regions = tile_regions[tile_indices]
    margins = _CUT_MARGIN * np.tile(get_box_sizes(regions), 2)
    is_cut = (np.abs(boxes - regions) < margins) & (regions != tile_regions[0])
    views = np.where(is_cut, regions, tile_regions[0])

    pairs = _match_boxes(boxes, scores, class_ids, tile_indices, views)
    indices, cluster_ids = np.unique(_cluster_boxes(pairs, tile_indices), return_inverse=True)
    merged_boxes, remains_cut = _fuse_edges(boxes, scores, is_cut, cluster_ids, len(indices))
    is_invalid = (get_box_sizes(merged_boxes) <= 0).any(axis=1)
    merged_boxes[is_invalid] = boxes[indices[is_invalid]]
    is_fragment = _find_fragments(
        merged_boxes, scores[indices], class_ids[indices], tile_indices[indices], remains_cut
    )
    return indices[~is_fragment], merged_boxes[~is_fragment]


def _match_boxes(
    boxes: Floats, scores: Floats, class_ids: Ints, tile_indices: Ints, views: Floats
) -> Ints:
    """Return the matching pairs (P, 2), best first. `views` (N, 4) end at each box's cut edges."""
    pairs = [np.empty((0, 2), np.intp)]
    priorities = [np.empty(0)]
    all_indices = np.arange(len(boxes))
    for rows, columns, intersection in _intersect_boxes(
        boxes, class_ids, tile_indices, all_indices
    ):
        row_areas = compute_intersection(boxes[rows], views[columns])
        column_areas = compute_intersection(views[rows], boxes[columns])
        iou = intersection / (row_areas + column_areas - intersection).clip(min=_MIN_WEIGHT)
        i, j = (iou > _MIN_MATCH_IOU).nonzero()
        # Within a row, the columns are sorted by descending score.
        is_kept = np.arange(len(i)) - np.searchsorted(i, i) < _MAX_MATCHES_PER_BOX
        pair = np.column_stack([rows[i], columns[j]])[is_kept]
        pairs.append(pair)
        priorities.append(iou[i, j][is_kept] * scores[pair].prod(axis=1))
    return np.concatenate(pairs)[(-np.concatenate(priorities)).argsort(kind="stable")]


def _cluster_boxes(pairs: Ints, tile_indices: Ints) -> Ints:
    """Join pairs in order, to at most one box per tile. Return each box's cluster's first index."""
    parents = list(range(len(tile_indices)))
    tile_masks = [1 << tile_index for tile_index in tile_indices.tolist()]

    def find_root(index: int) -> int:
        while parents[index] != index:
            index = parents[index]
        return index

    for pair in pairs.tolist():
        first, second = sorted(map(find_root, pair))
        if not tile_masks[first] & tile_masks[second]:
            parents[second] = first
            tile_masks[first] |= tile_masks[second]
    return np.array([find_root(index) for index in range(len(parents))], np.intp)


def _fuse_edges(
    boxes: Floats, scores: Floats, is_cut: Bools, cluster_ids: Ints, cluster_count: int
) -> tuple[Floats, Bools]:
    """Return each cluster's box, and whether any of its edges is cut in all of its members.

    An edge is the score-weighted mean of the uncut edges, or else the outermost cut edge.
    """
    weights = scores.clip(min=_MIN_WEIGHT)[:, None] * ~is_cut
    weight_sums = np.zeros((cluster_count, 4))
    edge_sums = np.zeros((cluster_count, 4))
    outermost = np.full((cluster_count, 4), -np.inf)
    np.add.at(weight_sums, cluster_ids, weights)
    np.add.at(edge_sums, cluster_ids, weights * boxes)
    np.maximum.at(outermost, cluster_ids, boxes * _OUTWARD_SIGNS)
    is_known = weight_sums > 0
    fused = np.divide(edge_sums, weight_sums, out=outermost * _OUTWARD_SIGNS, where=is_known)
    return fused, np.asarray(~is_known.all(axis=1))


def _find_fragments(
    boxes: Floats, scores: Floats, class_ids: Ints, tile_indices: Ints, is_cut: Bools
) -> Bools:
    """Return which cut boxes are parts of a larger object, such as one arm of a person."""
    is_fragment = np.zeros(len(boxes), bool)
    areas = compute_box_area(boxes)
    cut_indices = is_cut.nonzero()[0]
    for rows, columns, intersection in _intersect_boxes(
        boxes, class_ids, tile_indices, cut_indices
    ):
        is_fragment[rows] = (
            (intersection > _MIN_FRAGMENT_COVERAGE * areas[rows, None])
            & (areas[columns] > areas[rows, None])
            & (scores[columns] >= _MIN_COVERING_SCORE_RATIO * scores[rows, None])
        ).any(axis=1)
    return is_fragment


def _intersect_boxes(
    boxes: Floats, class_ids: Ints, tile_indices: Ints, row_indices: Ints
) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Yield blocks of the intersection matrix: row indices, column indices and areas.

    An area is 0 for boxes of different classes or of the same tile. Columns that cannot intersect
    any row of the block are omitted.
    """
    row_indices = row_indices[tile_indices[row_indices].argsort(kind="stable")]
    for start in range(0, len(row_indices), _BLOCK_ROW_COUNT):
        rows = row_indices[start : start + _BLOCK_ROW_COUNT]
        bounds = (boxes[rows] * _OUTWARD_SIGNS).max(axis=0, keepdims=True) * _OUTWARD_SIGNS
        columns = compute_intersection(bounds, boxes)[0].nonzero()[0]
        is_comparable = class_ids[rows, None] == class_ids[columns]
        is_comparable &= tile_indices[rows, None] != tile_indices[columns]
        yield rows, columns, compute_intersection(boxes[rows], boxes[columns]) * is_comparable
