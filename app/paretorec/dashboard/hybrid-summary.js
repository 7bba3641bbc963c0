// The summary of the selected hybrid: a headline, its exposure, and the delta of each objective.

import { createBadge, createHelpText } from "./components.js";
import { createElement, setChildren } from "./dom.js";
import { describeExposure, EXPOSURE_FIGURES } from "./exposure.js";
import { capitalise, formatNumber } from "./format.js";
import { computeObjectiveDeltas, formatHeadline } from "./metric-deltas.js";

const DELTA_CAPTION =
  "Offline estimates over all users, as changes from the most accurate hybrid. " +
  "Grey ones are within their 95% margin of error (±).";
const REFERENCE_CAPTION = "Offline estimates over all users. Every other hybrid is shown as a change from these.";

/** Return a card that follows the hybrid selected in `priorityState`, with the `footer` elements at its end. */
export function createHybridSummary(priorityState, signal, ...footer) {
  const headline = createElement("h2", { class: "headline", "aria-live": "polite" });
  const badgeList = createElement("span", { class: "badge-list" });
  const metricList = createElement("dl", { class: "metrics" });
  const caption = createHelpText();
  const header = createElement("div", { class: "summary-header" }, headline, badgeList);
  const card = createElement("section", { class: "card hybrid-summary", "aria-label": "The chosen hybrid" });

  priorityState.subscribe(() => {
    const { front, hybrid, priority, errorMessage, servedSelection, servedLabel } = priorityState;
    const liveCaption = `Measured ${front.live ? "with" : "without"} live signals.`;
    const exposureCaption = hybrid.exposure ? describeExposure(hybrid.exposure) : "";
    caption.textContent = `${hybrid.id === 0 ? REFERENCE_CAPTION : DELTA_CAPTION} ${liveCaption} ${exposureCaption}`;
    headline.textContent = formatHeadline(front, hybrid, priority);
    card.classList.toggle("stale", Boolean(errorMessage));
    setChildren(
      badgeList,
      hybrid.id === servedSelection.id && createBadge(servedLabel, "accent"),
      createBadge(`Hybrid ${hybrid.id}`),
    );
    const metrics = computeObjectiveDeltas(front, hybrid).map((delta) => createMetric(hybrid, delta));
    const exposureFigures = hybrid.exposure ? EXPOSURE_FIGURES : [];
    const exposureMetrics = exposureFigures.map((figure) => createExposureMetric(front, hybrid, figure));
    setChildren(metricList, exposureMetrics, metrics);
  }, signal);
  return setChildren(card, header, metricList, caption, footer);
}

function createExposureMetric(front, hybrid, { label, format }) {
  const reference = createElement("small", {}, hybrid.id !== 0 && `from ${format(front.hybrids[0].exposure)}`);
  return createElement(
    "div",
    { class: "exposure" },
    createElement("dt", {}, label),
    createElement("dd", {}, createElement("b", {}, format(hybrid.exposure)), " ", reference),
  );
}

function createMetric(hybrid, { objective, text, marginText, variant }) {
  const valueText = formatNumber(hybrid.expected[objective]);
  const content =
    hybrid.id === 0
      ? [createElement("b", {}, valueText), createElement("small")]
      : [createElement("b", { class: variant }, text), " ", createElement("small", {}, marginText)];
  return createElement(
    "div",
    { title: `Expected ${objective}: ${valueText}` },
    createElement("dt", {}, capitalise(objective)),
    createElement("dd", {}, content),
  );
}
