// The form "What does 10% more revenue cost?", which selects the most accurate hybrid that meets a target gain.

import { getJson } from "../api.js";
import { createSelect, StatusMessage } from "../components.js";
import { createElement } from "../dom.js";

/** Return the form. `onTargetSelected` receives the target's objective before the hybrid is selected. */
export function createTargetForm(priorityState, signal, onTargetSelected) {
  const percentInput = createElement("input", {
    type: "number",
    value: 10,
    min: 0,
    step: "any",
    required: true,
    "aria-label": "Percent",
  });
  const objectives = priorityState.front.objectives.filter((objective) => objective !== "accuracy");
  const objectiveOptions = objectives.map((objective) => [objective, objective]);
  const objectiveSelect = createSelect({ "aria-label": "Objective to gain" }, objectiveOptions, "revenue");
  const selectionNote = new StatusMessage();
  const requestStatus = new StatusMessage();
  priorityState.subscribe(() => selectionNote.setText(priorityState.note), signal);

  async function selectCheapestHybrid() {
    const objective = objectiveSelect.value;
    const gain = percentInput.valueAsNumber / 100;
    const response = await getJson("v1/admin/front/cheapest-gain", { objective, gain });
    if (!priorityState.checkGeneration(response)) return;
    onTargetSelected(objective);
    await priorityState.selectHybrid(response.hybrid_id, { favour: objective }, response.note);
    if (priorityState.errorMessage) throw new Error(priorityState.errorMessage);
  }

  function handleSubmit(event) {
    event.preventDefault();
    requestStatus.runAction(selectCheapestHybrid);
  }

  return createElement(
    "form",
    { class: "target-form", onsubmit: handleSubmit },
    createElement("span", {}, "What does"),
    percentInput,
    createElement("span", {}, "% more"),
    objectiveSelect,
    createElement("span", {}, "cost?"),
    createElement("button", {}, "Show me"),
    selectionNote.element,
    requestStatus.element,
  );
}
