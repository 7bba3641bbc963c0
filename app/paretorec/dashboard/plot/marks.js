// SVG elements of a plot. A point has data coordinates `x` and `y`, and pixel coordinates `left` and `top`.
// `plotArea` is `{ left, right, top, bottom }` in pixels.

import { createElement, createSvgElement } from "../dom.js";
import { computeTicks } from "./scales.js";

const MARKER_PATHS = {
  dot: "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
  square: "M-4.5-4.5h9v9h-9z",
  diamond: "M0-6.5 6.5 0 0 6.5-6.5 0z",
  line: "M-11 0h22",
  ring: "M-9 0a9 9 0 1 0 18 0a9 9 0 1 0-18 0",
};
const MARKER_RADIUS_PX = 6;
const CHARACTER_WIDTH_PX = 6.4;
const LINE_HEIGHT_PX = 14;
/** Relative to covering an unlabelled point. A label next to another labelled point is ambiguous. */
const LABELLED_POINT_OVERLAP_COST = 5;

/** Return an SVG path centred on the origin. `shape` is a key of MARKER_PATHS. */
export const createMarker = (shape, attributes) => createSvgElement("path", { d: MARKER_PATHS[shape], ...attributes });

/** Return a legend entry: a marker with the CSS class `className`, followed by `label`. */
export function createLegendEntry(shape, className, label) {
  const marker = createMarker(shape, { class: className });
  return createElement(
    "span",
    {},
    createSvgElement("svg", { viewBox: "-11 -11 22 22", "aria-hidden": "true" }, marker),
    label,
  );
}

/**
 * Return nested arrays of grid lines, tick labels and titles. An axis is `{ title, formatTick, domain, scale }`, with
 * an optional `computeTicks` that replaces the default.
 */
export function createAxes({ left, right, top, bottom }, xAxis, yAxis) {
  const createGridLine = (value, endpoints) =>
    createSvgElement("line", { class: value === 0 ? "grid-line zero" : "grid-line", ...endpoints });
  const createText = (text, attributes) => createSvgElement("text", { "text-anchor": "middle", ...attributes }, text);
  const getTicks = (axis, intervalCount) =>
    (axis.computeTicks ?? computeTicks)(axis.domain, Math.max(4, intervalCount));
  return [
    getTicks(xAxis, (right - left) / 70).map((value) => [
      createGridLine(value, { x1: xAxis.scale(value), x2: xAxis.scale(value), y1: top, y2: bottom }),
      createText(xAxis.formatTick(value), { x: xAxis.scale(value), y: bottom + 17 }),
    ]),
    getTicks(yAxis, (bottom - top) / 40).map((value) => [
      createGridLine(value, { x1: left, x2: right, y1: yAxis.scale(value), y2: yAxis.scale(value) }),
      createText(yAxis.formatTick(value), { x: left - 8, y: yAxis.scale(value) + 4, "text-anchor": "end" }),
    ]),
    createText(xAxis.title, { class: "title", x: (left + right) / 2, y: bottom + 37 }),
    createText(yAxis.title, { class: "title", transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }),
  ];
}

/** Return paths that shade the plot left of pixel `floorX` and below pixel `floorY`. NaN means no floor. */
export function createFloorRegions({ left, right, top, bottom }, floorX, floorY) {
  const createRegion = (boundaryPath, closingPath) => [
    createSvgElement("path", { class: "excluded-region", d: `${boundaryPath}${closingPath}z` }),
    createSvgElement("path", { class: "floor-line", d: boundaryPath }),
  ];
  return [
    floorX > left && createRegion(`M${floorX} ${top}V${bottom}`, `H${left}V${top}`),
    floorY < bottom && createRegion(`M${left} ${floorY}H${right}`, `V${bottom}H${left}`),
  ];
}

/** Return a polyline through the `points` that are non-dominated on the two axes. */
export function createParetoLine(points, series) {
  const nonDominatedPoints = [];
  for (const point of points.toSorted((a, b) => b.x - a.x || b.y - a.y)) {
    if (!nonDominatedPoints.length || point.y > nonDominatedPoints.at(-1).y) nonDominatedPoints.push(point);
  }
  const coordinates = nonDominatedPoints.map(({ left, top }) => `${left},${top}`).join(" ");
  return createSvgElement("polyline", { class: `pareto-line ${series}`, points: coordinates });
}

/**
 * Return a text element, or null, for each of `points`. A label takes the side of its point with the lowest overlap
 * cost, and is omitted if every side overlaps another label or leaves `plotArea`.
 */
export function createPointLabels(points, plotArea) {
  const occupiedBoxes = [];
  const isInsidePlot = ({ left, right, top, bottom }) =>
    left > plotArea.left && right < plotArea.right && top > -4 && bottom < plotArea.bottom;

  return points.map((point) => {
    if (!point.label) return null;
    const [labelBox] = getCandidateLabelBoxes(point)
      .filter(isInsidePlot)
      .filter((box) => !occupiedBoxes.some((occupiedBox) => isOverlapping(box, occupiedBox)))
      .sort((a, b) => computeOverlapCost(a, points) - computeOverlapCost(b, points));
    if (!labelBox) return null;
    occupiedBoxes.push(labelBox);
    const { left, right, bottom, anchor } = labelBox;
    const x = { start: left, middle: point.left, end: right }[anchor];
    return createSvgElement("text", { class: "label", x, y: bottom - 3, "text-anchor": anchor }, point.label);
  });
}

/** Return the label's bounding boxes to the right of, to the left of, above and below `point`. */
function getCandidateLabelBoxes(point) {
  const width = point.label.length * CHARACTER_WIDTH_PX;
  const offsets = [
    [10, -LINE_HEIGHT_PX / 2, "start"],
    [-width - 10, -LINE_HEIGHT_PX / 2, "end"],
    [-width / 2, -LINE_HEIGHT_PX - 9, "middle"],
    [-width / 2, 9, "middle"],
  ];
  return offsets.map(([offsetX, offsetY, anchor]) => {
    const [left, top] = [point.left + offsetX, point.top + offsetY];
    return { left, top, right: left + width, bottom: top + LINE_HEIGHT_PX, anchor };
  });
}

function computeOverlapCost(labelBox, points) {
  return points
    .filter((point) => isOverlapping(labelBox, getMarkerBox(point)))
    .reduce((cost, { label }) => cost + (label ? LABELLED_POINT_OVERLAP_COST : 1), 0);
}

const getMarkerBox = ({ left, top }) => ({
  left: left - MARKER_RADIUS_PX,
  right: left + MARKER_RADIUS_PX,
  top: top - MARKER_RADIUS_PX,
  bottom: top + MARKER_RADIUS_PX,
});

const isOverlapping = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
