// The figures of an analytics report, with their labels and formats.

import { formatDecimal, formatInteger, formatPercent } from "../format.js";

const FIELDS = [
  ["lists", "Lists", formatInteger, "Lists served by the API. Previews and exports do not count."],
  ["click_rate", "Click rate", formatPercent, "The share of lists with a click or a purchase."],
  ["purchases", "Purchases", formatInteger, "Purchases of listed items, counted at the time of their list."],
  [
    "revenue",
    "Attributed revenue",
    formatDecimal,
    "Purchases of listed items, less returns. Some would have happened anyway: only an experiment shows the gain.",
  ],
  ["fallback_share", "Fallback share", formatPercent, "The share of lists that were not personalised."],
  ["coverage", "Catalogue coverage", formatPercent, "The share of the catalogue that appeared in a list."],
];

/** Each is `{ field, label, description, isRate, format }`. `format` takes a report's totals, or one of its rows. */
export const FIGURES = FIELDS.map(([field, label, formatValue, description]) => ({
  field,
  label,
  description,
  isRate: formatValue === formatPercent,
  format: (row) => (row[field] === null ? "–" : formatValue(row[field])),
}));
