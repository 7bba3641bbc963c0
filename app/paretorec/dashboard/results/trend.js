// The headline figures of an analytics report. The selected one is plotted over time.

import { createHelpText } from "../components.js";
import { createElement } from "../dom.js";
import { formatCompactNumber, formatPercent } from "../format.js";
import { createTooltipContent, ScatterPlot } from "../plot/scatter.js";
import { buildTimeSeriesData, computeDomainWithZero, parseTime } from "../plot/time-series.js";
import { FIGURES } from "./figures.js";

const INTERVAL_SECONDS = { hour: 3600, day: 86_400 };

/** Return `{ element, setReport }`. `setReport` takes a report, and the `interval` that it was requested with. */
export function createTrendCard() {
  const plot = new ScatterPlot("The selected figure over time.");
  const caption = createHelpText();
  let selectedFigure = FIGURES[0];
  let report, interval;

  const tiles = FIGURES.map((figure) => {
    const value = createElement("b");
    function onclick() {
      selectedFigure = figure;
      render();
    }
    return { figure, value, button: createElement("button", { onclick }, figure.label, " ", value) };
  });

  function buildPoint(row) {
    const options = { dateStyle: "medium", timeStyle: interval === "hour" ? "short" : undefined, timeZone: "UTC" };
    const renderTooltip = () =>
      createTooltipContent(
        `${new Date(row.start).toLocaleString("en-GB", options)} UTC`,
        FIGURES.map(({ label, format }) => [label, format(row)]),
      );
    return { x: parseTime(row.start), y: row.lists ? row[selectedFigure.field] : null, renderTooltip };
  }

  function render() {
    for (const { figure, value, button } of tiles) {
      value.textContent = figure.format(report.totals);
      button.ariaPressed = figure === selectedFigure;
    }
    const { label, description, isRate } = selectedFigure;
    const points = report.by_time.map(buildPoint);
    const domain = computeDomainWithZero(points.map(({ y }) => y ?? 0));
    const yAxis = { title: label, domain, formatTick: isRate ? formatPercent : formatCompactNumber };
    const options = { barSeconds: isRate ? 0 : INTERVAL_SECONDS[interval], isUtc: true };
    plot.setData(buildTimeSeriesData([{ className: "series-1", points }], yAxis, options));
    caption.textContent = description;
  }

  function setReport(newReport, newInterval) {
    [report, interval] = [newReport, newInterval];
    render();
  }

  const buttons = tiles.map(({ button }) => button);
  const tileGroup = createElement("div", { class: "figure-tiles", role: "group", "aria-label": "Totals" }, buttons);
  const attributes = { class: "card time-series", "aria-label": "Over time" };
  return { element: createElement("section", attributes, tileGroup, plot.element, caption), setReport };
}
