// The empty state of a view that needs a measured front.

import { createEmptyState, renderInlineCode } from "./components.js";
import { createElement } from "./dom.js";

/** Return a card that says why `front` has no objectives, with a link to the next step. */
export function createNoFrontState(overview, front) {
  if (front.generation !== null) {
    return createPrompt("No trade-offs to show yet", front.notes.join(" "), "Upload more events");
  }
  if (overview.events) {
    const text = "Your events are imported. Training finds the available trade-offs, and measures what each costs.";
    return createPrompt("Nothing has been trained yet", text, "Go to training");
  }
  const text = "Start with a file of events, such as an export of orders: a row for each user and item.";
  return createPrompt("No data yet", text, "Upload a file");
}

function createPrompt(title, text, linkText) {
  const link = createElement("a", { class: "button primary", href: "#operations" }, linkText);
  return createEmptyState(title, createElement("p", {}, renderInlineCode(text)), link);
}
