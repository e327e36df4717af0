// Prevents a slow response from overwriting a newer one.

import { showError } from "./notice.js";

/** A sequence of requests in which each aborts the previous one. */
export class RequestSequence {
  #controller = null;
  #busyElement;

  /** `busyElement` has `aria-busy` set while a request is in flight. */
  constructor(busyElement) {
    this.#busyElement = busyElement;
  }

  /** Passes the result of `load(signal)` to `onSuccess`, unless the request is aborted first. */
  async run(load, onSuccess, onFailure) {
    this.abort();
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    this.#busyElement?.setAttribute("aria-busy", "true");
    try {
      const result = await load(signal);
      if (!signal.aborted) onSuccess(result);
    } catch (error) {
      if (signal.aborted) return;
      showError(error, () => this.run(load, onSuccess, onFailure));
      onFailure?.();
    }
    if (!signal.aborted) this.#busyElement?.removeAttribute("aria-busy");
  }

  abort() {
    this.#controller?.abort();
    this.#busyElement?.removeAttribute("aria-busy");
  }
}
