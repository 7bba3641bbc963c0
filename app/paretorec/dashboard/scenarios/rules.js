// The controls of a scenario's boosts, pins and exclusions.

import { createElement } from "../dom.js";
import {
  createJsonControl,
  createListControl,
  createNumberControl,
  createTextControl,
  createTimeControl,
  isObject,
  loadControls,
  readControls,
} from "./controls.js";

/** Return a control for the `where` of a rule that has one condition. */
function createConditionControl() {
  const name = createTextControl("Attribute", { placeholder: "category", maxlength: 255 });
  const values = createListControl("Values");
  function load(where) {
    const entries = isObject(where) ? Object.entries(where) : [];
    return entries.length === 1 && name.load(entries[0][0]) && values.load(entries[0][1]);
  }
  const read = () => values.read() && { [name.read() ?? "category"]: values.read() };
  return { element: [name.element, values.element], input: values.input, load, read };
}

/** Return the controls that select a rule's items. It needs a condition, item ids or both. */
function createMatchControls(rule) {
  const [where, itemIds] = [createConditionControl(), createListControl("Item ids")];
  where.input.required = !rule?.item_ids;
  itemIds.input.addEventListener("input", () => (where.input.required = !itemIds.read()));
  return { where, item_ids: itemIds };
}

/** For each request field, the title of one of its rules and a function that returns that rule's controls. */
const RULE_TYPES = {
  boosts: {
    title: "Boost",
    createControls: (rule) => ({
      ...createMatchControls(rule),
      factor: createNumberControl("Factor (below 1 buries)", { required: true, value: 2 }),
    }),
  },
  pins: {
    title: "Pin",
    createControls: () => ({
      item_id: createTextControl("Item id", { required: true, maxlength: 255 }),
      rank: createNumberControl("Rank", { required: true, min: 1, step: 1, value: 1 }),
    }),
  },
  where_not: { title: "Exclusion", createControls: createMatchControls },
};

/** Return the number of rules in the request `fields`. */
export const countRules = (fields) => Object.keys(RULE_TYPES).flatMap((name) => listRules(fields[name])).length;

/** Return `{ elements, read }` for `rule`. One that the controls cannot represent is displayed as JSON. */
function createRuleEditor(ruleType, rule) {
  const controls = {
    ...ruleType.createControls(rule),
    starts_at: createTimeControl("Starts"),
    ends_at: createTimeControl("Ends"),
  };
  if (isObject(rule) && !Object.keys(loadControls(controls, rule)).length) {
    return { elements: Object.values(controls).map(({ element }) => element), read: () => readControls(controls) };
  }
  const json = createJsonControl("Rule as JSON", { required: true });
  json.load(rule);
  return { elements: json.element, read: json.read };
}

/** Return a stored field's rules as an array. The plain form of `where_not` is one rule for each name. */
function listRules(value) {
  if (!isObject(value) || isObject(value.where)) return [value ?? []].flat();
  return Object.entries(value).map(([name, values]) => ({ where: { [name]: values } }));
}

function createRuleListControl(ruleType) {
  const element = createElement("div", { class: "stack" });
  const readersByFieldset = new WeakMap();
  const notifyChange = () => element.dispatchEvent(new Event("input", { bubbles: true }));

  function addRule(rule) {
    const { elements, read } = createRuleEditor(ruleType, rule);
    const removeButton = createElement("button", { type: "button", class: "link", onclick: removeRule }, "Remove");
    const fields = createElement("div", { class: "field-grid" }, elements);
    const fieldset = createElement(
      "fieldset",
      { class: "rule" },
      createElement("legend", {}, ruleType.title),
      fields,
      removeButton,
    );
    function removeRule() {
      fieldset.remove();
      addButton.focus();
      notifyChange();
    }
    readersByFieldset.set(fieldset, read);
    return element.appendChild(fieldset);
  }

  function addEmptyRule() {
    addRule({}).querySelector("input").focus();
    notifyChange();
  }

  const addButton = createElement(
    "button",
    { type: "button", class: "small", onclick: addEmptyRule },
    `Add ${ruleType.title.toLowerCase()}`,
  );
  const read = () =>
    element.children.length ? [...element.children].map((child) => readersByFieldset.get(child)()) : undefined;
  return { element, addButton, read, load: (value) => Boolean(listRules(value).map(addRule)) };
}

/** Return a control for each rule field, by name. Each also has an `addButton`. */
export const createRuleControls = () =>
  Object.fromEntries(Object.entries(RULE_TYPES).map(([name, ruleType]) => [name, createRuleListControl(ruleType)]));
