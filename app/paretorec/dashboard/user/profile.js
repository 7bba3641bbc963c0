// A user's attributes, served priority and recent events.

import { createBadge, createCard, createHelpText, createTable, renderInlineCode } from "../components.js";
import { createElement } from "../dom.js";
import { formatDate, formatNumber, formatPriority } from "../format.js";

const PRIORITY_SOURCE_LABELS = {
  user: "their own priority",
  rule: "a rule in the `rules` setting that matches them",
  default: "the default priority",
};

/** Each is `[heading, className, renderCell]`. `renderCell` returns null for an event that lacks the field. */
const HISTORY_COLUMNS = [
  ["Item", "wrap", renderItemCell],
  ["Event", "", ({ type, value }) => (value < 0 ? "return" : type)],
  ["Rating", "numeric", ({ rating }) => (rating === null ? null : formatNumber(rating))],
  ["Quantity", "numeric", ({ value }) => (value === null ? null : formatNumber(value))],
  ["When", "numeric", ({ timestamp }) => timestamp && formatDate(timestamp)],
];

/** Return a paragraph that names the hybrid that the API serves this user, and the source of its priority. */
export function renderServedPriority(selection) {
  const source = renderInlineCode(PRIORITY_SOURCE_LABELS[selection.source]);
  return createElement(
    "p",
    {},
    `They now get hybrid ${selection.id}, from `,
    source,
    `: ${formatPriority(selection)}.`,
  );
}

/** Return a profile's attributes as badges, a note if the user is unknown, or null if there are no attributes. */
export function renderAttributes({ known: isKnown, attributes }) {
  if (!isKnown) return createHelpText("No user has this id, so these are the lists that any new visitor would see.");
  const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const badges = Object.entries(attributes).map(([name, value]) => createBadge(`${name}: ${formatValue(value)}`));
  return badges.length ? createElement("p", { class: "badge-list" }, badges) : null;
}

/** Return a card with a table of a profile's events. Columns that are empty for every event are omitted. */
export function createHistoryCard({ events }) {
  const title = "Recent history";
  if (!events.length)
    return createCard(title, createHelpText("No events yet. Their first one makes their lists personal."));
  const columns = HISTORY_COLUMNS.filter(([, , renderCell]) => events.some((event) => renderCell(event) !== null));
  const rows = events.map((event) => columns.map(([, , renderCell]) => renderCell(event)));
  return createCard(title, createElement("div", { class: "full-height" }, createTable(title, columns, rows)));
}

function renderItemCell({ title, item_id: itemId }) {
  return [createElement("bdi", {}, title ?? itemId), " ", title && createElement("small", {}, itemId)];
}
