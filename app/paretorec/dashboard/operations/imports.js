// The table of imports, with buttons to undo one.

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
import { formatCount, formatDateTime } from "../format.js";
import { createChangeDetector } from "../polling.js";

const COLUMNS = [
  ["File", "wrap"],
  ["Stored", "numeric"],
  ["", "numeric"],
];

/**
 * Return `{ element, loadImports }`. `loadImports` resolves to whether the imports changed since its previous call.
 * `onUndone` is awaited after an undo.
 */
export function createImportsCard(onUndone) {
  const body = createElement("div", {}, createLoadingIndicator("imports"));
  const status = new StatusMessage();
  const hasChanged = createChangeDetector();

  async function undoImport({ id, kind, stored: storedCount, source }) {
    const question =
      kind === "events"
        ? `Remove the ${formatCount(storedCount, kind)} that ${source} added?`
        : `Restore the ${kind} that ${source} changed, and remove those that it added? Later changes stay.`;
    if (!confirm(question)) return;
    const { removed, restored, later_imports: laterIds } = await sendRequest("POST", `v1/admin/imports/${id}/undo`);
    await onUndone();
    const sentences = [
      restored !== undefined &&
        `Restored ${kind === "events" ? "" : "the earlier values of "}${formatCount(restored, kind)}.`,
      `Removed ${formatCount(removed, kind)}.`,
      laterIds && `Kept what ${formatCount(laterIds.length, "later imports")} also supplied.`,
      "Train again to update the models.",
    ];
    return sentences.filter(Boolean).join(" ");
  }

  function renderActionCell(importRecord) {
    if (importRecord.status !== "published") return createBadge(importRecord.status);
    if (!importRecord.can_undo) return createBadge("no undo data");
    const label = `Undo the import of ${importRecord.source}`;
    const onclick = () => status.runAction(() => undoImport(importRecord), "Undoing the import…");
    return createElement("button", { class: "small", "aria-label": label, onclick }, "Undo");
  }

  function renderRow(importRecord) {
    const { source, kind, created_at: createdAt, stored: storedCount, skipped: skippedCount } = importRecord;
    const skippedNote = skippedCount > 0 && createElement("small", {}, `${formatCount(skippedCount, "rows")} skipped`);
    return [
      [source, createElement("small", {}, formatDateTime(createdAt))],
      [formatCount(storedCount, kind), skippedNote],
      renderActionCell(importRecord),
    ];
  }

  async function loadImports() {
    const importRecords = await getJson("v1/admin/imports");
    if (!hasChanged(importRecords)) return false;
    status.clear();
    const rows = importRecords.map(renderRow);
    setChildren(
      body,
      rows.length ? createTable("Imports", COLUMNS, rows) : createHelpText("None yet. Start with a file of events."),
    );
    return true;
  }

  return { element: createCard("Imports", body, status.element), loadImports };
}
