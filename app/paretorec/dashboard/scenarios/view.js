// The Scenarios view: the stored scenarios, and an editor with a preview and an estimate of what the rules cost.

import { getJson, sendRequest } from "../api.js";
import { createCard, createHelpText, createTable, StatusMessage } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { formatDateTime } from "../format.js";
import { createChangeDetector, startPolling } from "../polling.js";
import { createEditor, KIND_LABELS } from "./editor.js";
import { createEstimatePanel } from "./estimate.js";
import { createPreviewCard } from "./preview.js";
import { countRules } from "./rules.js";

const SCENARIOS_PATH = "v1/admin/scenarios";
const EVALUATION_DELAY_MS = 400;
const COLUMNS = [
  ["Name", "wrap"],
  ["Kind", ""],
  ["Rules", "numeric"],
  ["Changed", "numeric wide-only"],
];

/**
 * `{ stored, editor, isModified }`, where `stored` is the scenario as it was loaded, or null for a new one.
 * Module-level, so that unsaved changes survive a visit to another view.
 */
let draft = { stored: null, editor: null, isModified: false };

const buildScenarioPath = (name) => `${SCENARIOS_PATH}/${encodeURIComponent(name)}`;

/** Return the view's root element. `routeParameter` is the name of the scenario in the URL fragment, if any. */
export function createScenariosView({ priorityState, signal, routeParameter }) {
  const [listStatus, formStatus] = [new StatusMessage(), new StatusMessage()];
  const [listContainer, editorContainer] = [createElement("div"), createElement("div")];
  const [estimate, preview] = [createEstimatePanel(), createPreviewCard()];
  const newButton = createElement("button", { onclick: () => switchScenario(null) }, "New scenario");
  const saveButton = createElement("button", { class: "primary", form: "scenario-form" }, "Save");
  const deleteButton = createElement("button", { onclick: () => formStatus.runAction(deleteScenario) }, "Delete");
  const hasChanged = createChangeDetector();
  let scenarios = [];
  let editor = null;
  let timeoutId = null;

  async function loadScenarios() {
    scenarios = await getJson(SCENARIOS_PATH);
    if (hasChanged(scenarios)) setChildren(listContainer, renderScenarioList(scenarios, switchScenario));
  }
  const findScenario = (name) => scenarios.find((scenario) => scenario.name === name) ?? null;

  function evaluateDraft() {
    // A rule that was just added is incomplete, which is no error yet. The name does not affect the lists.
    const isComplete = [...editor.element.elements].every(
      (input) => input === editor.nameInput || input.validity.valid,
    );
    if (!isComplete) return formStatus.setText("Complete the marked fields to update the estimate and the preview.");
    try {
      const fields = editor.readFields();
      for (const panel of [estimate, preview]) panel.update(fields);
    } catch (error) {
      formStatus.showError(error);
    }
  }

  function handleInput(event) {
    draft.isModified = true;
    formStatus.clear();
    if (event.target === editor.nameInput) return;
    for (const panel of [estimate, preview]) panel.markStale();
    clearTimeout(timeoutId);
    timeoutId = setTimeout(evaluateDraft, EVALUATION_DELAY_MS);
  }

  function handleSubmit(event) {
    event.preventDefault();
    formStatus.runAction(saveScenario, "Saving…");
  }

  function renderSelection() {
    deleteButton.hidden = !draft.stored;
    const fragment = draft.stored ? new URLSearchParams({ scenarios: draft.stored.name }) : "scenarios";
    if (!signal.aborted) history.replaceState(null, "", `#${fragment}`);
  }

  function createDraft(stored) {
    const newEditor = createEditor(stored?.name ?? "", stored?.fields ?? {}, priorityState.front.objectives);
    return { stored, editor: newEditor, isModified: false };
  }

  function openDraft(newDraft) {
    draft = newDraft;
    editor = draft.editor;
    Object.assign(editor.element, { oninput: handleInput, onsubmit: handleSubmit });
    setChildren(editorContainer, editor.element);
    renderSelection();
    formStatus.clear();
    for (const panel of [estimate, preview]) panel.markStale();
    evaluateDraft();
  }

  const confirmDiscard = () => !draft.isModified || confirm("Discard the unsaved changes?");

  function switchScenario(scenario) {
    if (!confirmDiscard()) return;
    openDraft(createDraft(scenario));
    editor.nameInput.focus();
  }

  async function saveScenario() {
    const [savedDraft, name, fields] = [draft, editor.nameInput.value, editor.readFields()];
    await loadScenarios();
    const [current, loaded] = [findScenario(name), savedDraft.stored];
    if (current && (current.name !== loaded?.name || current.updated_at !== loaded.updated_at)) {
      const reason = name === loaded?.name ? "has changed since you opened it" : "already exists";
      if (!confirm(`The scenario “${name}” ${reason}. Replace it?`)) return "";
    }
    await sendRequest("PUT", buildScenarioPath(name), { body: fields });
    savedDraft.isModified = false;
    await loadScenarios();
    savedDraft.stored = findScenario(name);
    renderSelection();
    return `Saved. Requests that name “${name}” now get these lists.`;
  }

  async function deleteScenario() {
    const { name } = draft.stored;
    if (!confirm(`Delete “${name}”? Requests that name it will then fail.`)) return "";
    await sendRequest("DELETE", buildScenarioPath(name));
    await loadScenarios();
    openDraft(createDraft(null));
    newButton.focus();
    return `Deleted “${name}”.`;
  }

  async function refreshView() {
    try {
      await loadScenarios();
      listStatus.clear();
    } catch (error) {
      return listStatus.showError(error);
    }
    if (editor || signal.aborted) return;
    const name = routeParameter || draft.stored?.name;
    const keepsDraft = draft.isModified && (name === draft.stored?.name || !confirmDiscard());
    openDraft(keepsDraft ? draft : createDraft(findScenario(name)));
    if (name && !findScenario(name)) formStatus.setText(`There is no scenario “${name}”.`, "danger");
  }

  deleteButton.hidden = true;
  refreshView();
  startPolling(refreshView, signal);
  signal.addEventListener("abort", () => clearTimeout(timeoutId));

  const listCard = createCard(
    "Scenarios",
    listContainer,
    listStatus.element,
    createElement("div", { class: "actions" }, newButton),
  );
  const actions = createElement("div", { class: "actions" }, saveButton, deleteButton);
  const estimateCard = createElement(
    "section",
    { class: "card", "aria-label": "Effect of the rules" },
    estimate.elements,
    actions,
    formStatus.element,
  );
  return createElement(
    "div",
    { class: "scenarios-view" },
    createElement("div", { class: "stack" }, listCard, editorContainer),
    createElement("div", { class: "stack" }, estimateCard, preview.element),
  );
}

function renderScenarioList(scenarios, onSelect) {
  if (!scenarios.length) {
    return createHelpText(
      "None yet. A scenario stores the fields of one placement, so that you can change it with no deployment.",
    );
  }
  const rows = scenarios.map((scenario) => [
    createElement("button", { class: "link", onclick: () => onSelect(scenario) }, scenario.name),
    KIND_LABELS.get(scenario.fields.kind ?? "for-you"),
    countRules(scenario.fields),
    formatDateTime(scenario.updated_at),
  ]);
  return createTable("Scenarios", COLUMNS, rows);
}
