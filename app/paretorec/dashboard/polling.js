// Keeps a view current when the server's state changes through another tab, the API or a shell.

import { coalesceCalls } from "./api.js";

const POLL_INTERVAL_MS = 5000;

/** Call `callback` on an interval while the tab is visible, and when it regains focus, until `signal` aborts. */
export function startPolling(callback, signal) {
  const pollIfVisible = () => document.hidden || callback();
  const intervalId = setInterval(pollIfVisible, POLL_INTERVAL_MS);
  signal.addEventListener("abort", () => clearInterval(intervalId));
  addEventListener("focus", pollIfVisible, { signal });
  document.addEventListener("visibilitychange", pollIfVisible, { signal });
}

/**
 * Run the async `load` now and on every poll, and display its error in the StatusMessage `status` until it succeeds.
 * Return a function that runs it again.
 */
export function startLoading(load, status, signal) {
  const reload = coalesceCalls(() =>
    load().then(
      () => status.clear(),
      (error) => status.showError(error),
    ),
  );
  startPolling(reload, signal);
  reload();
  return reload;
}

/**
 * Return a predicate that is true when its argument differs, as JSON, from that of its previous call.
 * Rendering only on a change preserves focus, text selection and scroll position across polls.
 */
export function createChangeDetector() {
  let previousJson = null;
  return (value) => {
    const json = JSON.stringify(value);
    const hasChanged = json !== previousJson;
    previousJson = json;
    return hasChanged;
  };
}
