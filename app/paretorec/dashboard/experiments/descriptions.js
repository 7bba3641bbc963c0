// Labels, badges and formats that the list, the report and the start dialog share.

import { createBadge } from "../components.js";
import { createElement } from "../dom.js";
import {
  formatCount,
  formatDateTime,
  formatDecimal,
  formatInteger,
  formatPercent,
  formatPercentDelta,
  formatPriority,
} from "../format.js";
import { computeDelta } from "../metric-deltas.js";

export const EXPERIMENTS_PATH = "v1/admin/experiments";

/** `objective` is the front's objective that predicts the metric. */
export const METRICS = {
  revenue_per_user: { label: "Revenue per user", objective: "revenue", format: formatDecimal },
  conversion_rate: { label: "Conversion rate", objective: "accuracy", format: formatPercent },
  click_rate: { label: "Click rate", objective: "accuracy", format: formatPercent },
};

const DECISION_BADGES = {
  collecting: ["Undecided", ""],
  winner: ["Winner found", "success"],
  "no-difference": ["No difference", ""],
  invalid: ["Invalid", "danger"],
};
const STATUS_BADGES = { running: ["Running", "accent"], stopped: ["Stopped", ""], promoted: ["Promoted", "success"] };

/** Return the URL fragment of the report on the experiment `name`. */
export const buildReportFragment = (name) => `#${new URLSearchParams({ experiments: name })}`;

/** Return what an experiment on `scenario`, which may be null, applies to. */
export const describeTarget = (scenario) => (scenario === null ? "the default" : `the scenario “${scenario}”`);

/** Return one line with the target, the metric, the size and the dates of `experiment`. */
export function describeSetup(experiment) {
  const { allocation, scenario, metric, users, expected_users: expectedUsers, stopped_at: stoppedAt } = experiment;
  return [
    `${allocation === "adaptive" ? "Adaptive" : "Fixed"} split of ${describeTarget(scenario)}`,
    `decided by ${METRICS[metric].label.toLowerCase()}`,
    formatCount(users, "users") + (expectedUsers ? ` of ${formatInteger(expectedUsers)} planned` : ""),
    `started ${formatDateTime(experiment.started_at)}`,
    ...(stoppedAt ? [`ended ${formatDateTime(stoppedAt)}`] : []),
  ].join(" · ");
}

/** Return the badges for the status and the decision of `experiment`. */
export function createExperimentBadges({ status, decision }) {
  const badges = [STATUS_BADGES[status], DECISION_BADGES[decision]].map((badge) => createBadge(...badge));
  return createElement("span", { class: "badge-list" }, badges);
}

/** Return an arm's request `fields` as one line. */
export function describeFields({ priority, keep, ...otherFields }) {
  // Fields are stored as they were sent, so a priority or a floor may be in a short form.
  const isObject = (value) => value == null || (typeof value === "object" && !Array.isArray(value));
  const canFormat = isObject(priority) && isObject(keep);
  const entries = Object.entries(canFormat ? otherFields : { priority, keep, ...otherFields });
  const parts = [
    canFormat && formatPriority({ priority: priority ?? {}, keep }),
    ...entries.filter(([, value]) => value != null).map(([name, value]) => `${name}: ${JSON.stringify(value)}`),
  ];
  return parts.filter(Boolean).join(", ") || "No change";
}

/** Return table cell content: the front's predicted lift for `metric`, above its changes in the other objectives. */
export function renderPromise(offline, controlOffline, metric) {
  if (offline?.lift == null) return createElement("span", { class: "neutral" }, "No prediction");
  const { objective } = METRICS[metric];
  const otherDeltas = Object.entries(controlOffline?.expected ?? {})
    .filter(([name]) => name !== objective && name in offline.expected)
    .map(([name, reference]) => `${computeDelta(reference, offline.expected[name]).text}\u00a0${name}`);
  return [
    createElement("b", {}, formatPercentDelta(offline.lift)),
    ` ${objective}`,
    createElement("small", {}, [offline.exposure_change, ...otherDeltas].filter(Boolean).join(", ")),
  ];
}

/** Return text such as "+1.0% to +9.5%". */
export const formatInterval = (interval) => interval.map(formatPercentDelta).join(" to ");

/** Return the CSS class for a lift: neutral while its interval contains zero. */
export const getLiftVariant = ([lower, upper]) => (lower > 0 ? "success" : upper < 0 ? "danger" : "neutral");
