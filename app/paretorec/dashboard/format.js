// Formats numbers, dates and priorities for display.

function createNumberFormatter(options) {
  const formatter = new Intl.NumberFormat("en", options);
  return (value) => formatter.format(value).replace("-", "−");
}

/** Return text such as "1,235". */
export const formatInteger = createNumberFormatter({ maximumFractionDigits: 0 });
/** Return text with two decimal places, such as "12.50". */
export const formatDecimal = createNumberFormatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
/** Return text with at most four significant digits, such as "0.12". */
export const formatNumber = createNumberFormatter({ maximumSignificantDigits: 4 });
/** Return text with exactly four significant digits, such as "0.1200". */
export const formatMetric = createNumberFormatter({ minimumSignificantDigits: 4, maximumSignificantDigits: 4 });
/** Return text such as "12K" or "0.25". */
export const formatCompactNumber = createNumberFormatter({ notation: "compact", maximumSignificantDigits: 3 });
/** Return text such as "+0.123". */
export const formatSignedNumber = createNumberFormatter({ maximumSignificantDigits: 3, signDisplay: "exceptZero" });
/** Return a fraction as text such as "97.5%". */
export const formatPercent = createNumberFormatter({ style: "percent", maximumFractionDigits: 1 });
/** Return a fraction as text with two significant digits, such as "31%" or "0.42%". */
export const formatCoverage = createNumberFormatter({ style: "percent", maximumSignificantDigits: 2 });
/** Return a fraction as text such as "98%". */
export const formatIntegerPercent = createNumberFormatter({ style: "percent" });
/** Return a fraction as signed text without trailing zeros, such as "+10%". */
export const formatPercentTick = createNumberFormatter({
  style: "percent",
  maximumFractionDigits: 2,
  signDisplay: "exceptZero",
});
/** Return a fraction as signed text with one decimal place, such as "+10.0%". */
export const formatPercentDelta = createNumberFormatter({
  style: "percent",
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
  signDisplay: "exceptZero",
});

/** Return text such as "1 row" or "2 rows". */
export const formatCount = (count, pluralNoun) =>
  `${formatInteger(count)} ${count === 1 ? pluralNoun.replace(/s$/, "") : pluralNoun}`;

/** Return an ISO timestamp as a local date, such as "7 Jan 2026". */
export const formatDate = (timestamp) => new Date(timestamp).toLocaleDateString("en-GB", { dateStyle: "medium" });

/** Return an ISO timestamp as a local date and time, such as "7 Jan 2026, 18:30". */
export const formatDateTime = (timestamp) =>
  new Date(timestamp).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

/** Return text such as "45 s" or "3 min". */
export function formatDuration(seconds) {
  const roundedSeconds = Math.round(seconds);
  return roundedSeconds < 90 ? `${roundedSeconds} s` : `${Math.round(roundedSeconds / 60)} min`;
}

/** Return `text` with its first letter in upper case. */
export const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Return weights and floors as text such as "accuracy 70%, novelty 30%, keeping 95% of accuracy". */
export function formatPriority({ priority, keep }) {
  const weights = Object.entries(priority).filter(([, weight]) => weight);
  const totalWeight = weights.reduce((sum, [, weight]) => sum + weight, 0);
  return [
    ...weights.map(([objective, weight]) => `${objective} ${formatIntegerPercent(weight / totalWeight)}`),
    ...Object.entries(keep ?? {}).map(([objective, fraction]) => `keeping ${formatPercent(fraction)} of ${objective}`),
  ].join(", ");
}
