// The form that uploads a file for import.

import { sendRequest } from "../api.js";
import { createCard, createField, createHelpText, createSelect, StatusMessage } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { renderImportSummary } from "./import-summary.js";
import { UploadOptions } from "./upload-options.js";
import { UploadPreview } from "./upload-preview.js";

const KIND_OPTIONS = [
  ["events", "Events: orders, views, ratings"],
  ["items", "Items: the catalogue"],
  ["users", "Users: their attributes"],
];

const FILE_CHANGED_MESSAGE = "That file was changed, moved or deleted after you chose it. Choose it again.";

/** Module-level, so that an import's progress and result persist across views. */
let uploadCard = null;

/** Return the upload card, creating it on first use. It dispatches "imported" on the window after an import. */
export function getUploadCard(overview) {
  return (uploadCard ??= createUploadCard(overview));
}

/** Discard the cached card, so that the next `getUploadCard` returns an empty form. */
export function discardUploadCard() {
  uploadCard = null;
}

/** Browsers report a network error when uploading a file that changed on disk after it was selected. */
async function isReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
    return true;
  } catch {
    return false;
  }
}

function createUploadCard({ max_upload_bytes: maxUploadBytes }) {
  const maxSizeText = `${maxUploadBytes / 2 ** 20} MB`;
  const fileInput = createElement("input", { type: "file", required: true, onchange: handleFileChange });
  const kindSelect = createSelect({}, KIND_OPTIONS);
  const options = new UploadOptions();
  const preview = new UploadPreview(handleAssignment);
  const progressBar = createElement("progress", { hidden: true, "aria-label": "Upload" });
  const status = new StatusMessage();
  const summaryContainer = createElement("div");
  /** The name of the file that the options belong to, or null if none has been selected since the last import. */
  let optionsFileName = null;

  function handleFileChange() {
    const [file] = fileInput.files;
    // Reading the size makes the browser record the file's state now, so that any later edit is detected.
    if (file?.size === undefined) return;
    if (optionsFileName !== null && optionsFileName !== file.name && Object.keys(options.getValues()).length) {
      options.clear();
      options.render(kindSelect.value);
      status.setText(`The options for ${optionsFileName} were cleared.`);
    }
    optionsFileName = file.name;
  }

  /** A summary describes one file with one set of options, so any edit of the form removes it. */
  function handleInput({ target }) {
    setChildren(summaryContainer);
    // An error stays visible while the options are edited, since it names the option to set.
    if (target === fileInput) status.clear();
    if (target.name !== "map") preview.clear();
    options.render(kindSelect.value);
  }

  async function handleAssignment(column, target) {
    options.assignColumn(column, target);
    options.render(kindSelect.value);
    if (!form.reportValidity()) return;
    await startUpload({ isDryRun: true });
    preview.focusMenu(column);
  }

  /** The bar becomes indeterminate once the file is sent, while the server imports it. */
  function renderProgress(fraction) {
    if (fraction < 1) progressBar.value = fraction;
    else progressBar.removeAttribute("value");
  }

  function setBusy(isBusy) {
    progressBar.hidden = !isBusy;
    form.inert = preview.element.inert = isBusy;
    window.onbeforeunload = isBusy ? (event) => event.preventDefault() : null;
  }

  /** Send `file`. If the server refuses to take most of the catalogue off sale, ask, and send it again. */
  async function sendFile(file, query) {
    try {
      const path = `v1/admin/imports/${kindSelect.value}`;
      return await sendRequest("POST", path, { query, body: file, onProgress: renderProgress });
    } catch (error) {
      if (error.problem?.field !== "confirm") throw error;
      if (confirm(`${error.problem.warning} Import anyway?`)) return sendFile(file, { ...query, confirm: true });
      throw Object.assign(new Error("Nothing was imported."), { status: error.status });
    }
  }

  async function uploadFile(isDryRun) {
    const [file] = fileInput.files;
    setChildren(summaryContainer);
    if (file.size > maxUploadBytes) {
      throw new Error(`${file.name} exceeds the upload limit of ${maxSizeText}. Gzip it, or use \`paretorec import\`.`);
    }
    const query = { ...options.getValues(), name: file.name, dry_run: isDryRun, preview: isDryRun || null };
    const focusedElement = document.activeElement;
    setBusy(true);
    try {
      const report = await sendFile(file, query);
      if (isDryRun) preview.render(report.preview);
      setChildren(summaryContainer, renderImportSummary(report));
    } catch (error) {
      // After any other error the menus stay, so that a wrong choice can be reverted.
      if (error.problem?.preview) preview.render(error.problem.preview);
      options.expandForError(error);
      if (error.status || (await isReadable(file))) throw error;
      fileInput.value = "";
      throw new Error(FILE_CHANGED_MESSAGE);
    } finally {
      setBusy(false);
      if (document.activeElement === document.body) focusedElement.focus({ preventScroll: true });
    }
    summaryContainer.scrollIntoView({ block: "nearest" });
    if (isDryRun) return;
    form.reset();
    preview.clear();
    options.render(kindSelect.value);
    optionsFileName = null;
    dispatchEvent(new Event("imported"));
  }

  function startUpload({ isDryRun }) {
    return status.runAction(() => uploadFile(isDryRun), `Sending and reading ${fileInput.files[0].name}…`);
  }

  function handleSubmit(event) {
    event.preventDefault();
    startUpload({ isDryRun: true });
  }

  const handleImportClick = () => form.reportValidity() && startUpload({ isDryRun: false });
  // Import is not a submit button, so Enter in a field starts a dry run.
  const importButton = createElement(
    "button",
    { type: "button", class: "primary", onclick: handleImportClick },
    "Import",
  );
  const form = createElement(
    "form",
    { class: "stack", onsubmit: handleSubmit, oninput: handleInput },
    createElement("div", { class: "form-grid" }, createField("File", fileInput), createField("It holds", kindSelect)),
    options.element,
    createElement("div", { class: "actions" }, importButton, createElement("button", {}, "Check only")),
  );
  options.render(kindSelect.value);
  const helpText = createHelpText(
    `CSV, Excel, JSON or Parquet, plain, gzipped or zipped, up to ${maxSizeText}. “Check only” previews the file.`,
  );
  return createCard("Upload a file", helpText, form, progressBar, status.element, preview.element, summaryContainer);
}
