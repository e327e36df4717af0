// The geometry of one scale's cells, in image pixels.

import { AXES } from "./geometry.js";

export class Grid {
  /** `layout` is the response of GET /anchors for an image of `imageSize`. */
  constructor(imageSize, layout, scaleIndex) {
    const { content: resizedSize, offset } = layout.canvas;
    const coarserScales = layout.scales.slice(0, scaleIndex);
    this.imageSize = imageSize;
    this.scale = layout.scales[scaleIndex];
    /** The index of this scale's first anchor size, among those of all scales. */
    this.firstSizeIndex = coarserScales.flatMap(({ anchors }) => anchors).length;
    const factors = AXES.map((axis) => imageSize[axis] / resizedSize[axis]);
    this.cellSize = AXES.map((axis) => this.scale.stride * factors[axis]);
    this.origin = AXES.map((axis) => -offset[axis] * factors[axis]);
  }

  /** Returns the pixel that contains a point. The far edges belong to the last pixels. */
  getPixel(point) {
    return AXES.map((axis) => Math.min(Math.floor(point[axis]), this.imageSize[axis] - 1));
  }

  /** Returns the column and row that contain the center of a point's pixel, as the server does. */
  getCell(point) {
    return this.getPixel(point).map((value, axis) =>
      Math.floor((value + 0.5 - this.origin[axis]) / this.cellSize[axis]),
    );
  }

  /** Returns the center of the cell that is `offset` columns and rows from a point's cell. */
  getNeighborCenter(point, offset) {
    const cell = this.getCell(point);
    return AXES.map((axis) => this.#getEdge(axis, cell[axis] + offset[axis] + 0.5));
  }

  getCellBox(cell) {
    return [0, 1].flatMap((offset) => AXES.map((axis) => this.#getEdge(axis, cell[axis] + offset)));
  }

  /** Returns the lines between the cells as SVG path data. */
  toPath() {
    const [width, height] = this.imageSize;
    const [xs, ys] = AXES.map((axis) =>
      Array.from({ length: this.scale.grid[axis] }, (_, index) => this.#getEdge(axis, index)),
    );
    return [...xs.map((x) => `M${x} 0V${height}`), ...ys.map((y) => `M0 ${y}H${width}`)].join("");
  }

  #getEdge(axis, index) {
    return this.origin[axis] + index * this.cellSize[axis];
  }
}
