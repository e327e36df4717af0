/** Copies text to the clipboard. Resolves to whether that succeeded. */
export async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // navigator.clipboard requires a secure context, which plain HTTP is not.
    const setData = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", setData);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", setData);
    return isCopied;
  }
}
