// The first rows of an upload as they will be stored, with a menu that assigns each column to a field.

import { createHelpText, createSelect, createTable } from "../components.js";
import { createElement, refreshChildren } from "../dom.js";
import { formatValue } from "./import-summary.js";

const STORED_HELP = "Each menu sets what its column is read as. Changing one checks the file again.";
const UNREAD_HELP =
  "These are the file's own cells. Choose a column for each missing field to see how they are stored.";

export class UploadPreview {
  element = createElement("section", { class: "upload-preview", "aria-label": "Preview", hidden: true });
  #onAssign;

  /** `onAssign(column, target)` is called when a menu changes. */
  constructor(onAssign) {
    this.#onAssign = onAssign;
  }

  /** Display the `preview` of a summary or of an error. The scroll position is kept, since a menu may be far right. */
  render({ columns, targets, missing_fields: missingFields }) {
    const headings = columns.map((column) => [
      this.#renderHeading(column, targets),
      column.target === "ignored" && "neutral",
    ]);
    const rowCount = Math.max(...columns.map(({ values }) => values.length));
    const rows = Array.from({ length: rowCount }, (_, index) => columns.map(({ values }) => renderCell(values[index])));
    const title = missingFields.length
      ? `Which column is ${missingFields.join(", and which is ")}?`
      : "The first rows, as they will be stored";
    refreshChildren(
      this.element,
      createElement("h3", {}, title),
      createTable("First rows", headings, rows),
      createHelpText(missingFields.length && rowCount ? UNREAD_HELP : STORED_HELP),
    );
    this.element.hidden = false;
  }

  /** Focus the menu of the column `name`, which `render` has replaced. */
  focusMenu(name) {
    const menus = [...this.element.querySelectorAll("select")];
    menus.find(({ dataset }) => dataset.column === name)?.focus({ preventScroll: true });
  }

  clear() {
    this.element.replaceChildren();
    this.element.hidden = true;
  }

  /** A column without a `name` is a field that no single column of the file supplies, so it has no menu. */
  #renderHeading({ name, target }, targets) {
    const label = createElement("span", { title: name }, name ?? "(derived)");
    if (name === null) return [label, createElement("b", {}, target)];
    const attributes = {
      "aria-label": `Read ${name} as`,
      "data-column": name,
      onchange: (event) => this.#onAssign(name, event.target.value),
    };
    const options = [...new Set([...targets, target])].map((value) => [value, value]);
    return [label, createSelect(attributes, options, target)];
  }
}

function renderCell(value) {
  const text = value == null ? "" : formatValue(value);
  return createElement("span", { title: text || null }, text);
}
