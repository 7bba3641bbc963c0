// The form of one scenario. Whatever its controls cannot represent is kept, and edited, as JSON.

import { createHelpText } from "../components.js";
import { createElement } from "../dom.js";
import { capitalise } from "../format.js";
import {
  createChoiceControl,
  createJsonControl,
  createListControl,
  createNumberControl,
  createNumberMapControl,
  createTextControl,
  isObject,
  loadControls,
  readControls,
} from "./controls.js";
import { createRuleControls } from "./rules.js";

export const KIND_LABELS = new Map([
  ["for-you", "For you"],
  ["similar", "Similar items"],
  ["bought-together", "Bought together"],
  ["popular", "Popular"],
  ["new", "New"],
  ["recently-viewed", "Recently viewed"],
]);
const REPEATS_OPTIONS = [
  [null, "Default"],
  [true, "Allow"],
  [false, "Exclude"],
  ["only", "Only those"],
];
const OTHER_FIELDS_LABEL = "Other fields as JSON";

/**
 * Return `{ element, nameInput, readFields }` for the scenario `name` with `fields`. `element` is a form.
 * `readFields` throws an Error if the JSON is invalid.
 */
export function createEditor(name, fields, objectives) {
  const nameControl = createTextControl("Name", { required: true, maxlength: 255, value: name });
  const list = {
    kind: createChoiceControl("Kind", [...KIND_LABELS]),
    n: createNumberControl("Length", { min: 1, step: 1, placeholder: 10 }),
    window_days: createNumberControl("Window in days", { placeholder: 7 }),
    repeats: createChoiceControl("Items that the user had", REPEATS_OPTIONS),
  };
  const weightControls = objectives.map((objective) => [objective, createNumberControl(capitalise(objective))]);
  const priority = {
    priority: createNumberMapControl(Object.fromEntries(weightControls)),
    keep: createNumberMapControl({ accuracy: createNumberControl("Keep accuracy", { max: 1, placeholder: "0 to 1" }) }),
  };
  const filters = {
    category: createListControl("Categories"),
    min_price: createNumberControl("Minimum price"),
    max_price: createNumberControl("Maximum price"),
    max_per: createNumberMapControl({ category: createNumberControl("Most per category", { min: 1, step: 1 }) }),
  };
  const rules = createRuleControls();
  const controls = { ...list, ...(objectives.length ? priority : {}), ...filters, ...rules };
  const otherControl = createJsonControl(OTHER_FIELDS_LABEL, { placeholder: '{"where": {"brand": ["acme"]}}' });
  const otherFields = loadControls(controls, fields);
  if (Object.keys(otherFields).length) otherControl.load(otherFields);

  function readFields() {
    const [values, otherValues] = [readControls(controls), otherControl.read() ?? {}];
    if (!isObject(otherValues)) throw new Error(`“${OTHER_FIELDS_LABEL}” must be a JSON object.`);
    const repeatedName = Object.keys(otherValues).find((fieldName) => Object.hasOwn(values, fieldName));
    if (repeatedName) throw new Error(`${repeatedName} is set both in the form and in the JSON. Remove one of them.`);
    return { ...values, ...otherValues };
  }

  /** A value stays visible with another kind, since it would still be stored. */
  function updateWindowVisibility() {
    list.window_days.element.hidden = list.kind.read() !== "popular" && list.window_days.read() === undefined;
  }
  list.kind.input.addEventListener("input", updateWindowVisibility);
  updateWindowVisibility();

  const getElements = (controlsByName) => Object.values(controlsByName).map(({ element }) => element);
  const createGrid = (controlsByName) => createElement("div", { class: "field-grid" }, getElements(controlsByName));
  const createSection = (title, helpText, ...children) =>
    createElement("div", { class: "form-section" }, createElement("h3", {}, title), createHelpText(helpText), children);
  const addButtons = createElement(
    "div",
    { class: "actions" },
    Object.values(rules).map(({ addButton }) => addButton),
  );
  const element = createElement(
    "form",
    { id: "scenario-form", class: "card", "aria-label": "Scenario" },
    createElement("h2", {}, "Scenario"),
    createGrid({ name: nameControl, ...list }),
    createSection(
      "Rules",
      "Boosts multiply items' odds, pins fix a rank, and exclusions remove items.",
      getElements(rules),
      addButtons,
    ),
    createSection("Filters", "A request can narrow these, and never widen them.", createGrid(filters)),
    objectives.length > 0 &&
      createSection(
        "Priority",
        "Weights at any scale. With none, each user's own priority or the default applies.",
        createGrid(priority),
      ),
    otherControl.element,
  );
  return { element, nameInput: nameControl.input, readFields };
}
