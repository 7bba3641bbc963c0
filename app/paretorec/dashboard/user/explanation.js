// The one-line explanation under a recommended item.

import { createElement } from "../dom.js";
import { getColumnLabel, getSignalLabel, isAlgorithm } from "../labels.js";

/** A column that contributes no more than this to an item's score is not mentioned. */
const MIN_CONTRIBUTION = 0.1;
/** A signal's label, such as "Newly released", applies only this many standard deviations above the mean. */
const MIN_SIGNAL_Z_SCORE = 0.5;

/**
 * Return an array of children: the history item with the largest contribution, or else the algorithm with the largest,
 * followed by the signal with the largest, and by live activity if that raised the item. `weights` are those of the
 * hybrid that ranked it.
 */
export function renderExplanation(explanation, weights) {
  const contributions = Object.entries(explanation?.shares ?? {})
    .filter(([column, contribution]) => contribution > MIN_CONTRIBUTION && column !== "diversification")
    .sort(([, a], [, b]) => b - a);
  // With a negative weight, a positive contribution means that the item is the opposite of the signal's label.
  const isHighSignal = ([column, contribution]) =>
    getSignalLabel(column) && weights[column] > 0 && contribution / weights[column] > MIN_SIGNAL_Z_SCORE;
  const topSignal = contributions.find(isHighSignal)?.[0];
  const topAlgorithm = contributions.find(([column]) => isAlgorithm(column))?.[0];
  const historyItem = explanation?.because[0];
  const source = historyItem
    ? ["Because of ", createElement("bdi", {}, historyItem.title ?? historyItem.item_id)]
    : topAlgorithm && getColumnLabel(topAlgorithm);
  const isLive = contributions.some(([column]) => column === "live");
  const parts = [source, topSignal && getSignalLabel(topSignal), isLive && getColumnLabel("live")].filter(Boolean);
  return parts.flatMap((part) => [" · ", part]).slice(1);
}
