// The front's baselines: each constituent algorithm on its own, and the other strategies.

import { createCard, createHelpText, createTable, renderInlineCode } from "../components.js";
import { createElement } from "../dom.js";
import { describeExposure, EXPOSURE_FIGURES } from "../exposure.js";
import { capitalise } from "../format.js";
import { getColumnLabel } from "../labels.js";
import { computeDelta, computeObjectiveDeltas, getReferenceValues } from "../metric-deltas.js";

const LIVE_CAVEAT =
  "These were measured without live signals, and on other held-out events than the hybrids, so the changes are rough.";

/** Return `{ name, expected, exposure, isConstituent, title, description }` for each baseline, most accurate first. */
export function getBaselines(front) {
  const constituents = Object.entries(front.constituents).map(([name, expected]) => {
    const [exposure, description] = [front.constituent_exposure[name], getColumnLabel(name)];
    return { name, expected, exposure, isConstituent: true, title: `${name} alone`, description };
  });
  const strategies = Object.entries(front.strategies).flatMap(([strategy, hybrids]) =>
    hybrids.map(({ id, expected, exposure }) => {
      const name = hybrids.length > 1 ? `${strategy} ${id}` : strategy;
      const title = `The ${name} strategy`;
      return { name, expected, exposure, isConstituent: false, title, description: "Other strategy" };
    }),
  );
  return [...constituents, ...strategies].sort((a, b) => b.expected.accuracy - a.expected.accuracy);
}

/** Return a card with each baseline's deltas from the most accurate hybrid, and the front's notes. */
export function createBaselinesCard(front) {
  const baselines = getBaselines(front);
  const bestConstituent = baselines.find(({ isConstituent }) => isConstituent);
  const exposure = baselines[0]?.exposure;
  const figures = exposure ? EXPOSURE_FIGURES : [];
  const headings = [...figures.map(({ label }) => label), ...front.objectives.map(capitalise)];
  const columns = [["Instead of a hybrid"], ...headings.map((heading) => [heading, "numeric"])];
  const rows = baselines.map((baseline) => [
    [baseline.name, " ", createElement("small", {}, baseline.description)],
    ...figures.map(({ format }) => format(baseline.exposure)),
    ...computeObjectiveDeltas(front, baseline).map(({ text }) => text),
  ]);
  const missingObjectiveNotes = Object.entries(front.missing_objectives).map(
    ([objective, requirement]) => `For ${objective}, training needs ${requirement}.`,
  );
  return createCard(
    "What blending gains",
    bestConstituent && createHelpText(describeBestConstituent(front, bestConstituent)),
    createElement("div", { class: "baselines full-height" }, createTable("Baselines", columns, rows)),
    front.live && createHelpText(LIVE_CAVEAT, " ", exposure && describeExposure(exposure)),
    [...front.notes, ...missingObjectiveNotes].map((note) => createHelpText(renderInlineCode(note))),
  );
}

function describeBestConstituent(front, { name, expected }) {
  const { text } = computeDelta(getReferenceValues(front).accuracy, expected.accuracy);
  return `The best algorithm alone, ${name}, has ${text} accuracy against the most accurate hybrid.`;
}
