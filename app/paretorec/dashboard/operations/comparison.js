// Compares the fronts of two generations in one scatter plot and a table.

import { coalesceCalls, getJson } from "../api.js";
import { createCard, createField, createHelpText, createLoadError, createOptions, createTable } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { formatExposureRows } from "../exposure.js";
import { capitalise, formatMetric, formatNumber } from "../format.js";
import { computeDelta, findBestValue } from "../metric-deltas.js";
import { createLegendEntry } from "../plot/marks.js";
import { createTooltipContent, ScatterPlot } from "../plot/scatter.js";
import { createChangeDetector } from "../polling.js";

const SERIES_STYLES = [
  { series: "first", shape: "dot" },
  { series: "second", shape: "square" },
];
const CAVEAT = "Each was measured on the data of its own day, so a gap may come from the data as well as the model.";

/** Return `{ element, setGenerations }`. `setGenerations` takes the measured generations, newest first. */
export function createComparisonCard() {
  const plot = new ScatterPlot("The fronts of two generations.");
  const createEmptySelect = () => createElement("select", { onchange: () => loadFronts() });
  const generationSelects = [createEmptySelect(), createEmptySelect()];
  const xSelect = createEmptySelect();
  const ySelect = createEmptySelect();
  const legend = createElement("div", { class: "legend" });
  const tableContainer = createElement("div");
  const errorContainer = createElement("div");
  const controls = createElement(
    "div",
    { class: "controls two-column" },
    createField("Compare", generationSelects[0]),
    createField("With", generationSelects[1]),
    createField("Across", xSelect),
    createField("Up", ySelect),
  );
  const results = createElement(
    "div",
    { class: "comparison" },
    createElement("div", {}, plot.element, legend),
    createElement("div", {}, tableContainer, createHelpText(CAVEAT)),
  );
  const body = createElement("div", { class: "stack", hidden: true }, controls, errorContainer, results);
  const placeholder = createHelpText("Once there are two generations with measured fronts, they are compared here.");
  const hasChanged = createChangeDetector();

  function renderComparison(fronts) {
    const sharedObjectives = fronts[0].objectives.filter((objective) => fronts[1].objectives.includes(objective));
    const options = sharedObjectives.map((objective) => [objective, capitalise(objective)]);
    const findFirstShared = (...candidates) => candidates.find((objective) => sharedObjectives.includes(objective));
    setOptions(xSelect, options, findFirstShared(xSelect.value, "revenue", sharedObjectives[1], "accuracy"));
    setOptions(ySelect, options, findFirstShared(ySelect.value, "accuracy"));

    const labels = fronts.map(({ generation }) => `Generation ${generation}`);
    const pointsByFront = fronts.map(({ hybrids }, index) =>
      hybrids.map(({ id, expected, exposure }) => {
        function renderTooltip() {
          const rows = sharedObjectives.map((objective) => [capitalise(objective), formatMetric(expected[objective])]);
          return createTooltipContent(`${labels[index]}, hybrid ${id}`, [...formatExposureRows(exposure), ...rows]);
        }
        return { x: expected[xSelect.value], y: expected[ySelect.value], renderTooltip, ...SERIES_STYLES[index] };
      }),
    );
    const buildAxis = (objective) => ({ title: capitalise(objective), formatTick: formatNumber });
    plot.setData({
      axes: { x: buildAxis(xSelect.value), y: buildAxis(ySelect.value) },
      points: pointsByFront.toReversed().flat(),
      paretoSeries: ["second", "first"],
    });
    const legendEntries = SERIES_STYLES.map(({ shape, series }, index) =>
      createLegendEntry(shape, series, labels[index]),
    );
    setChildren(legend, legendEntries);
    setChildren(tableContainer, createBestValuesTable(fronts, sharedObjectives));
  }

  const loadFronts = coalesceCalls(async () => {
    try {
      const generations = await Promise.all(
        generationSelects.map(({ value }) => getJson(`v1/admin/generations/${value}`)),
      );
      setChildren(errorContainer);
      renderComparison(generations.map(({ front }) => front));
    } catch (error) {
      setChildren(errorContainer, createLoadError(error, loadFronts));
    }
  });

  async function setGenerations(generations) {
    const generationIds = generations.map(({ id }) => id);
    if (!hasChanged(generationIds)) return;
    body.hidden = generationIds.length < 2;
    placeholder.hidden = !body.hidden;
    const options = generationIds.map((id) => [id, `Generation ${id}`]);
    generationSelects.forEach((select, index) => setOptions(select, options, generationIds[index]));
    if (!body.hidden) await loadFronts();
  }

  return { element: createCard("Compare two generations", placeholder, body), setGenerations };
}

function setOptions(select, options, selectedValue) {
  setChildren(select, createOptions(options)).value = selectedValue;
}

function createBestValuesTable([front, referenceFront], objectives) {
  const rows = objectives.map((objective) => {
    const reference = findBestValue(referenceFront, objective);
    const value = findBestValue(front, objective);
    return [capitalise(objective), formatMetric(reference), formatMetric(value), computeDelta(reference, value).text];
  });
  const numericHeadings = [`Gen. ${referenceFront.generation}`, `Gen. ${front.generation}`, "Change"];
  const columns = [["Best available"], ...numericHeadings.map((heading) => [heading, "numeric"])];
  return createTable("Best values", columns, rows);
}
