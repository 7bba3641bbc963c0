// The Results view: the lists that were served, and the clicks and purchases attributed to them.

import { getJson } from "../api.js";
import {
  createCard,
  createField,
  createHelpText,
  createLoadingIndicator,
  createOptions,
  createSelect,
  createTable,
  StatusMessage,
} from "../components.js";
import { createElement, refreshChildren, setChildren } from "../dom.js";
import { formatDuration, formatPriority } from "../format.js";
import { createChangeDetector, startLoading } from "../polling.js";
import { FIGURES } from "./figures.js";
import { createInstructionsCard } from "./instructions.js";
import { createTrendCard } from "./trend.js";

const PERIODS = [
  ["1", "Today"],
  ["7", "Last 7 days"],
  ["30", "Last 30 days"],
  ["90", "Last 90 days"],
  ["365", "Last 365 days"],
];
const DEFAULT_DAYS = "30";
const MIN_REPORTED_LAG_SECONDS = 30;
const NO_SCENARIO_LABEL = "No scenario";
/** Each is `[title, field, getRowLabel]`. */
const BREAKDOWNS = [
  ["Scenario", "by_scenario", ({ scenario }) => scenario ?? NO_SCENARIO_LABEL],
  ["Priority", "by_priority", ({ priority }) => describePriority(priority)],
  ["Kind", "by_kind", ({ kind }) => kind],
];

/** Return the view's root element. Its polling stops when `signal` aborts. */
export function createResultsView({ signal }) {
  const status = new StatusMessage();
  const periodSelect = createSelect({ onchange: () => loadReport() }, PERIODS, DEFAULT_DAYS);
  // Values are JSON, since a scenario may have any name: null selects all lists, and "" those with no scenario.
  const scenarioSelect = createSelect({ onchange: () => loadReport() }, [["null", "All"]]);
  const lagNote = createHelpText();
  const instructions = createElement("div", { class: "stack" }, createLoadingIndicator("results"));
  const trendCard = createTrendCard();
  const breakdowns = createElement("div", { class: "stack full-height" });
  const [hasReportChanged, haveInstructionsChanged] = [createChangeDetector(), createChangeDetector()];
  let isFirstLoad = true;

  function addScenarioOptions({ by_scenario: rows }) {
    const options = rows.map(({ scenario }) => [JSON.stringify(scenario ?? ""), scenario ?? NO_SCENARIO_LABEL]);
    const existingValues = new Set([...scenarioSelect.options].map(({ value }) => value));
    scenarioSelect.append(...createOptions(options.filter(([value]) => !existingValues.has(value))));
  }

  async function fetchAndRender() {
    const days = periodSelect.value;
    const interval = days === "1" ? "hour" : "day";
    const report = await getJson("v1/admin/analytics", { days, interval, scenario: JSON.parse(scenarioSelect.value) });
    const { lists: listCount, clicked_lists: clickedCount } = report.totals;
    // One day's bar shows no trend, so a deployment that started today opens by the hour.
    const isAllToday = isFirstLoad && listCount > 0 && report.by_time.at(-1).lists === listCount;
    isFirstLoad = false;
    if (isAllToday) {
      periodSelect.value = "1";
      return fetchAndRender();
    }
    const isLagging = report.lag_seconds >= MIN_REPORTED_LAG_SECONDS;
    lagNote.textContent = isLagging ? `The last ${formatDuration(report.lag_seconds)} are not counted yet.` : "";
    if (haveInstructionsChanged([listCount > 0, clickedCount > 0])) {
      setChildren(instructions, !clickedCount && createInstructionsCard(listCount > 0));
    }
    if (!hasReportChanged({ ...report, end: null, lag_seconds: null })) return;
    addScenarioOptions(report);
    trendCard.element.hidden = !listCount;
    trendCard.setReport(report, interval);
    refreshChildren(breakdowns, listCount > 0 && BREAKDOWNS.map((breakdown) => createBreakdown(report, breakdown)));
  }

  trendCard.element.hidden = true;
  const loadReport = startLoading(fetchAndRender, status, signal);
  const fields = [createField("Period", periodSelect), createField("Scenario", scenarioSelect)];
  const controls = createElement("div", { class: "controls" }, fields, lagNote);
  return createElement(
    "div",
    { class: "stack" },
    controls,
    status.element,
    instructions,
    trendCard.element,
    breakdowns,
  );
}

function createBreakdown(report, [title, field, getRowLabel]) {
  const label = `By ${title.toLowerCase()}`;
  const columns = [[title, "row-label"], ...FIGURES.map((figure) => [figure.label, "numeric"])];
  const rows = report[field].map((row) => [getRowLabel(row), ...FIGURES.map(({ format }) => format(row))]);
  return createCard(label, createTable(label, columns, rows));
}

/** `text` is a priority as in a query string, "other", or null. */
function describePriority(text) {
  if (text === null) return "No priority";
  if (text === "other") return "Other priorities";
  const weights = [...text.matchAll(/([^,]+):([^,:]+)/g)].map(([, objective, weight]) => [objective, Number(weight)]);
  return formatPriority({ priority: Object.fromEntries(weights) });
}
