// The priority panel: a weight slider for each objective, and sliders for the `keep` floors.

import { createCard } from "./components.js";
import { createElement } from "./dom.js";
import { capitalise, formatInteger, formatPercent } from "./format.js";
import { getObjectiveDescription } from "./labels.js";
import { formatHeadline } from "./metric-deltas.js";
import { MAX_WEIGHT } from "./priority-state.js";

/** Return a card of sliders bound to `priorityState`, with the `actions` elements below them. */
export function createSliderPanel(priorityState, signal, ...actions) {
  const { objectives } = priorityState.front;
  const weightSliders = objectives.map((objective) => createWeightSlider(priorityState, objective));
  const keepSliders = objectives.map((objective) => ({ objective, ...createKeepSlider(priorityState, objective) }));
  // A priority stored through the API may have floors on other objectives too. Once visible, a slider stays visible.
  const visibleKeepObjectives = new Set(["accuracy"]);
  const errorAlert = createElement("p", { class: "status-message danger", role: "alert" });
  // Repeats the headline or the error on narrow screens, where neither is in the viewport with the sliders.
  const stickyHeadline = createElement("p", { class: "sticky-headline", "aria-hidden": "true" });

  priorityState.subscribe(() => {
    const { front, hybrid, priority, keep, errorMessage } = priorityState;
    stickyHeadline.textContent = errorMessage ?? formatHeadline(front, hybrid, priority);
    stickyHeadline.classList.toggle("danger", Boolean(errorMessage));
    for (const objective of Object.keys(keep)) visibleKeepObjectives.add(objective);
    for (const { objective, element } of keepSliders) element.hidden = !visibleKeepObjectives.has(objective);
    for (const slider of [...weightSliders, ...keepSliders]) slider.render();
    errorAlert.textContent = errorMessage ?? "";
  }, signal);

  const getElements = (sliders) => sliders.map(({ element }) => element);
  const panel = createCard(
    "Priority",
    stickyHeadline,
    getElements(weightSliders),
    createElement("hr"),
    getElements(keepSliders),
    errorAlert,
    actions,
  );
  panel.classList.add("slider-panel");
  return panel;
}

function createWeightSlider(priorityState, objective) {
  return createSlider({
    label: capitalise(objective),
    description: getObjectiveDescription(objective),
    range: { min: 0, max: MAX_WEIGHT },
    getValue: () => priorityState.priority[objective],
    setValue: (weight) => priorityState.setWeight(objective, weight),
    formatValue: formatInteger,
  });
}

/** The slider's minimum is below every hybrid's value, and represents no floor. */
function createKeepSlider(priorityState, objective) {
  const values = priorityState.front.hybrids.map(({ expected }) => expected[objective]);
  const bestValue = Math.max(...values);
  const worstFraction = 1 - (bestValue - Math.min(...values)) / (Math.abs(bestValue) || 1);
  const minPercent = Math.max(0, Math.floor(worstFraction * 100) - 1);
  return createSlider({
    label: `Keep ${objective}`,
    description: `At least this share of the best ${objective}`,
    range: { min: minPercent, max: 100, step: 0.1 },
    getValue: () => (priorityState.keep[objective] ?? 0) * 100,
    setValue: (percent) =>
      priorityState.setKeep(objective, percent > minPercent ? Math.round(percent * 10) / 1000 : null),
    formatValue: (percent) => (percent > minPercent ? formatPercent(percent / 100) : "no floor"),
  });
}

function createSlider({ label, description, range, getValue, setValue, formatValue }) {
  const input = createElement("input", { type: "range", "aria-label": label, ...range });
  const valueLabel = createElement("span", { class: "value", "aria-hidden": "true" });
  function render() {
    input.value = getValue();
    input.style.setProperty("--fill-percent", `${((input.value - range.min) / (range.max - range.min)) * 100}%`);
    valueLabel.textContent = input.ariaValueText = formatValue(input.valueAsNumber);
  }
  input.addEventListener("input", () => {
    setValue(input.valueAsNumber);
    render();
  });
  const children = [createElement("strong", {}, label), valueLabel, input, createElement("small", {}, description)];
  return { element: createElement("label", { class: "slider" }, children), render };
}
