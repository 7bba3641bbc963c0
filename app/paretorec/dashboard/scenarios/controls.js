// Form controls for request fields. Each is `{ element, read, load }`: `read()` returns the value, or undefined if the
// control is empty, and `load(value)` displays `value`, or returns false if the control cannot represent it exactly.

import { createField, createSelect } from "../components.js";
import { createElement } from "../dom.js";

export const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

function createControl(label, input, { read, canDisplay, format = (value) => value }) {
  function load(value) {
    if (!canDisplay(value)) return false;
    input.value = format(value);
    return true;
  }
  return { element: createField(label, input), input, load, read: () => (input.value === "" ? undefined : read()) };
}

/** Return a control for a one-line string. */
export function createTextControl(label, attributes = {}) {
  const input = createElement("input", { autocomplete: "off", spellcheck: "false", ...attributes });
  const canDisplay = (value) => typeof value === "string" && /^[^\r\n]+$/.test(value);
  return createControl(label, input, { read: () => input.value, canDisplay });
}

/** Return a control for a number. */
export function createNumberControl(label, attributes = {}) {
  const input = createElement("input", { type: "number", step: "any", min: 0, ...attributes });
  return createControl(label, input, { read: () => input.valueAsNumber, canDisplay: Number.isFinite });
}

/** Return a control for one of `options`, an array of `[value, label]` whose first entry stands for no value. */
export function createChoiceControl(label, options) {
  const indexedOptions = options.map(([, text], index) => [index ? String(index) : "", text]);
  const input = createSelect({}, indexedOptions, "");
  const findIndex = (value) => options.findIndex(([optionValue]) => optionValue === value);
  return createControl(label, input, {
    read: () => options[input.value][0],
    canDisplay: (value) => findIndex(value) >= 0,
    format: (value) => findIndex(value) || "",
  });
}

/** Return a control for an array of strings. It has one on each line, since a value may contain a comma. */
export function createListControl(label, attributes = {}) {
  const input = createElement("textarea", {
    rows: 1,
    placeholder: "One on each line",
    spellcheck: "false",
    ...attributes,
  });
  const isLine = (value) => typeof value === "string" && /^[^\r\n]+$/.test(value);
  return createControl(label, input, {
    read: () => input.value.split("\n").filter(Boolean),
    canDisplay: (value) => [value].flat().length > 0 && [value].flat().every(isLine),
    format: (value) => [value].flat().join("\n"),
  });
}

/** Return a control for a time, which it displays in the browser's zone. A time that is not edited is kept as loaded. */
export function createTimeControl(label) {
  const input = createElement("input", { type: "datetime-local" });
  let loaded = {};
  function format(value) {
    const date = parseTime(value);
    loaded = { value, text: new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16) };
    return loaded.text;
  }
  return createControl(label, input, {
    read: () => (input.value === loaded.text ? loaded.value : new Date(input.value).toISOString()),
    canDisplay: (value) => typeof value === "string" && /^\d{4}-/.test(value) && !isNaN(parseTime(value)),
    format,
  });
}

/** The API reads a time with no zone as UTC, whereas `Date` reads it as local time. */
const parseTime = (text) => new Date(/[T ][\d:.]+$/.test(text) ? `${text}Z` : text);

/** Return a control for any JSON value. Its `read` throws an Error that names `label` if the text is not JSON. */
export function createJsonControl(label, attributes = {}) {
  const input = createElement("textarea", { rows: 2, class: "json", spellcheck: "false", ...attributes });
  function read() {
    try {
      return input.value.trim() ? JSON.parse(input.value) : undefined;
    } catch (error) {
      throw new Error(`“${label}” is not valid JSON: ${error.message}`);
    }
  }
  return createControl(label, input, {
    read,
    canDisplay: () => true,
    format: (value) => JSON.stringify(value, null, 2),
  });
}

/** Return the values of `controlsByName` as an object, without those of empty controls. */
export const readControls = (controlsByName) =>
  Object.fromEntries(
    Object.entries(controlsByName)
      .map(([name, control]) => [name, control.read()])
      .filter(([, value]) => value !== undefined),
  );

/** Display the entries of `values` in `controlsByName`, and return an object of those that no control can represent. */
export const loadControls = (controlsByName, values) =>
  Object.fromEntries(
    Object.entries(values).filter(
      ([name, value]) => !(Object.hasOwn(controlsByName, name) && controlsByName[name].load(value)),
    ),
  );

/** Return a control for an object of numbers. `controlsByName` has a number control for each name that it may have. */
export function createNumberMapControl(controlsByName) {
  const isKnownNumber = ([name, value]) => Object.hasOwn(controlsByName, name) && Number.isFinite(value);
  function load(values) {
    const entries = isObject(values) ? Object.entries(values) : [];
    return entries.length > 0 && entries.every(isKnownNumber) && Boolean(loadControls(controlsByName, values));
  }
  function read() {
    const values = readControls(controlsByName);
    return Object.keys(values).length ? values : undefined;
  }
  return { element: Object.values(controlsByName).map(({ element }) => element), read, load };
}
