// The report on one experiment: its verdict, its actions, its arms' results and their history.

import { getJson } from "../api.js";
import { createCard, createHelpText, createLoadingIndicator, StatusMessage } from "../components.js";
import { createElement, refreshChildren, setChildren } from "../dom.js";
import { capitalise, formatDateTime } from "../format.js";
import { createChangeDetector, startLoading } from "../polling.js";
import { createActions } from "./actions.js";
import { createArmTable, createOtherMetricsTable } from "./arm-tables.js";
import { createExperimentBadges, describeSetup, describeTarget, EXPERIMENTS_PATH } from "./descriptions.js";
import { createHistoryCharts } from "./history-charts.js";

const ARMS_CAPTION =
  "The promise is the front's estimate at the start, for listed items only. The live lift covers all that users did " +
  "after enrolment. It adjusts for their earlier behaviour and caps the largest spenders, so it can differ from the " +
  "ratio of the means.";
const OTHER_METRICS_CAPTION = "For context only: choosing among several metrics afterwards raises the error rate.";

/** Return the report's root element. Its polling stops when `signal` aborts. */
export function createReport(name, signal) {
  const path = `${EXPERIMENTS_PATH}/${encodeURIComponent(name)}`;
  const status = new StatusMessage();
  const loadingIndicator = createLoadingIndicator("the report");
  const header = createElement("header");
  const verdict = createElement("p", { class: "verdict" });
  const details = createElement("div", { class: "stack details" });
  const [armsContainer, otherContainer] = [0, 1].map(() => createElement("div", { class: "stack" }));
  const charts = createHistoryCharts();
  const hasChanged = createChangeDetector();
  let actionCount = 0;
  const actions = createActions(path, (report) => {
    actionCount += 1;
    render(report);
  });
  const summaryAttributes = { class: "card experiment", "aria-label": "Verdict" };
  const summary = createElement("section", summaryAttributes, header, verdict, details, actions.elements);
  const body = createElement(
    "div",
    { class: "stack", hidden: true },
    summary,
    armsContainer,
    charts.element,
    otherContainer,
  );

  function render(report) {
    if (!hasChanged(report)) return;
    body.hidden = false;
    setChildren(header, createElement("h2", {}, report.name), createExperimentBadges(report));
    verdict.textContent = report.verdict;
    setChildren(details, renderPromotion(report), createHelpText(describeSetup(report)), renderSampleRatio(report));
    actions.setReport(report);
    refreshChildren(armsContainer, createCard("Arms", createArmTable("Arms", report), createHelpText(ARMS_CAPTION)));
    charts.setReport(report);
    refreshChildren(
      otherContainer,
      report.groups.map((group) => createGroupCard(report, group)),
      createCard("Other metrics", createOtherMetricsTable(report), createHelpText(OTHER_METRICS_CAPTION)),
    );
  }

  async function loadReport() {
    const initialActionCount = actionCount;
    const report = await getJson(path).finally(() => loadingIndicator.remove());
    if (actionCount === initialActionCount) render(report); // otherwise it may predate the action
  }

  startLoading(loadReport, status, signal);
  const backLink = createElement("p", {}, createElement("a", { href: "#experiments" }, "All experiments"));
  return createElement("div", { class: "stack experiment-report" }, backLink, status.element, loadingIndicator, body);
}

function renderPromotion({ promotion, scenario }) {
  if (!promotion) return null;
  const newcomerText = promotion.newcomer_arm === null ? "" : `, with “${promotion.newcomer_arm}” for newcomers,`;
  const text = `“${promotion.arm}”${newcomerText} was promoted to ${describeTarget(scenario)}`;
  return createElement("p", {}, `${text} on ${formatDateTime(promotion.promoted_at)}.`);
}

function renderSampleRatio({ decision, users, sample_ratio_p_value: pValue }) {
  if (!users) return createHelpText("A user is enrolled by their first list. Previews in this dashboard enrol no one.");
  const pText = pValue < 0.001 ? "p < 0.001" : `p = ${pValue.toPrecision(2)}`;
  return decision === "invalid"
    ? createElement("p", { class: "danger" }, `Sample-ratio check failed (${pText}). Find where users are lost.`)
    : createHelpText(`Sample-ratio check passed: the arms' sizes match their shares (${pText}).`);
}

function createGroupCard(report, group) {
  const title = capitalise(group.name);
  const comparison = group.name === "newcomers" ? "at most" : "more than";
  return createCard(
    title,
    createHelpText(`Users who enrolled with events on ${comparison} ${report.newcomer_max_history} items.`),
    createElement("p", {}, group.verdict),
    createArmTable(title, report, group),
  );
}
