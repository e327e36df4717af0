// The image, and the marks that overlay it. Boxes are in image pixels.

import { $, createElement, setVariables } from "./dom.js";
import { formatSize } from "./format.js";
import { getBoxSize } from "./geometry.js";
import { resetView } from "./zoom.js";

export function showImage({ file, jpeg, size }) {
  URL.revokeObjectURL($("image").src);
  $("image").src = URL.createObjectURL(jpeg);
  $("filename").textContent = file.name;
  $("filename").title = file.name;
  $("size").textContent = formatSize(size);
  setVariables($("viewer"), { width: size[0], height: size[1] });
  const hadFocus = $("welcome").contains(document.activeElement);
  $("welcome").hidden = true;
  for (const id of ["viewport", "caption", "scales"]) $(id).hidden = false;
  $("draw").disabled = false;
  resetView(size);
  if (hadFocus) $("viewport").focus({ preventScroll: true });
}

/** Returns a box for one of the frame's layers. The style sheet scales it with the image. */
export function createMark(className, [x1, y1, x2, y2]) {
  return setVariables(createElement("div", { className: `mark ${className}` }), { x1, y1, x2, y2 });
}

export function showTiles(tiles) {
  $("tile-marks").replaceChildren(...tiles.map((tile) => createMark("tile", tile)));
  const summary = tiles.length
    ? `${tiles.length} tiles of ${formatSize(getBoxSize(tiles[0]))}`
    : "the image fits in one tile";
  $("tile-value").textContent = $("tile").checked ? summary : "";
}

/** Marks the boxes and the verdict as results of earlier settings, or as current. */
export function setStale(isStale) {
  document.body.classList.toggle("stale", isStale);
  $("stale").hidden = !isStale;
}
