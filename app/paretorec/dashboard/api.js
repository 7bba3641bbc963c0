// HTTP client for the API. Paths are relative, so the dashboard also works behind a proxy's path prefix.

import { getAdminKey } from "./auth.js";

const NETWORK_ERROR_MESSAGE = "The server is not responding. Check that paretorec is running, then try again.";
const AUTH_ERROR_STATUSES = [401, 403];

/**
 * Send a request with the admin key, and return a promise of the parsed JSON response.
 * It rejects with an Error that has the response's `status` and `problem` document, or neither after a network error.
 * A 401 or 403 also dispatches "autherror" on the window.
 * Uses XMLHttpRequest, since fetch cannot report upload progress. `onProgress` receives a fraction from 0 to 1.
 */
export function sendRequest(method, path, { query = {}, body, onProgress } = {}) {
  const request = new XMLHttpRequest();
  request.open(method, buildUrl(path, query));
  request.responseType = "json";
  request.setRequestHeader("Authorization", `Bearer ${encodeHeaderValue(getAdminKey() ?? "")}`);
  request.setRequestHeader("X-Preview", "true"); // no user sees the dashboard's lists, so they are not impressions
  if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / (event.total || 1));

  return new Promise((resolve, reject) => {
    request.onerror = () => reject(new Error(NETWORK_ERROR_MESSAGE));
    request.onload = () => {
      const { status, response } = request;
      if (status < 300) return resolve(response);
      if (AUTH_ERROR_STATUSES.includes(status)) dispatchEvent(new CustomEvent("autherror", { detail: status }));
      const message = response?.detail ?? `The server responded with status ${status}. Try again.`;
      reject(Object.assign(new Error(message), { status, problem: response }));
    };
    const isFile = body instanceof Blob;
    if (body) request.setRequestHeader("Content-Type", isFile ? "application/octet-stream" : "application/json");
    request.send(isFile ? body : JSON.stringify(body));
  });
}

/** Send a GET request, and return a promise of the parsed JSON response. */
export const getJson = (path, query) => sendRequest("GET", path, { query });

/** An array in `query` becomes a repeated parameter. Null and undefined values are omitted. */
function buildUrl(path, query) {
  const parameters = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, value]),
  );
  return parameters.length ? `${path}?${new URLSearchParams(parameters)}` : path;
}

/** Header values are byte strings, and a pasted key may contain any Unicode character. */
const encodeHeaderValue = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/**
 * Return a wrapper that runs the async `task` at most once at a time. Calls made during a run coalesce into one
 * further run. The wrapper's promise resolves when no run is pending.
 */
export function coalesceCalls(task) {
  let activeRun = null;
  let isRunPending = false;
  async function runWhilePending() {
    try {
      while (isRunPending) {
        isRunPending = false;
        await task();
      }
    } finally {
      activeRun = null;
    }
  }
  return () => {
    isRunPending = true;
    return (activeRun ??= runWhilePending());
  };
}
