// Buttons that store the sliders as the default priority, test them against it, or delete the stored default.

import { sendRequest } from "../api.js";
import { StatusMessage } from "../components.js";
import { createElement } from "../dom.js";
import { openPriorityTestDialog } from "../experiments/start-dialog.js";

const DEFAULT_PRIORITY_PATH = "v1/admin/default-priority";

/** Return an array of elements: the save, reset, test and restore buttons, and their status message. */
export function createDefaultControls(priorityState, signal) {
  const status = new StatusMessage();

  async function reloadDefault() {
    await priorityState.refreshFront();
    priorityState.resetSliders();
  }

  async function saveDefault() {
    await priorityState.waitForSelection();
    if (priorityState.errorMessage) return;
    await priorityState.savePriority(DEFAULT_PRIORITY_PATH);
    await reloadDefault();
    return "Saved. It now serves everyone who has no priority of their own and matches no rule.";
  }

  async function restoreDefault() {
    await sendRequest("DELETE", DEFAULT_PRIORITY_PATH);
    await reloadDefault();
    saveButton.focus();
    const isFromSetting = priorityState.front.default.source === "setting";
    return `Restored. The default is ${isFromSetting ? "the `default_priority` setting" : "the most accurate hybrid"}.`;
  }

  async function openTestDialog() {
    await priorityState.waitForSelection();
    const { errorMessage, hybrid, front } = priorityState;
    if (errorMessage) return;
    if (hybrid.id === front.default.id) status.setText("This is the default's hybrid. Choose another point to test.");
    else openPriorityTestDialog({ priority: priorityState.getNonZeroWeights(), keep: priorityState.keep }, signal);
  }

  const testButton = createElement("button", { onclick: openTestDialog }, "Test this against the default");
  const saveButton = createElement(
    "button",
    { class: "primary", onclick: () => status.runAction(saveDefault) },
    "Make this the default",
  );
  const resetButton = createElement(
    "button",
    { onclick: () => priorityState.resetSliders(), title: "Move the sliders back to the default" },
    "Reset",
  );
  const restoreButton = createElement(
    "button",
    { onclick: () => status.runAction(restoreDefault) },
    "Restore the original default",
  );
  priorityState.subscribe(() => {
    saveButton.disabled = testButton.disabled = Boolean(priorityState.errorMessage);
    restoreButton.hidden = priorityState.front.default.source !== "stored";
    status.clear();
  }, signal);
  return [
    createElement("div", { class: "actions" }, saveButton, resetButton),
    testButton,
    restoreButton,
    status.element,
  ];
}
