// UI components that the views share.

import { createElement, setChildren } from "./dom.js";

/** Return a section with `title` as its heading and accessible name. */
export const createCard = (title, ...children) =>
  createElement("section", { class: "card", "aria-label": title }, createElement("h2", {}, title), children);

/** Return a paragraph of secondary text. */
export const createHelpText = (...children) => createElement("p", { class: "help-text" }, children);

/** Return a badge. `variant` is "accent", "success", "danger" or empty. */
export const createBadge = (text, variant = "") => createElement("span", { class: `badge ${variant}` }, text);

/** Return a label element that wraps `control`. */
export const createField = (label, control) =>
  createElement("label", { class: "field" }, createElement("span", {}, label), control);

/** Return a placeholder that reads "Loading `resourceName`…". */
export const createLoadingIndicator = (resourceName) =>
  createElement("p", { class: "loading" }, `Loading ${resourceName}…`);

/** Return a centred card, for a view that has no content to display. */
export const createEmptyState = (title, ...children) =>
  createElement("section", { class: "card empty-state" }, createElement("h2", {}, title), children);

/** Return a card with the message of `error` and a button that calls `onRetry`. */
export const createLoadError = (error, onRetry) =>
  createEmptyState(
    "Loading failed",
    createElement("p", { role: "alert" }, error.message),
    createElement("button", { onclick: onRetry }, "Try again"),
  );

/** Return `text` as an array of strings and code elements. Server messages delimit commands with backticks. */
export const renderInlineCode = (text) =>
  text.split("`").map((segment, index) => (index % 2 ? createElement("code", {}, segment) : segment));

/** Return an option element for each `[value, label]` in `options`. */
export const createOptions = (options, selectedValue) =>
  options.map(([value, label]) => createElement("option", { value, selected: value === selectedValue }, label));

/** Return a select element. `options` is an array of `[value, label]`. */
export const createSelect = (attributes, options, selectedValue) =>
  createElement("select", attributes, createOptions(options, selectedValue));

/** Return a table in a scrolling container. `columns` is an array of `[heading, className]`, `rows` of cell arrays. */
export function createTable(label, columns, rows) {
  const createRow = (cellTag, cells) =>
    createElement(
      "tr",
      {},
      cells.map((content, index) => createElement(cellTag, { class: columns[index][1] }, content)),
    );
  const headings = columns.map(([heading]) => heading);
  const head = createElement("thead", {}, createRow("th", headings));
  const body = createElement(
    "tbody",
    {},
    rows.map((cells) => createRow("td", cells)),
  );
  return createElement(
    "div",
    { class: "table-container" },
    createElement("table", { "aria-label": label }, head, body),
  );
}

/** A live region that displays the progress, result or error of an action. */
export class StatusMessage {
  element = createElement("p", { class: "status-message", role: "status" });
  #isBusy = false;

  /** `variant` is "success", "danger" or empty. */
  setText(text, variant = "") {
    this.element.className = `status-message ${variant}`;
    setChildren(this.element, text ? renderInlineCode(text) : null);
  }

  showError(error) {
    this.setText(error.message, "danger");
  }

  clear() {
    this.setText("");
  }

  /** Display `pendingText`, then the text that `action` resolves to or its error. Ignore calls during an action. */
  async runAction(action, pendingText = "") {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.setText(pendingText);
    try {
      this.setText(await action(), "success");
    } catch (error) {
      this.showError(error);
    } finally {
      this.#isBusy = false;
      this.element.scrollIntoView({ block: "nearest" });
    }
  }
}
