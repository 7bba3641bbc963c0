// The state of the priority sliders, which persists across views. Only the server resolves a priority to a hybrid.

import { coalesceCalls, getJson, sendRequest } from "./api.js";

export const MAX_WEIGHT = 100;

/** Holds `front`, the sliders' `priority` and `keep`, and the selected `hybrid`. Dispatches "change". */
export class PriorityState extends EventTarget {
  /** Why the sliders select no hybrid, or null. */
  errorMessage = null;
  /** A note on how the current selection was made, or null. */
  note = null;
  /** The `{ id, priority, keep, source }` that the server applies now: the default, or one user's. */
  servedSelection = null;
  /** Whether the sliders were moved from `servedSelection`. If not, they follow its changes. */
  isModified = false;
  /** Incremented on each edit, to detect stale responses. */
  #version = 0;
  #pendingPriorityLookup = null;
  #pendingHybridLookup = null;

  /** `servedLabel` is the badge text for the hybrid of `servedSelection`. */
  constructor(front, servedLabel = "Default") {
    super();
    Object.assign(this, { front, servedLabel });
    this.setServedSelection(front.default);
  }

  setServedSelection(selection) {
    if (JSON.stringify(selection) === JSON.stringify(this.servedSelection)) return;
    this.servedSelection = selection;
    if (this.isModified) this.#notifyListeners();
    else this.resetSliders();
  }

  /** Replace `front` with a newer response for the same generation, whose default may have changed. */
  setFront(front) {
    this.front = front;
    this.setServedSelection(front.default);
  }

  refreshFront = coalesceCalls(async () => {
    const front = await getJson("v1/front");
    if (this.checkGeneration(front)) this.setFront(front);
  });

  getNonZeroWeights() {
    return Object.fromEntries(Object.entries(this.priority).filter(([, weight]) => weight));
  }

  /** PUT the sliders' values to `path`. The server responds 409 if the displayed generation is no longer active. */
  async savePriority(path, query = {}) {
    const body = { priority: this.getNonZeroWeights(), keep: this.keep };
    try {
      await sendRequest("PUT", path, { body, query: { ...query, generation: this.front.generation } });
      this.isModified = false;
    } catch (error) {
      if (error.status === 409) dispatchEvent(new CustomEvent("generationchange", { detail: "Nothing was saved." }));
      throw error;
    }
  }

  /** Call `listener` now and on every change, until `signal` aborts. */
  subscribe(listener, signal) {
    this.addEventListener("change", listener, { signal });
    listener();
  }

  /** Move the sliders back to `servedSelection`. */
  resetSliders() {
    const { id, priority, keep } = this.servedSelection;
    this.isModified = false;
    this.#setSliderValues(priority, keep);
    this.#setHybrid(id);
  }

  setWeight(objective, weight) {
    this.priority = { ...this.priority, [objective]: weight };
    return this.#handleEdit();
  }

  /** Set the floor on `objective` to `fraction` of its best value. A null `fraction` removes the floor. */
  setKeep(objective, fraction) {
    this.keep = Object.fromEntries(
      Object.entries({ ...this.keep, [objective]: fraction }).filter(([, value]) => value),
    );
    return this.#handleEdit();
  }

  setPriority(priority, keep = {}) {
    this.#setSliderValues(priority, keep);
    return this.#handleEdit();
  }

  /** Set the sliders to a priority that selects `hybridId`, or else the nearest hybrid that a priority can select. */
  selectHybrid(hybridId, query, note = null) {
    this.isModified = true;
    const applyResponse = (response) => {
      this.#setSliderValues(response.priority, response.keep);
      const approximationNote = response.hybrid !== hybridId && "No priority reaches that hybrid. This is the nearest.";
      this.#setHybrid(response.hybrid, [note, approximationNote].filter(Boolean).join(" "));
    };
    const request = getJson(`v1/admin/front/${hybridId}/priority`, query);
    return (this.#pendingPriorityLookup = this.#handleResponse(request, ++this.#version, applyResponse));
  }

  /** Return a promise that resolves when `hybrid` matches the sliders. */
  waitForSelection() {
    return Promise.all([this.#pendingHybridLookup, this.#pendingPriorityLookup]);
  }

  /** Return whether a response is from `front`. A generation has one front with live signals, and one without. */
  isSameFront({ generation, live = this.front.live }) {
    return generation === this.front.generation && live === this.front.live;
  }

  /** Return `isSameFront(response)`. If false, dispatch "generationchange" or "livechange" on the window. */
  checkGeneration(response) {
    const isCurrent = this.isSameFront(response);
    const eventType = response.generation === this.front.generation ? "livechange" : "generationchange";
    if (!isCurrent) dispatchEvent(new Event(eventType));
    return isCurrent;
  }

  #resolveHybrid = coalesceCalls(async () => {
    if (!Object.values(this.priority).some(Boolean)) return this.#setError("Raise at least one slider above zero.");
    const body = { priority: this.priority, keep: this.keep };
    const request = sendRequest("POST", "v1/admin/front/choice", { body });
    await this.#handleResponse(request, this.#version, ({ hybrid }) => this.#setHybrid(hybrid));
  });

  /** A whole drag counts as one version, since its responses arrive in order and each should be displayed. */
  #handleEdit() {
    this.isModified = true;
    if (!this.#pendingHybridLookup) this.#version += 1;
    return (this.#pendingHybridLookup = this.#resolveHybrid().finally(() => (this.#pendingHybridLookup = null)));
  }

  /** Discard the response if the state was edited after `requestVersion`. */
  async #handleResponse(request, requestVersion, applyResponse) {
    try {
      const response = await request;
      if (this.checkGeneration(response) && requestVersion === this.#version) applyResponse(response);
    } catch (error) {
      this.#setError(error.message);
    }
  }

  #setSliderValues(priority, keep) {
    this.#version += 1;
    const { objectives } = this.front;
    const weights = objectives.map((objective) => (Object.hasOwn(priority, objective) ? priority[objective] : 0));
    // Scale equal weights to half of the range, so that each can still be raised.
    const scale = MAX_WEIGHT / Math.max(...weights) / (new Set(weights).size === 1 ? 2 : 1);
    this.priority = Object.fromEntries(objectives.map((objective, index) => [objective, weights[index] * scale]));
    this.keep = keep;
  }

  #setHybrid(hybridId, note = null) {
    Object.assign(this, { hybrid: this.front.hybrids[hybridId], errorMessage: null, note });
    this.#notifyListeners();
  }

  #setError(message) {
    this.errorMessage = message;
    this.#notifyListeners();
  }

  #notifyListeners() {
    this.dispatchEvent(new Event("change"));
  }
}
