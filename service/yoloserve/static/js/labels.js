// The labels of boxes, positioned so that they are in view and none covers another.

import { $, createElement, setVariables } from "./dom.js";
import { clamp, intersects } from "./geometry.js";
import { getScale, getVisibleBox } from "./zoom.js";

// A label inside a box that is shorter than this many labels would hide the object.
const MIN_ROWS_FOR_INSIDE = 3;

// In order of priority. A highlight hides the other groups.
const groups = { highlight: [], drawn: [], detections: [] };

/** Replaces a group's labels. Each item has `box`, `text` and `color`. */
export function setLabels(groupName, items) {
  groups[groupName] = items.map(({ box, text, color }) => {
    const element = setVariables(createElement("span", { className: "label" }, text), { color });
    return { box, element };
  });
  $("labels").replaceChildren(...getActiveLabels().map(({ element }) => element));
  layOutLabels();
}

const getActiveLabels = () =>
  groups.highlight.length ? groups.highlight : [...groups.drawn, ...groups.detections];

/** Yields top left corners in order of preference: above the box, inside, below, stacked. */
function* proposePositions([left, top, right, bottom], [width, height]) {
  const isTall = bottom - top >= MIN_ROWS_FOR_INSIDE * height;
  const insideRows = isTall ? [top, top + height, bottom - height] : [];
  for (const y of [top - height, ...insideRows, bottom, top - 2 * height, bottom + height]) {
    yield [left, y];
    yield [right - width, y];
  }
}

/** Places each label at its first free position. Without one, it is hidden until zoomed in. */
function layOutLabels() {
  const labels = getActiveLabels();
  if (!labels.length) return;
  const scale = getScale();
  const view = getVisibleBox().map((value) => value * scale);
  const sizes = labels.map(({ element }) => [element.offsetWidth + 1, element.offsetHeight]);
  const toScreen = (box) => box.map((value) => Math.round(value * scale));
  // No label may cover a small drawn box, which is the object that the user is inspecting.
  const occupied = groups.drawn
    .map(({ box }) => toScreen(box))
    .filter(([, top, , bottom]) => bottom - top < MIN_ROWS_FOR_INSIDE * sizes[0][1]);
  const isFree = (candidate) => !occupied.some((other) => intersects(candidate, other));
  labels.forEach(({ box, element }, index) => {
    const [width, height] = sizes[index];
    const screenBox = toScreen(box);
    const fitToView = ([x, y]) => {
      const left = clamp(x, Math.ceil(view[0]), Math.floor(view[2]) - width);
      const top = clamp(y, Math.ceil(view[1]), Math.floor(view[3]) - height);
      return [left, top, left + width, top + height];
    };
    const position =
      intersects(screenBox, view) &&
      [...proposePositions(screenBox, sizes[index])].map(fitToView).find(isFree);
    element.style.visibility = position ? "" : "hidden";
    if (!position) return;
    occupied.push(position);
    element.style.translate = `${position[0]}px ${position[1]}px`;
  });
}

$("viewport").addEventListener("viewchange", layOutLabels);
