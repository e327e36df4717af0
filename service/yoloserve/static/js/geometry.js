// Points are [x, y], sizes are [width, height], and boxes are [x1, y1, x2, y2].

export const AXES = [0, 1];

export const clamp = (value, min, max) => Math.max(min, Math.min(value, max));

export const getBoxSize = (box) => AXES.map((axis) => box[axis + 2] - box[axis]);

export const intersects = (a, b) =>
  AXES.every((axis) => a[axis] < b[axis + 2] && b[axis] < a[axis + 2]);
