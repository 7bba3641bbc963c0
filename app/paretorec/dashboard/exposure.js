// Display of an `exposure`: the median audience of a hybrid's items, and its coverage of the catalogue.

import { formatCount, formatCoverage } from "./format.js";

/** The `label` of each figure, and a `format` function that takes an `exposure`. */
export const EXPOSURE_FIGURES = [
  { label: "Typical audience", format: (exposure) => formatCount(exposure.median_audience, "users") },
  { label: "Catalogue shown", format: (exposure) => formatCoverage(exposure.coverage) },
];

/** Return `[label, text]` for each figure. `exposure` is null in a generation that did not measure it. */
export const formatExposureRows = (exposure) =>
  exposure ? EXPOSURE_FIGURES.map(({ label, format }) => [label, format(exposure)]) : [];

/** Return the sentences that define the figures of `exposure`. */
export const describeExposure = (exposure) =>
  "Typical audience is the median number of users who had a listed item. " +
  `Catalogue shown is the share of items that appear in ${formatCount(exposure.list_count, "lists")}.`;
