// The dialog that plans an experiment, and starts it.

import { coalesceCalls, getJson, sendRequest } from "../api.js";
import { createField, createHelpText, createOptions, createSelect, StatusMessage } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { buildReportFragment, describeTarget, EXPERIMENTS_PATH, METRICS } from "./descriptions.js";
import { renderPlan } from "./plan.js";

const DEFAULT_KEEP_PERCENT = 90;
const ADAPTIVE_DESCRIPTION =
  "The arms are spread over the front, above the floor. New users go increasingly to the best arm, and the control " +
  "keeps 10%. That earns more during the test, and proves a lift more slowly than an even split.";

/** Open the dialog for an even split between the default and `fields`, which are a `priority` and a `keep`. */
export function openPriorityTestDialog(fields, signal) {
  const [[objective]] = Object.entries(fields.priority).sort(([, a], [, b]) => b - a);
  const arms = [{ name: "control" }, { name: "candidate", ...fields }];
  const title = "Test this against the default";
  const description = "Half of the users get this priority, in the requests that name no scenario.";
  openDialog({ title, description, baseName: `More ${objective}`, getDesign: async () => ({ arms }) }, signal);
}

/** Open the dialog for an adaptive test of the arms that the server proposes. */
export function openAdaptiveTestDialog(signal) {
  const scenarioSelect = createSelect({}, [["", "The default"]]);
  const keepInput = createNumberInput({ min: 1, max: 100, value: DEFAULT_KEEP_PERCENT, required: true });
  const newcomerInput = createNumberInput({ min: 0, step: 1, placeholder: "No such group" });
  getJson("v1/admin/scenarios").then(
    (scenarios) => scenarioSelect.append(...createOptions(scenarios.map(({ name }) => [name, name]))),
    () => {}, // the plan's requests report the same failure
  );

  async function getDesign() {
    const scenario = scenarioSelect.value || null;
    const body = { scenario, keep: { accuracy: keepInput.valueAsNumber / 100 } };
    const { arms } = await sendRequest("POST", `${EXPERIMENTS_PATH}/propose`, { body });
    return { scenario, arms, allocation: "adaptive", newcomer_max_history: readNumber(newcomerInput) };
  }

  const fields = [
    createField("Applies to", scenarioSelect),
    createField("Keep accuracy (%)", keepInput),
    createField("Newcomers: up to (items)", newcomerInput),
  ];
  const title = "An adaptive test";
  openDialog({ title, description: ADAPTIVE_DESCRIPTION, baseName: "Adaptive", fields, getDesign }, signal);
}

/** `getDesign` resolves to the experiment's arms and options, given the current values of `fields`. */
function openDialog({ title, description, baseName, fields = [], getDesign }, signal) {
  const nameInput = createElement("input", { required: true, maxlength: 100, autocomplete: "off" });
  const metricOptions = Object.entries(METRICS).map(([metric, { label }]) => [metric, label]);
  const metricSelect = createSelect({}, metricOptions);
  const liftInput = createNumberInput({ min: 0.01, placeholder: "As predicted" });
  const trafficInput = createNumberInput({ min: 1, placeholder: "As measured" });
  const planContainer = createElement("div", { class: "stack plan", "aria-live": "polite" });
  const status = new StatusMessage();
  const startButton = createElement("button", { class: "primary", disabled: true }, "Start the test");
  /** The body that the displayed plan is for, or null. */
  let plannedDesign = null;
  let isNameEdited = false;

  async function planExperiment() {
    const invalidInput = [...form.elements].find((input) => input !== nameInput && !input.validity.valid);
    if (invalidInput) throw new Error(`${invalidInput.labels[0].textContent}: ${invalidInput.validationMessage}`);
    const [partialDesign, experiments] = await Promise.all([getDesign(), getJson(EXPERIMENTS_PATH)]);
    const design = { scenario: null, ...partialDesign, metric: metricSelect.value };
    if (!isNameEdited) nameInput.value = findUnusedName(baseName, experiments);
    const liftPercent = readNumber(liftInput);
    const body = { ...design, lift: liftPercent && liftPercent / 100, users_per_day: readNumber(trafficInput) };
    const plan = await sendRequest("POST", `${EXPERIMENTS_PATH}/plan`, { body });
    const conflict = experiments.find((other) => other.status === "running" && other.scenario === design.scenario);
    setChildren(planContainer, renderPlan(plan, design), conflict && renderConflict(conflict));
    // Intervals are narrowest near `expected_users`, so a size that will never be reached would only widen them.
    return conflict ? null : { ...design, expected_users: plan.feasible ? plan.expected_users : null };
  }

  const updatePlan = coalesceCalls(async () => {
    plannedDesign = null;
    planContainer.ariaBusy = true;
    status.clear();
    try {
      plannedDesign = await planExperiment();
    } catch (error) {
      setChildren(planContainer, createElement("p", { class: "danger" }, error.message));
    }
    planContainer.ariaBusy = false;
    startButton.disabled = !plannedDesign;
  });
  let pendingUpdate;

  async function startExperiment() {
    await pendingUpdate;
    if (!plannedDesign) return;
    const body = { ...plannedDesign, name: nameInput.value.trim() };
    location.hash = buildReportFragment((await sendRequest("POST", EXPERIMENTS_PATH, { body })).name);
  }

  const formAttributes = {
    class: "stack",
    oninput: ({ target }) => (target === nameInput ? (isNameEdited = true) : (pendingUpdate = updatePlan())),
    onsubmit: (event) => {
      event.preventDefault();
      status.runAction(startExperiment, "Starting…");
    },
  };
  const allFields = [
    createField("Name", nameInput),
    createField("Decide by", metricSelect),
    fields,
    createField("Lift to detect (%)", liftInput),
    createField("New users a day", trafficInput),
  ];
  const cancelButton = createElement("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = createElement(
    "form",
    formAttributes,
    createElement("h2", {}, title),
    createHelpText(description),
    createElement("div", { class: "form-grid" }, allFields),
    planContainer,
    status.element,
    createElement("div", { class: "actions" }, startButton, cancelButton),
  );
  const dialogAttributes = { class: "start-dialog", "aria-label": title, onclose: () => dialog.remove() };
  const dialog = document.body.appendChild(createElement("dialog", dialogAttributes, form));
  signal.addEventListener("abort", () => dialog.close());
  dialog.showModal();
  setChildren(planContainer, createHelpText("Planning…"));
  pendingUpdate = updatePlan();
}

const createNumberInput = (attributes) => createElement("input", { type: "number", step: "any", ...attributes });

const readNumber = (input) => (input.value === "" ? null : input.valueAsNumber);

/** Return `baseName`, without the characters that a name cannot have, and numbered if one of `experiments` has it. */
function findUnusedName(baseName, experiments) {
  const validName = baseName.replace(/[^\p{L}\p{N} _.:+-]/gu, "-");
  const usedNames = new Set(experiments.map(({ name }) => name));
  let name = validName;
  for (let number = 2; usedNames.has(name); number += 1) name = `${validName} ${number}`;
  return name;
}

function renderConflict({ name, scenario }) {
  const link = createElement("a", { href: buildReportFragment(name) }, name);
  return createElement("p", { class: "danger" }, link, ` is running on ${describeTarget(scenario)}. Stop it first.`);
}
