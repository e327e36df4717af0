// Zoom and pan. The frame is resized rather than transformed, so that strokes keep their width.

import { $, setVariables } from "./dom.js";
import { AXES, clamp } from "./geometry.js";

const ZOOM_STEP = 1.5;
const WHEEL_PIXELS_PER_DOUBLING = 300;
const MAX_SCALE = 16; // Screen pixels per image pixel.
const MARGIN_FRACTION = 0.02;
const MIDDLE_BUTTON = 1;

const viewport = $("viewport");
const pointers = new Map(); // The position of each pointer that is down, by id.
let imageSize = null;
let center; // The image point at the center of the viewport.
let zoom = 1; // 1 fits the image to the viewport.

const getViewportSize = () => [viewport.clientWidth, viewport.clientHeight];
const getMargin = () => MARGIN_FRACTION * Math.min(...getViewportSize());
const getFitScale = () =>
  Math.min(...getViewportSize().map((side, axis) => (side - 2 * getMargin()) / imageSize[axis]));
const getMaxZoom = () => Math.max(1, MAX_SCALE / getFitScale());

export const getZoom = () => zoom;

/** Returns the number of screen pixels per image pixel. */
export const getScale = () => getFitScale() * zoom;

/** Returns the part of the image that is in the viewport, in image pixels. */
export function getVisibleBox() {
  const halfSize = getViewportSize().map((side) => side / 2 / getScale());
  return [-1, 1].flatMap((sign) =>
    AXES.map((axis) => clamp(center[axis] + sign * halfSize[axis], 0, imageSize[axis])),
  );
}

export function toImagePoint({ clientX, clientY }) {
  const { left, top } = $("frame").getBoundingClientRect();
  return [(clientX - left) / getScale(), (clientY - top) / getScale()];
}

export function resetView(size = imageSize) {
  imageSize = size;
  zoom = 1;
  center = size.map((side) => side / 2);
  renderView();
}

/** Multiplies the zoom by `factor`, and keeps an image point at its position on the screen. */
export function zoomBy(factor, point = center) {
  const newZoom = clamp(zoom * factor, 1, getMaxZoom());
  center = center.map((value, axis) => point[axis] + ((value - point[axis]) * zoom) / newZoom);
  zoom = newZoom;
  renderView();
}

/** Pans by the shortest distance that brings an image point into view. */
export function revealPoint(point) {
  const extent = getViewportSize().map((side) => (side / 2 - getMargin()) / getScale());
  center = point.map((value, axis) =>
    clamp(center[axis], value - extent[axis], value + extent[axis]),
  );
  renderView();
}

/** Returns whether a pointerdown event starts a pan or a pinch, rather than a box. */
export function isViewGesture(event) {
  if (event.pointerType === "touch") {
    return !event.isPrimary || !viewport.classList.contains("drawing");
  }
  return event.button === MIDDLE_BUTTON || event.shiftKey;
}

function renderView() {
  if (!imageSize) return;
  const scale = getScale();
  const size = getViewportSize();
  center = center.map((value, axis) => {
    const extent = Math.min((size[axis] / 2 - getMargin()) / scale, imageSize[axis] / 2);
    return clamp(value, extent, imageSize[axis] - extent);
  });
  const [x, y] = AXES.map((axis) => size[axis] / 2 - center[axis] * scale);
  setVariables($("frame"), { x, y, scale });
  viewport.classList.toggle("zoomed", zoom > 1);
  $("zoom-fit").textContent = `${Math.round(100 * scale)}%`;
  viewport.dispatchEvent(new Event("viewchange"));
}

function getPinchDistance() {
  const [first, second] = pointers.values();
  return Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY) || 1;
}

viewport.addEventListener("pointerdown", (event) => {
  // The finger that draws is tracked too, because a second finger turns it into a pinch.
  if (!isViewGesture(event) && event.pointerType !== "touch") return;
  pointers.set(event.pointerId, event);
  viewport.setPointerCapture(event.pointerId);
  if (event.button === MIDDLE_BUTTON) event.preventDefault(); // It would start autoscroll.
});

viewport.addEventListener("pointermove", (event) => {
  const previous = pointers.get(event.pointerId);
  if (!previous) return;
  const isPinch = pointers.size === 2;
  const previousDistance = isPinch && getPinchDistance();
  pointers.set(event.pointerId, event);
  if (!isPinch && event.pointerType === "touch" && viewport.classList.contains("drawing")) return;
  const movement = [event.clientX - previous.clientX, event.clientY - previous.clientY];
  center = center.map((value, axis) => value - movement[axis] / pointers.size / getScale());
  renderView();
  if (!isPinch) return;
  const [first, second] = [...pointers.values()].map(toImagePoint);
  const midpoint = AXES.map((axis) => (first[axis] + second[axis]) / 2);
  zoomBy(getPinchDistance() / previousDistance, midpoint);
});

for (const type of ["pointerup", "pointercancel"]) {
  viewport.addEventListener(type, (event) => pointers.delete(event.pointerId));
}

viewport.addEventListener("wheel", (event) => {
  // While the whole image is in view, the wheel scrolls the page first.
  if (zoom === 1 && !event.ctrlKey && (event.deltaY > 0 || scrollY > 0)) return;
  event.preventDefault();
  zoomBy(2 ** (-event.deltaY / WHEEL_PIXELS_PER_DOUBLING), toImagePoint(event));
});

export const zoomIn = (point) => zoomBy(ZOOM_STEP, point);
export const zoomOut = (point) => zoomBy(1 / ZOOM_STEP, point);

$("zoom-in").onclick = () => zoomIn();
$("zoom-out").onclick = () => zoomOut();
$("zoom-fit").onclick = () => resetView();
new ResizeObserver(renderView).observe(viewport);
