// The table of generations, with buttons to activate or roll back to one.

import { getJson, sendRequest } from "../api.js";
import {
  createBadge,
  createCard,
  createHelpText,
  createLoadingIndicator,
  createTable,
  StatusMessage,
} from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { formatCount, formatDateTime, formatMetric } from "../format.js";
import { createChangeDetector } from "../polling.js";
import { createComparisonCard } from "./comparison.js";

const COLUMNS = [
  ["Trained", "wrap"],
  ["Best accuracy", "numeric"],
  ["", "numeric"],
];

/**
 * Return `{ element, comparisonElement, loadGenerations }`. `loadGenerations` resolves to whether the generations
 * changed since its previous call. `onActivated` is awaited after an activation.
 */
export function createGenerationsCard(onActivated) {
  const body = createElement("div", {}, createLoadingIndicator("generations"));
  const status = new StatusMessage();
  const comparisonCard = createComparisonCard();
  const hasChanged = createChangeDetector();
  let activeGenerationId = null;

  async function activateGeneration(id) {
    await sendRequest("POST", `v1/admin/generations/${id}/activate`);
    await onActivated();
    return id === activeGenerationId ? `Generation ${id} is now serving.` : "";
  }

  function renderActionCell({ id, active: isActive }) {
    if (isActive) return createBadge("Active", "accent");
    const isRollback = id < activeGenerationId;
    const label = `${isRollback ? "Roll back to" : "Activate"} generation ${id}`;
    const onclick = () => status.runAction(() => activateGeneration(id), `Loading generation ${id}…`);
    return createElement(
      "button",
      { class: "small", "aria-label": label, onclick },
      isRollback ? "Roll back" : "Activate",
    );
  }

  function renderRow(generation) {
    const details = `${formatDateTime(generation.created_at)}, ${formatCount(generation.counts.events, "events")}`;
    return [
      [`Generation ${generation.id}`, createElement("small", {}, details)],
      generation.measured ? formatMetric(generation.quality.best.accuracy) : "Not measured",
      renderActionCell(generation),
    ];
  }

  async function loadGenerations() {
    const generations = await getJson("v1/admin/generations");
    if (!hasChanged(generations)) return false;
    activeGenerationId = generations.find(({ active }) => active)?.id;
    status.clear();
    const rows = generations.map(renderRow);
    setChildren(
      body,
      rows.length
        ? createTable("Generations", COLUMNS, rows)
        : createHelpText("None yet. Each training run makes one."),
    );
    await comparisonCard.setGenerations(generations.filter(({ measured }) => measured));
    return true;
  }

  const element = createCard("Generations", body, status.element);
  return { element, comparisonElement: comparisonCard.element, loadGenerations };
}
