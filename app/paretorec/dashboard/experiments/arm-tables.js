// Tables of an experiment's arms.

import { createBadge, createTable } from "../components.js";
import { createElement } from "../dom.js";
import { formatInteger, formatIntegerPercent, formatPercentDelta } from "../format.js";
import { describeFields, formatInterval, getLiftVariant, METRICS, renderPromise } from "./descriptions.js";

/** Return each arm's live result. Without a `group`, it is for all users, and follows the arm's offline promise. */
export function createArmTable(label, report, group = null) {
  const {
    metric,
    arms: [control],
  } = report;
  const { arms, winner } = group ?? report;
  const columns = [
    ["Arm", "row-label"],
    !group && ["Offline promise", "promise"],
    ["Live lift", "lift"],
    [METRICS[metric].label, "numeric"],
    ["Users", "numeric"],
  ];
  const rows = arms.map((arm, index) => {
    const description = !group && (arm.external ? "Your own recommender" : describeFields(arm.fields));
    const shareText = arm.share ? `${formatIntegerPercent(arm.share)} of new users` : "No new users";
    return [
      [
        createElement("b", {}, arm.name),
        arm.name === winner && [" ", createBadge("Winner", "success")],
        description && createElement("small", {}, description),
      ],
      !group && (index ? renderPromise(arm.offline, control.offline, metric) : createNeutralText("Control")),
      index ? renderLift(arm.metrics[metric]) : createNeutralText("Control"),
      formatMean(arm, metric),
      [formatInteger(arm.users), report.status === "running" && createElement("small", {}, shareText)],
    ].filter(Boolean);
  });
  return createTable(label, columns.filter(Boolean), rows);
}

/** Return each arm's results on the metrics that do not decide `report`. */
export function createOtherMetricsTable(report) {
  const metrics = Object.keys(METRICS).filter((metric) => metric !== report.metric);
  const metricColumns = metrics.flatMap((metric) => [
    [METRICS[metric].label, "numeric"],
    ["Lift", "lift"],
  ]);
  const renderCells = (arm, index, metric) => [
    formatMean(arm, metric),
    index ? renderLift(arm.metrics[metric]) : createNeutralText("Control"),
  ];
  const rows = report.arms.map((arm, index) => [
    arm.name,
    ...metrics.flatMap((metric) => renderCells(arm, index, metric)),
  ]);
  return createTable("Other metrics", [["Arm", "row-label"], ...metricColumns], rows);
}

const createNeutralText = (text) => createElement("span", { class: "neutral" }, text);

const formatMean = (arm, metric) => (arm.users ? METRICS[metric].format(arm.metrics[metric].mean) : "–");

function renderLift({ lift, lift_interval: interval }) {
  if (lift === null) return createNeutralText("Too little data");
  return [
    createElement("b", { class: getLiftVariant(interval) }, formatPercentDelta(lift)),
    createElement("small", {}, formatInterval(interval)),
  ];
}
