// The scale selector, the selected scale's grid, and the anchors of the cell under the cursor.

import { fetchAnchorsAt } from "./api.js";
import { $, createElement } from "./dom.js";
import { formatSize } from "./format.js";
import { Grid } from "./grid.js";
import { getQuery } from "./query.js";
import { RequestSequence } from "./requests.js";
import { createMark } from "./viewer.js";

const anchorRequests = new RequestSequence();
let selectedGrid = null;
let shownCellKey = null;
let shownLayoutKey = null;

/** Returns the selected grid, or null. */
export const getSelectedGrid = () => selectedGrid;

/** Fills the scale selector. The selected scale persists across images and models. */
export function showScaleOptions(imageSize, layout) {
  const layoutKey = JSON.stringify([imageSize, layout.canvas, layout.scales]);
  if (layoutKey === shownLayoutKey) return;
  shownLayoutKey = layoutKey;
  const grids = [null, ...layout.scales.map((_, index) => new Grid(imageSize, layout, index))];
  const selected = grids.find((grid) => grid?.scale.name === selectedGrid?.scale.name) ?? null;
  $("grid").setAttribute("viewBox", `0 0 ${imageSize.join(" ")}`);
  $("scales").replaceChildren(...grids.map((grid) => createOption(grid, grid === selected)));
  selectGrid(selected);
}

function createOption(grid, checked) {
  const onchange = () => selectGrid(grid);
  return createElement(
    "label",
    { title: grid ? `Stride ${grid.scale.stride}` : "" },
    createElement("input", { type: "radio", name: "scale", checked, onchange }),
    grid?.scale.name ?? "No grid",
    grid && createElement("small", {}, formatSize(grid.scale.grid)),
  );
}

function selectGrid(grid) {
  selectedGrid = grid;
  shownCellKey = null;
  anchorRequests.abort();
  $("lines").setAttribute("d", grid?.toPath() ?? "");
  $("frame").classList.toggle("has-grid", grid !== null);
  $("cell-marks").replaceChildren();
  $("readout").textContent = grid
    ? "Point at a cell to see its anchors."
    : "Choose a grid to see its anchors.";
}

/** Shows the anchors of the cell that contains a point. */
export function showCellAt(point) {
  const grid = selectedGrid;
  if (!grid) return;
  const cell = grid.getCell(point);
  if (String(cell) === shownCellKey) return;
  shownCellKey = String(cell);
  anchorRequests.run(
    (signal) => fetchAnchorsAt(grid.imageSize, grid.getPixel(point), getQuery(), signal),
    (boxes) => showAnchors(grid, cell, boxes.slice(grid.firstSizeIndex)),
  );
}

function showAnchors(grid, cell, boxes) {
  const { name, stride, anchors } = grid.scale;
  const getClassName = (index) => `anchor anchor-${index % 3}`;
  $("cell-marks").replaceChildren(
    createMark("cell", grid.getCellBox(cell)),
    ...anchors.map((_, index) => createMark(getClassName(index), boxes[index])),
  );
  $("readout").replaceChildren(
    createElement("b", {}, `${name} · stride ${stride} · cell ${cell.join(", ")}`),
    ...anchors.map((size, index) =>
      createElement("span", { className: `legend ${getClassName(index)}` }, formatSize(size)),
    ),
  );
}
