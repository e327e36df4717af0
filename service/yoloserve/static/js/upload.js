// Image input: the file picker, drag and drop, and paste.

import { $ } from "./dom.js";

/** Calls `callback(file, source)`, where `source` is "disk" or "clipboard". */
export function onFileSelected(callback) {
  const acceptFile = (event, [file], source) => {
    if (!file) return;
    event.preventDefault();
    callback(file, source);
  };
  const setDropHighlight = (isOn) => document.body.classList.toggle("dropping", isOn);

  $("pick").onclick = () => $("file").click();
  $("file").onchange = (event) => {
    acceptFile(event, event.target.files, "disk");
    event.target.value = ""; // Otherwise, picking the same file again fires no event.
  };
  document.addEventListener("paste", (event) =>
    acceptFile(event, event.clipboardData.files, "clipboard"),
  );
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    setDropHighlight(true);
  });
  document.addEventListener("dragleave", () => setDropHighlight(false));
  document.addEventListener("drop", (event) => {
    setDropHighlight(false);
    acceptFile(event, event.dataTransfer.files, "disk");
  });
}

/** Returns an in-memory copy. A File from disk becomes unreadable when the disk file changes. */
export async function copyToMemory(file) {
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. Choose it again.`);
  });
  if (!bytes.byteLength) throw new Error(`${file.name} is empty. Choose another file.`);
  return new File([bytes], file.name);
}
