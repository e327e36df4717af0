// The detections: boxes on the image, and a list whose rows highlight a box and its anchor.

import { $, createElement, setVariables } from "./dom.js";
import { formatAnchor, formatDecimal } from "./format.js";
import { setLabels } from "./labels.js";
import { createMark } from "./viewer.js";

/** Hues step by the golden angle. At this lightness, dark text has a contrast of over 4.5:1. */
const getClassColor = (classId) => `hsl(${(0.45 + classId * 0.381966) % 1}turn 95% 72%)`;

export function showDetections({ detections, truncated }) {
  highlightDetection(null);
  $("detection-marks").replaceChildren(...detections.map(createBox).reverse());
  setLabels("detections", detections.map(toLabel));
  $("detections").replaceChildren(...detections.map(createRow));
  $("count").textContent = `${detections.length}${truncated ? "+" : ""}`;
  $("detections-hint").hidden = detections.length > 0 && !truncated;
  $("detections-hint").textContent = truncated
    ? "A limit truncated this list. Raise the confidence."
    : "Nothing at this confidence. Lower it, or draw a box around what was missed.";
}

function toLabel({ box, label, score, class_id: classId }) {
  return { box, text: `${label} ${formatDecimal(score)}`, color: getClassColor(classId) };
}

function createBox({ box, class_id: classId }) {
  return setVariables(createMark("detection", box), { color: getClassColor(classId) });
}

function createRow(detection, index) {
  const { label, score, class_id: classId, origin } = detection;
  const row = createElement(
    "li",
    {
      tabIndex: index ? -1 : 0,
      onfocus: () => highlightDetection(detection),
      onblur: () => highlightDetection(null),
      onmouseenter: () => highlightDetection(detection),
      onmouseleave: () => highlightDetection(null),
    },
    createElement("b", { title: label }, label),
    createElement("small", {}, formatAnchor(origin)),
    createElement("span", { className: "score" }, formatDecimal(score)),
  );
  return setVariables(row, { color: getClassColor(classId), value: score });
}

function highlightDetection(detection) {
  const marks = detection
    ? [
        createMark("tile", detection.origin.region),
        createMark("responsible", detection.origin.anchor_box),
        createBox(detection),
      ]
    : [];
  $("origin-marks").replaceChildren(...marks);
  $("frame").classList.toggle("has-highlight", detection !== null);
  setLabels("highlight", detection ? [toLabel(detection)] : []);
}

// A roving tabindex makes the list one tab stop.
$("detections").onkeydown = (event) => {
  const row = event.target;
  const rowsByKey = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling };
  const nextRow = rowsByKey[event.key];
  if (!nextRow) return;
  event.preventDefault();
  row.tabIndex = -1;
  nextRow.tabIndex = 0;
  nextRow.focus();
};
