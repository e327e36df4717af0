// The query parameters of /detect, and their controls.
//
// The query holds only what the user has changed, so the model's stored thresholds and tile size
// apply until then. The controls are rendered from the query, and never read back.

import { $, setVariables } from "./dom.js";
import { formatDecimal, formatParameters } from "./format.js";

const DEFAULTS = { confidence: 0.25, iou: 0.45 };
// Each change uploads the image again.
const DEBOUNCE_MS = 80;

let query = {};
let modelDefaults = {};
let debounceTimer;
let notifyChange;

/** Returns the current query. A change replaces the object, and never mutates it. */
export const getQuery = () => query;

export function onQueryChange(callback) {
  notifyChange = callback;
}

export function updateQuery(parameters) {
  setQuery({ ...query, ...parameters });
}

/** Restores the defaults of `model`, which is by default the current one. */
export function resetQuery(model = query.model) {
  setQuery(model ? { model } : {});
}

/** Takes the stored thresholds and tile size from the response of GET /model. */
export function setModelDefaults({ thresholds, tile }) {
  modelDefaults = { thresholds, tile };
  renderControls();
}

function setQuery(newQuery) {
  query = newQuery;
  renderControls();
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(notifyChange, DEBOUNCE_MS);
}

function renderSlider(name, isByClass) {
  const value = typeof query[name] === "number" ? query[name] : DEFAULTS[name];
  const text = isByClass ? "by class" : formatDecimal(value);
  $(name).value = value;
  $(name).ariaValueText = text;
  $(name).classList.toggle("indeterminate", isByClass);
  $(`${name}-value`).textContent = text;
  setVariables($(name), { value });
}

function renderControls() {
  const { model, ...changes } = query;
  const confidence = query.confidence ?? modelDefaults.thresholds ?? DEFAULTS.confidence;
  renderSlider("confidence", typeof confidence !== "number");
  renderSlider("iou", false);
  $("tile").checked = (query.tile ?? modelDefaults.tile ?? "off") !== "off";
  $("changes").textContent = formatParameters(changes) || "The model's defaults";
  $("reset").disabled = Object.keys(changes).length === 0;
}

for (const name of Object.keys(DEFAULTS)) {
  $(name).oninput = () => updateQuery({ [name]: $(name).valueAsNumber });
}
$("tile").onchange = () => updateQuery({ tile: $("tile").checked ? "auto" : "off" });
$("reset").onclick = () => resetQuery();
// After back navigation, a browser may restore the controls' old values without an event.
addEventListener("pageshow", renderControls);
renderControls();
