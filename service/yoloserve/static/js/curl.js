// The curl commands that are equivalent to the page's requests.

import { buildUrl, SAMPLE_PATH } from "./api.js";
import { getApiKey, isKeyRequired } from "./auth.js";
import { copyText } from "./clipboard.js";
import { $, createElement } from "./dom.js";

const CONFIRMATION_MS = 2000;

/** Quotes one argument for a POSIX shell. */
const quoteArgument = (text) =>
  /^[\w@=./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

/** curl has its own quoting for a name with a comma or a semicolon, and reads "-" as stdin. */
function formatUpload(filename) {
  const path = filename === "-" ? "./-" : filename;
  return `image=@${/^[\w./-]+$/.test(path) ? path : `"${path.replace(/["\\]/g, "\\$&")}"`}`;
}

/** Returns the command for a route. Without `apiKey`, the key comes from the environment. */
function buildCommand(image, url, extraArguments, apiKey) {
  const isSample = !image || image.source === "sample";
  const header = apiKey
    ? quoteArgument(`Authorization: Bearer ${apiKey}`)
    : '"Authorization: Bearer $YOLOSERVE_API_KEY"';
  const upload = isSample ? "image=@-;filename=sample.jpg" : formatUpload(image.file.name);
  return [
    ...(isSample ? ["curl -s", quoteArgument(buildUrl(SAMPLE_PATH)), "|"] : []),
    "curl",
    quoteArgument(url),
    ...(isKeyRequired ? ["-H", header] : []),
    ...["-F", upload, ...extraArguments].map(quoteArgument),
  ].join(" ");
}

/** Shows the command for /detect and, if there is a ground-truth box, for its diagnosis. */
export function showCommands(image, query, groundTruth) {
  const rows = [createRow("detect", image, buildUrl("detect", query))];
  if (groundTruth) {
    const field = ["--form-string", `boxes=${JSON.stringify([groundTruth])}`];
    rows.push(createRow("diagnose", image, buildUrl("anchors/diagnose", query), field));
  }
  $("commands").replaceChildren(...rows);
  $("save-hint").hidden = image?.source !== "clipboard";
  $("directory-hint").hidden = image?.source !== "disk";
  $("save").onclick = () => downloadFile(image.file);
}

function downloadFile(file) {
  const href = URL.createObjectURL(file);
  createElement("a", { href, download: file.name }).click();
  URL.revokeObjectURL(href);
}

function createRow(name, image, url, extraArguments = []) {
  const code = createElement("code", {}, buildCommand(image, url, extraArguments));
  const label = getApiKey() ? "Copy with key" : "Copy";
  const properties = { title: `Copy the ${name} command`, ariaLive: "polite" };
  const button = createElement("button", properties, label);
  button.onclick = async () => {
    const isCopied = await copyText(buildCommand(image, url, extraArguments, getApiKey()));
    if (!isCopied) getSelection().selectAllChildren(code);
    button.textContent = isCopied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = label), CONFIRMATION_MS);
  };
  return createElement("div", { id: `curl-${name}`, className: "command" }, code, button);
}
