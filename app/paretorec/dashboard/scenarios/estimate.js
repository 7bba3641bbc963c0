// The estimated effect of a draft's rules on a sample of active users.

import { coalesceCalls, sendRequest } from "../api.js";
import { createBadge, createHelpText, renderInlineCode, StatusMessage } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { capitalise, formatCount, formatPercent } from "../format.js";
import { computeDelta, selectDeltaVariant } from "../metric-deltas.js";
import { countRules } from "./rules.js";

/** Return `{ elements, markStale, update }`. `update(fields)` requests the estimate for those request fields. */
export function createEstimatePanel() {
  const status = new StatusMessage();
  const results = createElement("div", { class: "stack", "aria-live": "polite" });
  let latestFields = null;

  const loadEstimate = coalesceCalls(async () => {
    const fields = latestFields;
    if (!fields) return;
    try {
      const hasRules = countRules(fields) > 0;
      if (hasRules) status.setText("Estimating…");
      const estimate =
        hasRules && (await sendRequest("POST", "v1/admin/scenario-drafts/estimate", { body: { fields } }));
      if (fields !== latestFields) return;
      setChildren(
        results,
        estimate ? renderEstimate(estimate) : createHelpText("Add a boost, a pin or an exclusion to see its cost."),
      );
      results.classList.remove("outdated");
    } catch (error) {
      if (fields === latestFields) return status.showError(error);
    }
    status.clear();
  });

  function markStale() {
    latestFields = null;
    results.classList.add("outdated");
    status.clear();
  }

  function update(fields) {
    latestFields = fields;
    loadEstimate();
  }

  const heading = createElement("h2", {}, "Effect of the rules ", createBadge("Model estimate"));
  return { elements: [heading, results, status.element], markStale, update };
}

function renderEstimate({ user_count: userCount, objectives, notes, ...shares }) {
  if (!userCount) return createHelpText("There are no events yet, so no user can be sampled.");
  const headline = `${formatPercent(shares.changed_slot_share)} of slots change, and ${formatPercent(shares.replaced_item_share)} of items are replaced`;
  const metrics = Object.entries(objectives).map(([objective, change]) => createMetric(objective, change));
  return [
    createElement("p", { class: "headline" }, headline),
    metrics.length > 0 && createElement("dl", { class: "metrics" }, metrics),
    createHelpText(
      `Over ${formatCount(userCount, "active users")}, against the same scenario without its rules. Rules that start later count too. `,
      metrics.length > 0 &&
        "± is the 95% margin from sampling users. The model does not know how people respond to a promotion, so only an experiment shows the real effect.",
    ),
    notes.map((note) => createHelpText(renderInlineCode(note))),
  ];
}

function createMetric(objective, { change, margin }) {
  const { text, marginText } = computeDelta(1, 1 + change, margin ?? 0);
  const variant = selectDeltaVariant(change, margin === null || Math.abs(change) <= margin);
  const content =
    change === null
      ? createElement("small", {}, "Zero without the rules")
      : [createElement("b", { class: variant }, text), " ", margin !== null && createElement("small", {}, marginText)];
  return createElement("div", {}, createElement("dt", {}, capitalise(objective)), createElement("dd", {}, content));
}
