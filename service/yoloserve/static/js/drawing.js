// Moving the cursor and drawing a box, by mouse, touch or keyboard.

import { getSelectedGrid, showCellAt } from "./cells.js";
import { $ } from "./dom.js";
import { clamp, getBoxSize } from "./geometry.js";
import { createMark } from "./viewer.js";
import * as view from "./zoom.js";

const ARROW_KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// Keyboard steps are fractions of the image's side, divided by the zoom.
const STEP_FRACTION = 1 / 20;
const FINE_STEP_FRACTION = 1 / 200;
const MIN_SIDE_SCREEN_PIXELS = 4;
const SMALL_BOX_ZOOM_FACTOR = 4;

const viewport = $("viewport");
let imageSize;
let cursor;
let firstCorner = null;
let notifyBoxDrawn;

export function resetCursor(size) {
  imageSize = size;
  cursor = size.map((side) => side / 2);
  cancelDrawing();
}

/** Calls `callback(box)` for each box that is drawn, in whole image pixels. */
export function onBoxDrawn(callback) {
  notifyBoxDrawn = callback;
}

const isDrawingMode = () => viewport.classList.contains("drawing");

/** In drawing mode, one finger draws. Otherwise, it scrolls or pans. */
function setDrawingMode(isOn) {
  $("draw").setAttribute("aria-pressed", isOn);
  viewport.classList.toggle("drawing", isOn);
  $("zoom-hint").hidden = true;
}

function getDraftBox() {
  return [Math.min, Math.max].flatMap((select) =>
    cursor.map((value, axis) => Math.round(select(value, firstCorner[axis]))),
  );
}

function renderCursor() {
  const drafts = firstCorner ? [createMark("drawn draft", getDraftBox())] : [];
  $("cursor-marks").replaceChildren(...drafts, createMark("crosshair", [...cursor, ...cursor]));
}

function moveCursor(point) {
  cursor = point.map((value, axis) => clamp(value, 0, imageSize[axis]));
  if (!firstCorner) showCellAt(cursor);
  renderCursor();
}

/** Moves to the adjacent cell if there is a grid and no draft, else by a fixed step. */
function stepCursor(direction, isFine) {
  const grid = getSelectedGrid();
  const fraction = (isFine ? FINE_STEP_FRACTION : STEP_FRACTION) / view.getZoom();
  moveCursor(
    grid && !firstCorner && !isFine
      ? grid.getNeighborCenter(cursor, direction)
      : cursor.map((value, axis) => value + direction[axis] * fraction * imageSize[axis]),
  );
  view.revealPoint(cursor);
}

function discardDraft() {
  firstCorner = null;
  renderCursor();
}

function cancelDrawing() {
  setDrawingMode(false);
  discardDraft();
}

/** Submits the draft. One with a side under `minSide` image pixels is a click, or needs a zoom. */
function finishBox(minSide) {
  const box = getDraftBox();
  const size = getBoxSize(box);
  discardDraft();
  if (Math.min(...size) >= Math.max(1, minSide)) {
    setDrawingMode(false);
    notifyBoxDrawn(box);
  } else if (isDrawingMode() || Math.max(...size) >= Math.max(1, minSide)) {
    view.zoomBy(SMALL_BOX_ZOOM_FACTOR, cursor);
    $("zoom-hint").hidden = false;
  }
}

viewport.onpointermove = (event) => {
  if (event.isPrimary) moveCursor(view.toImagePoint(event));
};

viewport.onpointerdown = (event) => {
  viewport.onpointermove(event);
  if (view.isViewGesture(event)) return discardDraft();
  if (event.button !== 0) return;
  firstCorner = cursor;
  viewport.setPointerCapture(event.pointerId);
};

viewport.onpointerup = (event) => {
  if (firstCorner && event.isPrimary) finishBox(MIN_SIDE_SCREEN_PIXELS / view.getScale());
};

viewport.onpointercancel = cancelDrawing;

function setCorner() {
  if (firstCorner) return finishBox(1);
  firstCorner = cursor;
  renderCursor();
}

const KEY_ACTIONS = {
  Enter: setCorner,
  " ": setCorner,
  Escape: cancelDrawing,
  "+": () => view.zoomIn(cursor),
  "=": () => view.zoomIn(cursor),
  "-": () => view.zoomOut(cursor),
  0: () => view.resetView(),
};

viewport.onkeydown = (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key in ARROW_KEYS) stepCursor(ARROW_KEYS[event.key], event.shiftKey);
  else if (event.key in KEY_ACTIONS) KEY_ACTIONS[event.key]();
  else return;
  event.preventDefault();
};

viewport.onfocus = () => {
  if (viewport.matches(":focus-visible")) moveCursor(cursor);
};

$("draw").onclick = () => {
  if (isDrawingMode()) return cancelDrawing();
  setDrawingMode(true);
  viewport.focus({ preventScroll: true });
  viewport.scrollIntoView({ block: "nearest" });
};
