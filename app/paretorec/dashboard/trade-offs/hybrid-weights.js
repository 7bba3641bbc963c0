// A bar chart of the selected hybrid's weights.

import { createCard, createHelpText } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { formatDecimal } from "../format.js";
import { getColumnLabel, getSignalLabel, isAlgorithm } from "../labels.js";

/** A smaller weight or easing would be displayed as zero. */
const MIN_VISIBLE_VALUE = 0.005;

/** Return a card that follows the hybrid selected in `priorityState`. */
export function createHybridWeightsCard(priorityState, signal) {
  const body = createElement("div", { class: "hybrid-weights column-grid" });
  priorityState.subscribe(() => setChildren(body, createWeightGroups(priorityState.hybrid)), signal);
  const helpText = createHelpText("Items are ranked by this weighted sum. Below zero counts against.");
  return createCard("What this hybrid weighs", helpText, body);
}

function createWeightGroups({ weights, diversification, easing }) {
  const terms = Object.entries(weights)
    .map(([column, weight]) => ({
      column,
      weight,
      label: getColumnLabel(column),
      isRelevance: !getSignalLabel(column),
    }))
    .concat({
      column: "diversification",
      weight: diversification,
      label: "Unlike the items above it",
      isRelevance: false,
    })
    .filter(({ weight }) => Math.abs(weight) >= MIN_VISIBLE_VALUE)
    .sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight));
  const maxMagnitude = Math.abs(terms[0]?.weight);

  function createGroup(title, isRelevance) {
    const rows = terms.filter((term) => term.isRelevance === isRelevance).map((term) => createRow(term, maxMagnitude));
    return rows.length > 0 && createElement("div", {}, createElement("h3", {}, title), createElement("ul", {}, rows));
  }

  const easingText = easing >= MIN_VISIBLE_VALUE ? `, ${Math.round(easing * 100)}% less by the tenth place` : "";
  return [createGroup("Predicting what they will choose", true), createGroup(`Tilting the list${easingText}`, false)];
}

function createRow({ column, weight, label, isRelevance }, maxMagnitude) {
  const width = `${(Math.abs(weight) / maxMagnitude) * 100}%`;
  const algorithmName = isRelevance && isAlgorithm(column) && createElement("small", {}, column);
  return createElement(
    "li",
    {},
    createElement("span", { title: column }, label, algorithmName),
    createElement("span", { class: "bar" }, createElement("i", { class: weight < 0 && "negative", style: { width } })),
    createElement("span", { class: "numeric" }, formatDecimal(weight)),
  );
}
