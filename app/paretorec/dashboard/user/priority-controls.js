// Buttons that store the sliders as one user's priority, or delete the stored priority.

import { sendRequest } from "../api.js";
import { createHelpText, StatusMessage } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { formatPriority } from "../format.js";

const buildPriorityPath = (userId) => `v1/priorities/${encodeURIComponent(userId)}`;

/**
 * Return `{ elements, setProfile }`. `setProfile(profile)` sets the user that Save and Remove act on; null disables
 * both. `reloadUser` must refetch the displayed user, and resolve once the view has rendered the result.
 */
export function createUserPriorityControls(priorityState, signal, reloadUser) {
  const status = new StatusMessage();
  const storedPriorityPanel = createElement("div", { class: "stored-priority" });
  const saveButton = createElement(
    "button",
    { class: "primary", onclick: () => status.runAction(savePriority) },
    "Save as this user's priority",
  );
  const resetButton = createElement(
    "button",
    { onclick: () => priorityState.resetSliders(), title: "Move the sliders back to what this user gets now" },
    "Reset",
  );
  let profile = null;

  async function savePriority() {
    const userId = profile.user_id;
    await priorityState.waitForSelection();
    if (priorityState.errorMessage || profile?.user_id !== userId) return;
    try {
      await priorityState.savePriority(buildPriorityPath(userId), { create: false });
    } catch (error) {
      if (error.status !== 404) throw error;
      await reloadUser();
      throw new Error(`User “${userId}” has been erased, so nothing was saved.`);
    }
    await reloadUser();
    return `Saved. User “${userId}” now gets this list.`;
  }

  async function deletePriority() {
    await sendRequest("DELETE", buildPriorityPath(profile.user_id));
    await reloadUser();
    saveButton.focus();
    return "Removed.";
  }

  function renderStoredPriority() {
    if (!profile) return createHelpText("Press Show to load the user whose id you entered.");
    if (!profile.priority) return profile.known && createHelpText("They have no priority of their own.");
    const removeButton = createElement(
      "button",
      { class: "link", onclick: () => status.runAction(deletePriority) },
      "Remove",
    );
    return [
      createHelpText(`Their own priority: ${formatPriority(profile)}.`),
      createElement("div", { class: "actions" }, removeButton),
    ];
  }

  function updateControls() {
    saveButton.disabled = Boolean(priorityState.errorMessage) || !profile?.known;
    status.clear();
  }

  function setProfile(newProfile) {
    profile = newProfile;
    updateControls();
    setChildren(storedPriorityPanel, renderStoredPriority());
  }

  priorityState.subscribe(updateControls, signal);
  const actions = createElement("div", { class: "actions" }, saveButton, resetButton);
  return { elements: [actions, status.element, storedPriorityPanel], setProfile };
}
