// The header: the model picker, and the description of the model in use.

import { $ } from "./dom.js";
import { getQuery, resetQuery } from "./query.js";

/** Fills the picker from the `models` of GET /models. It is hidden if there is only one. */
export function showModelOptions(models) {
  const selected = getQuery().model ?? models.find((model) => model.default).name;
  const options = models.map(({ name }) => new Option(name, name, false, name === selected));
  $("model-picker").replaceChildren(...options);
  $("model-picker").hidden = models.length < 2;
}

export function showModelSummary({ name, device, precision, runtime }) {
  $("model").textContent = name;
  // The name stored in the file is shown only if it differs from the name in the picker.
  $("model").hidden = !$("model-picker").hidden && $("model-picker").value === name;
  $("device").textContent = device;
  $("device").title = runtime;
  $("precision").textContent = precision;
  $("health").hidden = false;
}

// Thresholds, class names and tile sizes do not carry over to another model.
$("model-picker").onchange = () => resetQuery($("model-picker").value);
