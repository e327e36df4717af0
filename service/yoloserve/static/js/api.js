// The HTTP client. URLs are relative, so that the page works under any path prefix.

import { getApiKey, getAuthHeaders, promptForKey } from "./auth.js";

export const SAMPLE_PATH = "static/sample.jpg";

// The server's messages for these statuses are addressed to API clients.
const MESSAGES_BY_STATUS = {
  401: "This server requires an API key. Retry to enter it.",
  415: "That file is not a supported image. Choose a photo, such as a JPEG, PNG or HEIC file.",
};

/** Returns an absolute URL. Parameters whose value is undefined are omitted. */
export function buildUrl(path, query = {}) {
  const url = new URL(path, document.baseURI);
  const entries = Object.entries(query).filter(([, value]) => value !== undefined);
  url.search = new URLSearchParams(entries);
  return url.href;
}

/** Returns a successful response, or throws an error with a message for the user. */
async function sendRequest(path, { query, headers, ...options } = {}) {
  const apiKey = getApiKey();
  const response = await fetch(buildUrl(path, query), {
    method: options.body ? "POST" : "GET",
    headers: { ...headers, ...getAuthHeaders() },
    ...options,
  }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401 && (await promptForKey(apiKey))) {
    return sendRequest(path, { query, headers, ...options });
  }
  const body = await response.json().catch(() => null);
  throw new Error(
    MESSAGES_BY_STATUS[response.status] ??
      body?.error?.message ??
      `The server responded with status ${response.status}.`,
  );
}

const fetchJson = async (path, options) => (await sendRequest(path, options)).json();

function buildForm(file, fields = {}) {
  const form = new FormData();
  form.append("image", file, "image"); // The server would read a .json file as a form field.
  for (const [name, value] of Object.entries(fields)) form.append(name, JSON.stringify(value));
  return form;
}

export const fetchHealth = (signal) => fetchJson("health", { signal });

/** Returns the description of the query's model, and the list of all models. */
export async function fetchModels({ model: name }, signal) {
  const [model, { models }] = await Promise.all([
    fetchJson("model", { query: { model: name }, signal }),
    fetchJson("models", { signal }),
  ]);
  return { model, models };
}

export async function fetchSample(signal) {
  const response = await sendRequest(SAMPLE_PATH, { signal });
  return new File([await response.blob()], "sample.jpg");
}

export async function detectObjects(file, query, signal) {
  const options = { query: { ...query, explain: true }, body: buildForm(file), signal };
  return (await fetchJson("detect", options)).results[0];
}

/**
 * Returns the image as the server decodes it, as a JPEG. Browsers differ in the formats and the
 * orientation tags that they support, so only this image is certain to align with the boxes.
 */
export async function fetchUprightImage(file, { model }, signal) {
  const query = { model, format: "image", confidence: 1, tile: "off" };
  return (await sendRequest("detect", { query, body: buildForm(file), signal })).blob();
}

/** Returns the grids and the tiles of an image. */
export const fetchLayout = ([width, height], { model, tile }, signal) =>
  fetchJson("anchors", { query: { model, tile, width, height }, signal });

/** Returns the anchor boxes at a pixel, in image pixels, from the coarsest scale to the finest. */
export async function fetchAnchorsAt([width, height], pixel, { model }, signal) {
  const { boxes } = await fetchJson("anchors/generate", {
    query: { model },
    body: JSON.stringify({ width, height, pixel }),
    headers: { "Content-Type": "application/json" },
    signal,
  });
  return boxes.map((box) => box.map((fraction, index) => fraction * (index % 2 ? height : width)));
}

export const diagnoseBox = (file, groundTruth, query, signal) =>
  fetchJson("anchors/diagnose", { query, body: buildForm(file, { boxes: [groundTruth] }), signal });
