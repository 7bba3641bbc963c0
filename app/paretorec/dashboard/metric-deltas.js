// Objective values as deltas from the most accurate hybrid, which is the first hybrid of a front.

import { capitalise, formatNumber, formatPercentDelta, formatSignedNumber } from "./format.js";

/** A relative delta below this is displayed as 0.0%. */
const MIN_VISIBLE_DELTA = 0.0005;

/** Return the objective values of the front's most accurate hybrid, by objective name. */
export const getReferenceValues = (front) => front.hybrids[0].expected;

/** Return the highest value of `objective` among the front's hybrids. */
export const findBestValue = (front, objective) =>
  Math.max(...front.hybrids.map(({ expected }) => expected[objective]));

/**
 * Return `{ delta, text, marginText }` for `value` relative to `reference`.
 * No percentage of zero exists, so with a `reference` of zero the delta is absolute.
 */
export function computeDelta(reference, value, margin = 0) {
  const scale = Math.abs(reference) || 1;
  const [delta, scaledMargin] = [(value - reference) / scale, margin / scale];
  return {
    delta,
    text: reference ? formatPercentDelta(delta) : formatSignedNumber(delta),
    marginText: `±${reference ? formatPercentDelta(scaledMargin).replace("+", "") : formatNumber(scaledMargin)}`,
  };
}

/**
 * Return `{ objective, delta, text, marginText, isWithinMargin, variant }` for each of the front's objectives.
 * The second argument is a hybrid or a baseline. `variant` is the CSS class that colours the delta.
 */
export function computeObjectiveDeltas(front, { expected, margins, within_margin: objectivesWithinMargin }) {
  return front.objectives.map((objective) => {
    const result = computeDelta(getReferenceValues(front)[objective], expected[objective], margins?.[objective]);
    const isWithinMargin = objectivesWithinMargin?.includes(objective) ?? false;
    return { ...result, objective, isWithinMargin, variant: selectDeltaVariant(result.delta, isWithinMargin) };
  });
}

/** Return the CSS class that colours the relative `delta`. */
export function selectDeltaVariant(delta, isWithinMargin) {
  if (isWithinMargin || Math.abs(delta) < MIN_VISIBLE_DELTA) return "neutral";
  return delta > 0 ? "success" : "danger";
}

/**
 * Return text such as "Items 3.1 times rarer, 2.4 times as much of the catalogue, for −27.0% accuracy".
 * The gain with the highest weight in `priority` comes first, unless it is in novelty, which the exposure restates.
 * The largest loss comes last, if it exceeds the loss of accuracy.
 */
export function formatHeadline(front, hybrid, priority) {
  if (hybrid.id === 0) return "The most accurate hybrid";
  const deltas = computeObjectiveDeltas(front, hybrid);
  const accuracy = deltas.find(({ objective }) => objective === "accuracy");
  const otherDeltas = deltas.filter((entry) => entry !== accuracy).sort((a, b) => b.delta - a.delta);
  const [gain] = otherDeltas
    .filter(({ delta }) => delta > 0)
    .sort((a, b) => priority[b.objective] - priority[a.objective]);
  const loss = otherDeltas.findLast(({ delta, variant }) => variant === "danger" && delta < accuracy.delta);
  const formatCaveat = (entry) => (entry === gain && gain.isWithinMargin ? " (within its margin of error)" : "");
  const formatEntry = (entry) => entry && `${entry.text}\u00a0${entry.objective}${formatCaveat(entry)}`;
  const isGainRestated = hybrid.exposure_change && gain?.objective === "novelty" && !gain.isWithinMargin;
  const changes = [!isGainRestated && formatEntry(gain), hybrid.exposure_change].filter(Boolean).join(", ");
  const costs = [accuracy, loss].filter(Boolean).map(formatEntry).join(" and ");
  return capitalise(changes ? `${changes}, for ${costs}` : costs);
}
