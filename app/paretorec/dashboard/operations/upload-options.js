// The options of `paretorec import`, as form controls.

import { createField, createSelect } from "../components.js";
import { createElement } from "../dom.js";

/** Import errors have no field for the option that fixes them. They name its flag in the message, such as `--map`. */
const FLAG_PATTERN = /--\w/;
const SHARED_TARGETS = ["attribute", "ignored"];

/** A collapsible section of the upload form. */
export class UploadOptions {
  #summary = createElement("summary");
  element = createElement("details", {}, this.#summary, createElement("div", { class: "form-grid" }, createFields()));
  #controls = [...this.element.querySelectorAll("[name]")];

  /** Return the options that are set, by query parameter name. */
  getValues() {
    const isSet = ({ type, checked, value, disabled }) => !disabled && (type === "checkbox" ? checked : value.trim());
    const values = Object.fromEntries(this.#controls.filter(isSet).map(({ name, value }) => [name, value]));
    if (values.map) values.map = values.map.split("\n").filter((line) => line.trim());
    return values;
  }

  /** Display only the options that apply to `kind`, and list those that are set, so that collapsing hides none. */
  render(kind) {
    for (const control of this.#controls.filter(({ dataset }) => dataset.kind)) {
      control.disabled = control.closest("label").hidden = control.dataset.kind !== kind;
    }
    const flags = Object.keys(this.getValues()).map((name) => `--${name}`);
    this.#summary.textContent = flags.length ? `Options: ${flags.join(", ")}` : "Options";
  }

  /** Assign `column` to `target` in `--map`. This replaces its earlier line, and that of a column with that field. */
  assignColumn(column, target) {
    const control = this.#controls.find(({ name }) => name === "map");
    const name = column.replaceAll(/\s*[\r\n]\s*/g, " ").trim(); // the import matches names without their spacing
    const isReplaced = (line) => {
      const separatorIndex = line.lastIndexOf("=");
      const [lineName, lineTarget] = [line.slice(0, separatorIndex).trim(), line.slice(separatorIndex + 1).trim()];
      return lineName === name || (lineTarget === target && !SHARED_TARGETS.includes(target));
    };
    const lines = (this.getValues().map ?? []).filter((line) => !isReplaced(line));
    control.value = [...lines, `${name}=${target}`].join("\n");
  }

  /** Expand the section if the message of `error` names an option. */
  expandForError(error) {
    this.element.open ||= FLAG_PATTERN.test(error.message);
  }

  clear() {
    for (const control of this.#controls) {
      if (control.type === "checkbox") control.checked = false;
      else control.value = "";
    }
  }
}

function createFields() {
  const mapTextarea = createElement("textarea", { name: "map", rows: 2, placeholder: "Kunde=user_id" });
  const completeCheckbox = createElement("input", {
    type: "checkbox",
    name: "complete",
    value: "true",
    "data-kind": "items",
  });
  const completeLabel = createElement(
    "span",
    {},
    "The whole catalogue: take unlisted items off sale ",
    createFlagLabel(completeCheckbox),
  );
  return [
    createOptionField("Assign columns, one a line", mapTextarea),
    createOptionField("Columns, if no header", createTextInput("columns", "user_id,item_id,rating")),
    createOptionField("Type of every event", createTextInput("type", "purchase", "events")),
    createElement("label", { class: "checkbox-field" }, completeCheckbox, completeLabel),
    createOptionField("Sheet of a workbook", createTextInput("sheet", "")),
    createOptionField("Decimal mark", createOptionSelect("decimal", ["point", "comma"])),
    createOptionField("Dates", createOptionSelect("dates", ["day-first", "month-first", "year-first"])),
    createOptionField("Encoding", createTextInput("encoding", "cp1250")),
  ];
}

/** Each label includes the command-line flag, since import errors refer to options by flag. */
const createFlagLabel = (control) => createElement("code", {}, `--${control.name}`);

const createOptionField = (label, control) => createField([label, " ", createFlagLabel(control)], control);

/** `kind`, if given, is the only kind of record that the option applies to. */
const createTextInput = (name, placeholder, kind) =>
  createElement("input", { name, placeholder, spellcheck: "false", "data-kind": kind });

const createOptionSelect = (name, values) =>
  createSelect({ name }, [["", "As the file shows"], ...values.map((value) => [value, value])]);
