"""Pure functions on arrays: box geometry, anchors, box coding, resizing and tiling."""
