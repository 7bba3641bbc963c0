// The users and days that an experiment needs.

import { createHelpText, createTable, renderInlineCode } from "../components.js";
import { createElement } from "../dom.js";
import { formatInteger } from "../format.js";
import { describeFields, renderPromise } from "./descriptions.js";

const COLUMNS = [
  ["Arm", "row-label"],
  ["Offline promise", "lift"],
  ["Users needed", "numeric"],
  ["Days", "numeric"],
];

/** Return the elements that display `plan`, the server's plan for `design`. */
export function renderPlan(plan, design) {
  const rows = plan.arms.map(({ name, offline, users, days }, index) => {
    const { name: _, ...fields } = design.arms[index + 1];
    const unknownDaysText = users !== null && plan.users_in_30_days !== null ? "Over a year" : "–";
    return [
      [createElement("b", {}, name), createElement("small", {}, describeFields(fields))],
      renderPromise(offline, null, design.metric),
      users === null ? "–" : formatInteger(users),
      days === null ? unknownDaysText : formatInteger(Math.ceil(days)),
    ];
  });
  return [
    createElement("p", { class: `plan-verdict ${plan.feasible ? "" : "infeasible"}` }, renderInlineCode(plan.verdict)),
    createTable("Plan", COLUMNS, rows),
    createHelpText(plan.notes.join(" ")),
  ];
}
