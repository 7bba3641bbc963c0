// A scatter plot of the front and its baselines on two objectives, coloured by a third.

import { createField, createSelect } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { formatExposureRows } from "../exposure.js";
import { capitalise, formatCount, formatPercentTick, formatSignedNumber } from "../format.js";
import { computeDelta, computeObjectiveDeltas, findBestValue, getReferenceValues } from "../metric-deltas.js";
import { createLegendEntry } from "../plot/marks.js";
import { COLOUR_SCALE_GRADIENT, createLinearScale, interpolateColour } from "../plot/scales.js";
import { createTooltipContent, ScatterPlot } from "../plot/scatter.js";
import { getBaselines } from "./baselines.js";

const CHANNEL_LABELS = { x: "Across", y: "Up", colour: "Colour" };

/** The objective of each visual channel, and the checkbox's state. Module-level, so that it persists across views. */
const chartSettings = { x: null, y: null, colour: null, showAllBaselines: false };

/** Return `{ element, setXObjective }`. `setXObjective(objective)` is ignored for the objective on the y axis. */
export function createFrontChart(priorityState, signal) {
  const { front } = priorityState;
  const referenceValues = getReferenceValues(front);
  const channels = Object.keys(CHANNEL_LABELS).slice(0, front.objectives.length);
  if (!channels.every((channel) => front.objectives.includes(chartSettings[channel]))) {
    Object.assign(chartSettings, getDefaultChannels(front));
  }

  const plot = new ScatterPlot("The available hybrids.", (hybridId) =>
    priorityState.selectHybrid(hybridId, { favour: chartSettings.x }),
  );
  const legend = createElement("div", { class: "legend" });
  const objectiveOptions = front.objectives.map((objective) => [objective, capitalise(objective)]);
  const channelSelects = channels.map((channel) =>
    createSelect({ onchange: ({ target }) => assignChannel(channel, target.value) }, objectiveOptions),
  );
  const showAllCheckbox = createElement("input", {
    type: "checkbox",
    checked: chartSettings.showAllBaselines,
    onchange: handleShowAllChange,
  });
  const showAllText = createElement("span");
  const showAllLabel = createElement("label", { class: "checkbox-field" }, showAllCheckbox, showAllText);

  function handleShowAllChange({ target }) {
    chartSettings.showAllBaselines = target.checked;
    renderChart();
  }

  /** If another channel already displays `objective`, the two channels swap objectives. */
  function assignChannel(channel, objective) {
    const previousChannel = channels.find((candidate) => chartSettings[candidate] === objective);
    if (previousChannel) chartSettings[previousChannel] = chartSettings[channel];
    chartSettings[channel] = objective;
    renderChart();
  }

  const computeCoordinate = (objective, value) => computeDelta(referenceValues[objective], value).delta;

  const buildAxis = (objective) => ({
    title: capitalise(objective),
    formatTick: referenceValues[objective] ? formatPercentTick : formatSignedNumber,
  });

  /** `measurement` is a hybrid or a baseline. */
  function buildPoint(title, measurement, properties) {
    const [x, y] = [chartSettings.x, chartSettings.y].map((objective) =>
      computeCoordinate(objective, measurement.expected[objective]),
    );
    function renderTooltip() {
      const deltas = computeObjectiveDeltas(front, measurement);
      const rows = deltas.map(({ objective, text, variant }) => [capitalise(objective), text, variant]);
      return createTooltipContent(title, [...formatExposureRows(measurement.exposure), ...rows]);
    }
    return { x, y, renderTooltip, ...properties };
  }

  function renderChart() {
    channels.forEach((channel, index) => (channelSelects[index].value = chartSettings[channel]));
    const colourObjective = channels.includes("colour") ? chartSettings.colour : chartSettings.y;
    const colourValues = front.hybrids.map(({ expected }) => expected[colourObjective]);
    const colourDomain = [Math.min(...colourValues), Math.max(...colourValues)];
    const colourScale = createLinearScale(colourDomain, [0, 1]);
    const hybridPoints = front.hybrids.map((hybrid) =>
      buildPoint(`Hybrid ${hybrid.id}`, hybrid, {
        id: hybrid.id,
        shape: "dot",
        series: "hybrid",
        fill: interpolateColour(colourScale(hybrid.expected[colourObjective])),
        label: hybrid.id === 0 ? "Most accurate" : null,
      }),
    );

    const baselines = getBaselines(front);
    const strongBaselines = filterStrongBaselines(front, baselines);
    const baselinePoints = (chartSettings.showAllBaselines ? baselines : strongBaselines).map((baseline) =>
      buildPoint(baseline.title, baseline, {
        shape: baseline.isConstituent ? "square" : "diamond",
        series: "baseline",
        label: baseline.name,
      }),
    );
    const weakBaselineCount = baselines.length - strongBaselines.length;
    showAllText.textContent = `Show ${formatCount(weakBaselineCount, "weaker ones")}`;
    showAllLabel.hidden = weakBaselineCount === 0;

    plot.setData({
      axes: { x: buildAxis(chartSettings.x), y: buildAxis(chartSettings.y) },
      points: [...hybridPoints, ...baselinePoints],
      paretoSeries: ["hybrid"],
    });
    renderLegend(colourObjective, colourDomain);
    renderSelection();
  }

  function renderLegend(colourObjective, colourDomain) {
    const [minText, maxText] = colourDomain.map((value) => computeDelta(referenceValues[colourObjective], value).text);
    const colourBar = createElement("i", { class: "colour-bar", style: { background: COLOUR_SCALE_GRADIENT } });
    setChildren(
      legend,
      createElement("span", {}, `${capitalise(colourObjective)} ${minText}`, colourBar, maxText),
      createLegendEntry("ring", "selection-ring", "Chosen"),
      createLegendEntry("square", "baseline", "One algorithm alone"),
      createLegendEntry("diamond", "baseline", "Other strategy"),
      createLegendEntry("line", "pareto-line", "Best on these two"),
      createLegendEntry("line", "floor-line", "Floor to keep"),
    );
  }

  /** Return the coordinate of the `keep` floor on `objective`, or NaN if it has none. */
  function computeFloor(objective) {
    const fraction = priorityState.keep[objective];
    const bestValue = findBestValue(front, objective);
    return fraction ? computeCoordinate(objective, bestValue - (1 - fraction) * Math.abs(bestValue)) : NaN;
  }

  function renderSelection() {
    const floor = { x: computeFloor(chartSettings.x), y: computeFloor(chartSettings.y) };
    plot.setSelection({ id: priorityState.hybrid.id, floor });
  }

  const channelFields = channels.map((channel, index) => createField(CHANNEL_LABELS[channel], channelSelects[index]));
  const element = createElement(
    "section",
    { class: "card front-chart", "aria-label": "The front" },
    createElement(
      "h2",
      {},
      `${formatCount(front.hybrids.length, "hybrids")} available`,
      createElement("small", {}, "Click one to choose it"),
    ),
    createElement("div", { class: "controls" }, channelFields, showAllLabel),
    plot.element,
    legend,
  );
  renderChart();
  priorityState.subscribe(renderSelection, signal);
  return { element, setXObjective: (objective) => objective !== chartSettings.y && assignChannel("x", objective) };
}

function getDefaultChannels({ objectives }) {
  const preferenceOrder = [...new Set(["revenue", "novelty", ...objectives])];
  const [x, colour] = preferenceOrder.filter((objective) => objective !== "accuracy" && objectives.includes(objective));
  return { x, y: "accuracy", colour };
}

/**
 * Return the best constituent, the best other strategy, and every baseline within the front's range of accuracy.
 * Weaker baselines would stretch the axes and compress the front.
 */
function filterStrongBaselines(front, baselines) {
  const minAccuracy = front.hybrids.at(-1).expected.accuracy;
  const bestBaselines = [
    baselines.find(({ isConstituent }) => isConstituent),
    baselines.find(({ isConstituent }) => !isConstituent),
  ];
  return baselines.filter((baseline) => bestBaselines.includes(baseline) || baseline.expected.accuracy >= minAccuracy);
}
