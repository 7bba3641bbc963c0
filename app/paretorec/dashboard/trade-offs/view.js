// The Trade-offs view: the front, the priority sliders and the selected hybrid.

import { createElement } from "../dom.js";
import { createNoFrontState } from "../empty-state.js";
import { createHybridSummary } from "../hybrid-summary.js";
import { startPolling } from "../polling.js";
import { createSliderPanel } from "../sliders.js";
import { createBaselinesCard } from "./baselines.js";
import { createDefaultControls } from "./default-controls.js";
import { createFrontChart } from "./front-chart.js";
import { createHybridWeightsCard } from "./hybrid-weights.js";
import { createTargetForm } from "./target-form.js";

/** Return the view's root element. Its listeners and polling stop when `signal` aborts. */
export function createTradeOffsView({ overview, priorityState, signal }) {
  const { front } = priorityState;
  // A failed poll is not reported: the next one retries, and any action reports its own error.
  startPolling(() => priorityState.refreshFront().catch(() => {}), signal);
  if (!front.objectives.length) return createNoFrontState(overview, front);
  const chart = front.objectives.length > 1 ? createFrontChart(priorityState, signal) : null;
  return createElement(
    "div",
    { class: "sidebar-layout" },
    createHybridSummary(priorityState, signal, chart && createTargetForm(priorityState, signal, chart.setXObjective)),
    chart?.element,
    createSliderPanel(priorityState, signal, createDefaultControls(priorityState, signal)),
    createElement(
      "div",
      { class: "stack" },
      createHybridWeightsCard(priorityState, signal),
      createBaselinesCard(front),
    ),
  );
}
