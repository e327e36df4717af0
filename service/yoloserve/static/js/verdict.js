// The verdict on a drawn box, with its remedies and evidence.

import { $, createElement, setVariables } from "./dom.js";
import { formatAnchor, formatDecimal, formatParameters, formatSize } from "./format.js";
import { setLabels } from "./labels.js";
import { updateQuery } from "./query.js";
import { createMark } from "./viewer.js";

const TITLES = {
  detected: "Detected",
  excluded: "Excluded from the results",
  suppressed: "Suppressed by NMS",
  wrong_class: "Wrong class",
  low_confidence: "Low confidence",
  badly_placed: "Badly placed",
  too_small: "Too small at this input size",
  no_anchor: "No anchor fits",
};
const COLUMNS = { iou: "IoU", objectness: "Object", class_score: "Class", score: "Score" };

let shownClassesKey = null;

/** Fills the class menu, and keeps its selection if the model still has that class. */
export function showClassOptions(classes) {
  if (JSON.stringify(classes) === shownClassesKey) return;
  shownClassesKey = JSON.stringify(classes);
  const selected = $("label").value;
  const createOption = (name) => new Option(name, name, false, name === selected);
  $("label").replaceChildren(new Option("Any class", ""), ...classes.toSorted().map(createOption));
}

export const getSelectedClass = () => $("label").value || undefined;

/** Shows a box that has no verdict yet or, for null, no box. */
export function showDrawnBox(box) {
  $("verdict-marks").replaceChildren(...(box ? [createMark("drawn", box)] : []));
  setLabels("drawn", box ? [{ box, text: "Your box", color: "#fff" }] : []);
  for (const id of ["verdict", "false-positives", "evidence"]) $(id).replaceChildren();
  $("clear").hidden = !box;
  $("miss-hint").hidden = Boolean(box);
}

/** Shows the response of POST /anchors/diagnose for one box. `scales` are from GET /anchors. */
export function showVerdict({ boxes: [entry], false_positives: falsePositives }, scales) {
  // Without a class, a match may be the model's nearest class for an object that it does not know.
  const isUnconfirmed = entry.verdict === "detected" && entry.label === null;
  const title = isUnconfirmed ? "Detected, but check the class" : TITLES[entry.verdict];
  const isFirst = !$("verdict").hasChildNodes();
  // A near remedy leaves the box unmatched, so it is the primary action only if it is the only one.
  const remedies = [entry.near_remedy, entry.remedy].filter(Boolean);
  $("verdict").dataset.verdict = isUnconfirmed ? "unconfirmed" : entry.verdict;
  $("verdict").replaceChildren(
    createElement("h3", {}, title),
    createElement("p", {}, entry.reason),
    ...remedies.map((remedy) => createRemedyButton(remedy, remedy === remedies.at(-1))),
  );
  $("false-positives").replaceChildren(
    ...falsePositives.filter(({ verdict }) => verdict === "duplicate").map(createDuplicateRow),
  );
  $("evidence").replaceChildren(createPredictionTable(entry), ...createAnchorFit(entry, scales));
  $("verdict-marks").replaceChildren(
    createMark("responsible", entry.anchor_box),
    ...(entry.evidence ? [createMark("evidence-box", entry.evidence.box)] : []),
    createMark("drawn", entry.box),
  );
  if (isFirst) $("verdict").scrollIntoView({ block: "nearest" }); // On a phone it is off-screen.
}

function createRemedyButton(remedy, isPrimary) {
  const onclick = () => {
    $("verdict").focus({ preventScroll: true }); // The new verdict replaces this button.
    updateQuery(remedy);
  };
  const className = isPrimary ? "remedy primary" : "remedy";
  return createElement("button", { className, onclick }, `Apply ${formatParameters(remedy)}`);
}

function createDuplicateRow({ label, score, reason, remedy }) {
  return createElement(
    "li",
    {},
    createElement("b", {}, `Duplicate: ${label} ${formatDecimal(score)}`),
    createElement("p", { className: "hint" }, reason),
    remedy && createRemedyButton(remedy, false),
  );
}

function createPredictionTable({ evidence, responsible, best }) {
  const headers = ["Prediction", ...Object.values(COLUMNS)].map((text) =>
    createElement("th", { scope: "col" }, text),
  );
  const createRow = (name, prediction, className = "") =>
    createElement(
      "tr",
      {},
      createElement(
        "th",
        { scope: "row" },
        createElement("span", { className }, name),
        createElement("small", {}, prediction.label),
      ),
      ...Object.keys(COLUMNS).map((key) => createElement("td", {}, formatDecimal(prediction[key]))),
    );
  return createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, ...headers)),
    createElement(
      "tbody",
      {},
      evidence && createRow("Evidence", evidence, "legend evidence-box"),
      createRow("Responsible", responsible),
      createRow("Best overlap", best),
    ),
  );
}

function createAnchorFit(entry, scales) {
  const anchors = scales.flatMap(({ name, anchors }) => anchors.map((size) => ({ name, size })));
  const bars = anchors.map(({ name, size }, index) => {
    const value = entry.shape_ious[index];
    const isTrained = [entry, ...entry.positives].some(
      ({ scale, anchor }) => scale === name && String(anchor) === String(size),
    );
    const bar = createElement(
      "li",
      { className: isTrained ? "selected" : "", title: `An anchor of ${name}` },
      createElement("span", {}, formatSize(size)),
      createElement("b", {}, formatDecimal(value)),
    );
    return setVariables(bar, { value });
  });
  const inputSize = formatSize(entry.input_size);
  const hint =
    `Your box is ${inputSize} input pixels. ` +
    "Its IoU with each anchor, with those that training uses highlighted:";
  return [
    createElement("h3", { className: "legend responsible" }, formatAnchor(entry)),
    createElement("p", { className: "hint" }, hint),
    createElement("ol", { className: "shapes" }, ...bars),
  ];
}
