// Plots of values over time, as lines with optional intervals or as bars. Times are Unix seconds.

import { createSvgElement } from "../dom.js";
import { computeDomain } from "./scales.js";

const DAY_SECONDS = 86_400;
const TICK_STEPS_SECONDS = [
  ...[1, 2, 5, 10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60),
  ...[1, 2, 3, 6, 12].map((hours) => hours * 3600),
  ...[1, 2, 7, 14, 28, 56, 112].map((days) => days * DAY_SECONDS),
];
const BAR_WIDTH_FRACTION = 0.8;

/** Return an ISO timestamp as Unix seconds. */
export const parseTime = (timestamp) => Date.parse(timestamp) / 1000;

/**
 * Return the data for `ScatterPlot.setData`. Each of `series` is `{ className, points }`, and a point is
 * `{ x, y, renderTooltip }` with an optional `interval`. A null `y` leaves a gap. Values outside `yAxis.domain` are
 * drawn at its edge. With `barSeconds`, each point is a bar of that duration. `isUtc` labels the ticks in UTC.
 */
export function buildTimeSeriesData(series, yAxis, { barSeconds = 0, isUtc = false } = {}) {
  const times = series.flatMap(({ points }) => points.map(({ x }) => x));
  const padding = barSeconds / 2 || (Math.max(...times) > Math.min(...times) ? 0 : 30);
  const xDomain = [Math.min(...times) - padding, Math.max(...times) + padding];
  const clamp = (value) => Math.min(Math.max(value, yAxis.domain[0]), yAxis.domain[1]);

  function renderUnderlay({ scale: scaleX }, { scale }) {
    const scaleY = (value) => scale(clamp(value));
    const renderSeries = barSeconds ? (points) => createBars(points, scaleX, scaleY, barSeconds) : createLines;
    return series.map(({ className, points }) =>
      createSvgElement("g", { class: className }, renderSeries(points, scaleX, scaleY)),
    );
  }

  // These are the targets of the pointer and the arrow keys, and are not drawn.
  const markers = series.flatMap(({ points }, index) =>
    points
      .filter(({ y }) => y !== null)
      .map((point) => ({
        ...point,
        y: clamp(point.y),
        key: `${index} ${point.x}`,
        shape: "dot",
        series: "time-point",
      })),
  );
  return { axes: { x: buildTimeAxis(xDomain, isUtc), y: yAxis }, points: markers, renderUnderlay };
}

/** Return a domain that covers `values` and zero, and starts at zero if no value is negative. */
export function computeDomainWithZero(values) {
  const [min, max] = computeDomain([0, ...values]);
  return values.some((value) => value < 0) ? [min, max] : [0, values.some(Boolean) ? max : 1];
}

function buildTimeAxis(domain, isUtc) {
  const offsetSeconds = isUtc ? 0 : -60 * new Date(domain[1] * 1000).getTimezoneOffset();
  function computeTicks([min, max], maxIntervalCount) {
    const step = TICK_STEPS_SECONDS.find((seconds) => seconds * maxIntervalCount >= max - min) ?? 365 * DAY_SECONDS;
    const firstTick = Math.ceil((min + offsetSeconds) / step) * step - offsetSeconds;
    return Array.from({ length: Math.floor((max - firstTick) / step) + 1 }, (_, index) => firstTick + index * step);
  }
  function formatTick(time) {
    const shiftedTime = time + offsetSeconds;
    const timeOptions = { timeStyle: shiftedTime % 60 ? "medium" : "short" };
    const options = shiftedTime % DAY_SECONDS ? timeOptions : { day: "numeric", month: "short" };
    return new Date(shiftedTime * 1000).toLocaleString("en-GB", { ...options, timeZone: "UTC" });
  }
  return { title: isUtc ? "Time (UTC)" : "Time", domain, computeTicks, formatTick };
}

function createBars(points, scaleX, scaleY, barSeconds) {
  const width = (scaleX(barSeconds) - scaleX(0)) * BAR_WIDTH_FRACTION;
  return points.map(({ x, y }) => {
    const [top, bottom] = [scaleY(Math.max(y, 0)), scaleY(Math.min(y, 0))];
    return createSvgElement("rect", { class: "bar", x: scaleX(x) - width / 2, y: top, width, height: bottom - top });
  });
}

/** Return an interval band, a line and a final dot for each run of consecutive `points` that have a value. */
function createLines(points, scaleX, scaleY) {
  const runs = [[]];
  for (const point of points) {
    if (point.y === null) runs.push([]);
    else runs.at(-1).push(point);
  }
  const formatCoordinates = (run, getValue) => run.map((point) => `${scaleX(point.x)},${scaleY(getValue(point))}`);
  function createBand(run) {
    const [lowerEdge, upperEdge] = [0, 1].map((bound) => formatCoordinates(run, ({ interval }) => interval[bound]));
    return createSvgElement("polygon", { class: "band", points: [...lowerEdge, ...upperEdge.reverse()].join(" ") });
  }
  return runs
    .filter((run) => run.length)
    .map((run) => [
      run[0].interval && createBand(run),
      createSvgElement("polyline", { class: "time-line", points: formatCoordinates(run, ({ y }) => y).join(" ") }),
      createSvgElement("circle", { class: "line-end", cx: scaleX(run.at(-1).x), cy: scaleY(run.at(-1).y), r: 4 }),
    ]);
}
