// The Operations view: record counts, imports, training jobs and generations.

import { coalesceCalls, getJson } from "../api.js";
import { StatusMessage } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { formatDateTime, formatInteger } from "../format.js";
import { startPolling } from "../polling.js";
import { createGenerationsCard } from "./generations.js";
import { createImportsCard } from "./imports.js";
import { createJobsCard } from "./jobs.js";
import { getUploadCard } from "./upload.js";

/** Return the view's root element. Its listeners and polling stop when `signal` aborts. */
export function createOperationsView({ overview, signal }) {
  const countsCard = createElement("dl", { class: "card metrics record-counts", "aria-label": "Stored now" });
  const refreshStatus = new StatusMessage();
  let isFirstLoad = true;
  // Counting reads every event, so it is repeated only after the imports or the generations have changed.
  let areCountsStale = false;

  const refreshView = coalesceCalls(async () => {
    try {
      const changeFlags = await Promise.all([importsCard.loadImports(), generationsCard.loadGenerations()]);
      areCountsStale ||= changeFlags.includes(true) && !isFirstLoad;
      isFirstLoad = false;
      if (areCountsStale) setChildren(countsCard, renderCounts(await getJson("v1/admin/overview")));
      areCountsStale = false;
      refreshStatus.clear();
    } catch (error) {
      refreshStatus.showError(error);
    }
  });
  const importsCard = createImportsCard(refreshView);
  const generationsCard = createGenerationsCard(refreshView);
  setChildren(countsCard, renderCounts(overview));
  refreshView();
  startPolling(refreshView, signal);
  addEventListener("imported", refreshView, { signal });

  const columns = createElement(
    "div",
    { class: "column-grid equal-height" },
    createElement("div", { class: "stack" }, getUploadCard(overview), importsCard.element),
    createElement("div", { class: "stack" }, createJobsCard(overview, signal, refreshView), generationsCard.element),
  );
  return createElement(
    "div",
    { class: "stack operations-view" },
    refreshStatus.element,
    countsCard,
    columns,
    generationsCard.comparisonElement,
  );
}

function renderCounts({ events, users, items, generation, trained_at: trainedAt }) {
  return [
    createMetric("Events", formatInteger(events)),
    createMetric("Users", formatInteger(users)),
    createMetric("Items", formatInteger(items)),
    createMetric("Active generation", generation ?? "None", trainedAt && formatDateTime(trainedAt)),
  ];
}

function createMetric(label, value, note) {
  const content = [createElement("b", {}, value), note && [" ", createElement("small", {}, note)]];
  return createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, content));
}
