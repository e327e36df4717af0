// The API key. It is held in memory only: never in storage, a URL or the document.

import { $ } from "./dom.js";

let apiKey = null;
let pendingPrompt = null;

/** Whether the server has rejected a request for lack of a valid key. */
export let isKeyRequired = false;

export const getApiKey = () => apiKey;

export function getAuthHeaders() {
  if (apiKey === null) return {};
  // A header value is a byte string, and the server compares UTF-8.
  return { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(apiKey))}` };
}

/** Resolves to whether there is a new key to try. Concurrent requests share one dialog. */
export async function promptForKey(rejectedKey) {
  isKeyRequired = true;
  if (apiKey !== null && apiKey !== rejectedKey) return true;
  pendingPrompt ??= new Promise((resolve) => {
    const dialog = $("key-dialog");
    $("key-reason").textContent =
      apiKey === null ? "This server requires a key." : "The server rejected that key. Try again.";
    dialog.returnValue = "";
    dialog.onclose = () => {
      const isSubmitted = dialog.returnValue === "unlock";
      apiKey = isSubmitted ? $("key").value.trim() : null;
      $("key").value = "";
      pendingPrompt = null;
      resolve(isSubmitted);
    };
    dialog.showModal();
  });
  return pendingPrompt;
}
