// An experiment's history: each arm's lift with its interval and, under adaptive allocation, its share of new users.

import { createCard, createHelpText } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { formatDateTime, formatInteger, formatPercent, formatPercentDelta, formatPercentTick } from "../format.js";
import { createLegendEntry } from "../plot/marks.js";
import { createTooltipContent, ScatterPlot } from "../plot/scatter.js";
import { buildTimeSeriesData, computeDomainWithZero, parseTime } from "../plot/time-series.js";
import { formatInterval, getLiftVariant, METRICS } from "./descriptions.js";

const LIFT_CAPTION =
  "Each band is a 95% interval that stays valid however often you look. An arm beats the control once its whole " +
  "band is above zero.";
const SHARE_CAPTION = "New users go increasingly to the best arm. Enrolled users never move.";
/** The first intervals are far wider than the latest, so the axis covers only this multiple of the latest. */
const MAX_DOMAIN_FACTOR = 2;

/** Return `{ element, setReport }`. */
export function createHistoryCharts() {
  const liftChart = createChart("Lift over time", LIFT_CAPTION);
  const shareChart = createChart("Share of new users", SHARE_CAPTION);

  function setReport({ arms, history, metric, allocation }) {
    const buildSeries = (getValues) =>
      arms.map(({ name }, index) => ({
        name,
        className: `series-${index}`,
        points: history.map(({ time, arms: results }) => ({
          x: parseTime(time),
          ...getValues(results[index]),
          renderTooltip: () => renderTooltip(time, results[index], metric),
        })),
      }));
    const getLift = ({ metrics }) => ({ y: metrics[metric].lift, interval: metrics[metric].lift_interval });
    const liftSeries = buildSeries(getLift).slice(1);
    const title = `Lift in ${METRICS[metric].label.toLowerCase()}`;
    liftChart.setSeries(liftSeries, { title, formatTick: formatPercentTick, domain: computeLiftDomain(liftSeries) });
    const shareSeries = allocation === "adaptive" ? buildSeries(({ share }) => ({ y: share })) : [];
    shareChart.setSeries(shareSeries, { title: "Share", formatTick: formatPercent, domain: [0, 1] });
  }

  return { element: createElement("div", { class: "stack" }, liftChart.element, shareChart.element), setReport };
}

/** Return `{ element, setSeries }`. The card is hidden while no series has a value. */
function createChart(title, caption) {
  const plot = new ScatterPlot(`${title}.`);
  const legend = createElement("div", { class: "legend" });
  const element = createCard(title, createHelpText(caption), plot.element, legend);
  element.classList.add("time-series");

  function setSeries(series, yAxis) {
    element.hidden = !series.some(({ points }) => points.some(({ y }) => y !== null));
    if (element.hidden) return;
    plot.setData(buildTimeSeriesData(series, yAxis));
    const entries = series.map(({ name, className }) => createLegendEntry("line", `time-line ${className}`, name));
    setChildren(legend, entries);
  }

  return { element, setSeries };
}

function computeLiftDomain(series) {
  const intervalsBySeries = series.map(({ points }) => points.map(({ interval }) => interval).filter(Boolean));
  const latestBounds = intervalsBySeries.flatMap((intervals) => intervals.at(-1) ?? []);
  const limit = MAX_DOMAIN_FACTOR * Math.max(0, ...latestBounds.map(Math.abs));
  return computeDomainWithZero(intervalsBySeries.flat(2).map((bound) => Math.min(Math.max(bound, -limit), limit)));
}

function renderTooltip(time, { name, users, share, metrics }, metric) {
  const { lift, lift_interval: interval } = metrics[metric];
  const liftRows = interval && [
    ["Lift", formatPercentDelta(lift), getLiftVariant(interval)],
    ["Interval", formatInterval(interval)],
  ];
  return createTooltipContent(name, [
    ["Time", formatDateTime(time)],
    ...(liftRows ?? []),
    ["Users", formatInteger(users)],
    ["Share", formatPercent(share)],
  ]);
}
