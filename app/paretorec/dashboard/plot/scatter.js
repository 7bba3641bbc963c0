// A scatter plot that re-renders at its pixel size on resize, with pointer and keyboard navigation.

import { createElement, createSvgElement, setChildren } from "../dom.js";
import { createAxes, createFloorRegions, createMarker, createParetoLine, createPointLabels } from "./marks.js";
import { computeDomain, createLinearScale } from "./scales.js";

const HIT_RADIUS_PX = 22;
const CURSOR_OFFSETS_BY_KEY = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1, PageUp: 10, PageDown: -10 };

export class ScatterPlot {
  #svg = createSvgElement("svg", { "aria-hidden": "true" });
  #tooltip = createElement("div", { class: "tooltip", role: "status", hidden: true });
  #floorLayer = createSvgElement("g");
  #selectionRing = createMarker("ring", { class: "selection-ring" });
  #cursorRing = createMarker("ring", { class: "cursor-ring", visibility: "hidden" });
  #points = [];
  #selection = {};
  #data;
  #layout;
  #activePoint;

  /** `label` is the accessible name. The optional `onSelect` receives the `id` of a point chosen by click or key. */
  constructor(label, onSelect) {
    const keyboardHelp = `Arrow keys go from point to point${onSelect ? ", and Enter chooses one" : ""}.`;
    const selectActivePoint = () => this.#activePoint?.id != null && onSelect?.(this.#activePoint.id);
    const attributes = {
      class: "plot",
      tabindex: 0,
      role: "application",
      "aria-label": `${label} ${keyboardHelp}`,
      onpointermove: (event) => this.#setActivePoint(this.#findNearestPoint(event)),
      onpointerleave: () => this.#setActivePoint(null),
      onblur: () => this.#setActivePoint(null),
      onclick: (event) => {
        this.#setActivePoint(this.#findNearestPoint(event));
        selectActivePoint();
      },
      onkeydown: (event) => {
        if (event.key in CURSOR_OFFSETS_BY_KEY) this.#moveCursor(CURSOR_OFFSETS_BY_KEY[event.key]);
        else if (["Enter", " "].includes(event.key)) selectActivePoint();
        else if (event.key === "Escape") this.#setActivePoint(null);
        else return;
        event.preventDefault();
      },
    };
    this.element = createElement("div", attributes, this.#svg, this.#tooltip);
    new ResizeObserver(() => this.#render()).observe(this.element);
  }

  /**
   * Render `data`, which is `{ axes: { x, y }, points, paretoSeries }`. An axis is `{ title, formatTick }`.
   * A point is `{ x, y, shape, series, renderTooltip }`, with an optional `fill`, `label`, and `id` that makes it
   * selectable. `series` is its CSS class. Each series in `paretoSeries` gets a line through its non-dominated points.
   * An axis may fix its `domain`. The optional `data.renderUnderlay(xAxis, yAxis)` returns elements to draw first.
   * A point with a `key` keeps the cursor when the data is replaced.
   */
  setData(data) {
    this.#data = data;
    this.#render();
  }

  /** Highlight the point with `selection.id`, and shade values below `selection.floor.x` and `selection.floor.y`. */
  setSelection(selection) {
    this.#selection = selection;
    if (!this.#layout) return;
    const { plotArea, xAxis, yAxis } = this.#layout;
    const point = this.#findSelectedPoint();
    this.#selectionRing.style.display = point ? "" : "none";
    if (point) this.#selectionRing.style.translate = `${point.left}px ${point.top}px`;
    const { floor } = selection;
    setChildren(this.#floorLayer, createFloorRegions(plotArea, xAxis.scale(floor?.x), yAxis.scale(floor?.y)));
  }

  #render() {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width || !this.#data) return;
    const { axes, points, paretoSeries = [], renderUnderlay } = this.#data;
    const plotArea = { left: 64, right: width - 10, top: 12, bottom: height - 42 };
    const buildAxis = (dimension, pixelRange) => {
      const domain = axes[dimension].domain ?? computeDomain(points.map((point) => point[dimension]));
      return { ...axes[dimension], domain, scale: createLinearScale(domain, pixelRange) };
    };
    const xAxis = buildAxis("x", [plotArea.left, plotArea.right]);
    const yAxis = buildAxis("y", [plotArea.bottom, plotArea.top]);
    this.#layout = { plotArea, xAxis, yAxis };
    this.#points = points.map((point) => ({ ...point, left: xAxis.scale(point.x), top: yAxis.scale(point.y) }));

    const getSeriesPoints = (series) => this.#points.filter((point) => point.series === series);
    const paretoLines = paretoSeries.map((series) => createParetoLine(getSeriesPoints(series), series));
    const markers = this.#points.map(({ shape, series, fill, id, left, top }) =>
      createMarker(shape, { class: series, fill, "data-id": id, transform: `translate(${left} ${top})` }),
    );
    const overlay = [createPointLabels(this.#points, plotArea), this.#cursorRing, this.#selectionRing];
    const underlay = [createAxes(plotArea, xAxis, yAxis), renderUnderlay?.(xAxis, yAxis), this.#floorLayer];
    setChildren(this.#svg, underlay, paretoLines, markers, overlay);
    this.#setActivePoint(this.#points.find(({ key }) => key && key === this.#activePoint?.key));
    this.setSelection(this.#selection);
  }

  #findSelectedPoint() {
    return this.#points.find(({ id }) => id != null && id === this.#selection.id);
  }

  #findNearestPoint({ clientX, clientY }) {
    const bounds = this.element.getBoundingClientRect();
    const computeDistance = ({ left, top }) => Math.hypot(bounds.left + left - clientX, bounds.top + top - clientY);
    return this.#points
      .filter((point) => computeDistance(point) < HIT_RADIUS_PX)
      .sort((a, b) => computeDistance(a) - computeDistance(b))[0];
  }

  /** Move by `offset` points in order of x, starting from the active point or else the selected one. */
  #moveCursor(offset) {
    const sortedPoints = this.#points.toSorted((a, b) => a.x - b.x);
    const startIndex = sortedPoints.indexOf(this.#activePoint ?? this.#findSelectedPoint());
    this.#setActivePoint(sortedPoints[Math.max(0, Math.min(sortedPoints.length - 1, startIndex + offset))]);
  }

  /** Move the cursor ring and the tooltip to `point`, or hide them if there is none. */
  #setActivePoint(point) {
    if (point && point === this.#activePoint) return;
    this.#activePoint = point;
    this.#tooltip.hidden = !point;
    this.#cursorRing.setAttribute("visibility", point ? "visible" : "hidden");
    this.element.classList.toggle("selectable", point?.id != null);
    if (!point) return;
    this.#cursorRing.setAttribute("transform", `translate(${point.left} ${point.top})`);
    const { offsetWidth: width, offsetHeight: height } = setChildren(this.#tooltip, point.renderTooltip());
    const left = point.left + width + 16 < this.element.clientWidth ? point.left + 16 : point.left - width - 16;
    const top = Math.min(point.top - 12, this.element.clientHeight - height);
    Object.assign(this.#tooltip.style, { left: `${Math.max(0, left)}px`, top: `${Math.max(0, top)}px` });
  }
}

/** Return the child elements of a tooltip. `rows` is an array of `[label, text, className]`. */
export function createTooltipContent(title, rows) {
  const entries = rows.map(([label, text, className]) => [
    createElement("dt", {}, label),
    createElement("dd", { class: className }, text),
  ]);
  return [createElement("strong", {}, title), createElement("dl", {}, entries)];
}
