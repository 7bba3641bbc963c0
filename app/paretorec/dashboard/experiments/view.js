// The Experiments view: the list of experiments, or the report that the URL fragment names.

import { getJson } from "../api.js";
import { createEmptyState, createLoadingIndicator, StatusMessage } from "../components.js";
import { createElement, refreshChildren } from "../dom.js";
import { createChangeDetector, startLoading } from "../polling.js";
import { buildReportFragment, createExperimentBadges, describeSetup, EXPERIMENTS_PATH } from "./descriptions.js";
import { createReport } from "./report.js";
import { openAdaptiveTestDialog } from "./start-dialog.js";

const INTRODUCTION =
  "The front's figures are offline estimates. An experiment splits your users between trade-offs, and measures " +
  "what they then click and buy.";

/** Return the view's root element. Its polling stops when `signal` aborts. */
export function createExperimentsView({ priorityState, signal, routeParameter: name }) {
  if (name) return createReport(name, signal);
  const status = new StatusMessage();
  const list = createElement("div", { class: "stack" }, createLoadingIndicator("experiments"));
  const hasChanged = createChangeDetector();

  async function loadExperiments() {
    const experiments = await getJson(EXPERIMENTS_PATH);
    if (!hasChanged(experiments)) return;
    const emptyState = createEmptyState("No experiments yet", createElement("p", {}, INTRODUCTION));
    refreshChildren(list, experiments.length ? experiments.map(createListEntry) : emptyState);
  }

  startLoading(loadExperiments, status, signal);
  const actions = createElement(
    "div",
    { class: "actions" },
    createElement("a", { class: "button primary", href: "#trade-offs" }, "Choose a point to test"),
    createElement(
      "button",
      { disabled: priorityState.front.objectives.length < 2, onclick: () => openAdaptiveTestDialog(signal) },
      "Propose an adaptive test",
    ),
  );
  return createElement("div", { class: "stack" }, actions, status.element, list);
}

function createListEntry(experiment) {
  const link = createElement("a", { href: buildReportFragment(experiment.name) }, experiment.name);
  return createElement(
    "article",
    { class: "card experiment", "aria-label": experiment.name },
    createElement("header", {}, createElement("h2", {}, link), createExperimentBadges(experiment)),
    createElement("p", {}, experiment.verdict),
    createElement("p", { class: "help-text" }, describeSetup(experiment)),
  );
}
