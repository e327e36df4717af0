// The error banner.

import { $ } from "./dom.js";

/** Shows an error's message, with a button that calls `retry`. */
export function showError(error, retry) {
  $("notice").hidden = false;
  $("notice-text").textContent = error.message;
  $("retry").onclick = () => {
    clearError();
    retry();
  };
}

export function clearError() {
  $("notice").hidden = true;
}

$("dismiss").onclick = clearError;
