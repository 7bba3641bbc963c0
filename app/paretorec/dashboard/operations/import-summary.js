// The result of an import or a dry run.

import { createHelpText, createTable, renderInlineCode } from "../components.js";
import { createElement } from "../dom.js";
import { formatCount, formatInteger } from "../format.js";

/** Return a section that presents `report`, the response of `POST /v1/admin/imports/{kind}`. */
export function renderImportSummary(report) {
  const { kind, source, dry_run: isDryRun, stored: storedCount, rows: rowCount } = report;
  const newRecordCounts = ["new_users", "new_items"]
    .filter((field) => report[field])
    .map((field) => formatCount(report[field], field.replace("_", " ")));
  const messages = [
    newRecordCounts.length > 0 && `${newRecordCounts.join(", ")}.`,
    report.already_stored > 0 && `Already there: ${formatInteger(report.already_stored)}.`,
    report.made_unavailable > 0 && `Off sale because they are not listed: ${formatInteger(report.made_unavailable)}.`,
    ...report.skipped_by_reason.map(formatSkippedRows),
    ...report.notes,
  ];
  const verb = isDryRun ? "Would store" : "Stored";
  const title = `${verb} ${formatCount(storedCount, kind)} from ${formatCount(rowCount, "rows")} of ${source}`;
  const nextStep = isDryRun
    ? "Nothing has changed. Press Import to store them."
    : "Models trained from now on use them.";
  return createElement(
    "section",
    { class: "import-summary", "aria-label": "Import summary", role: "status" },
    createElement("h3", {}, title),
    messages.filter(Boolean).map((message) => createElement("p", {}, message)),
    renderChanges(report),
    !report.preview && createTable("Columns", [["Column in the file"], ["Read as"]], Object.entries(report.columns)),
    renderLikelyCharges(report),
    storedCount > 0 && createHelpText(nextStep),
  );
}

/** Return a value of a record as text. */
export const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function renderChanges({ changes = [], kind, dry_run: isDryRun }) {
  const formatSide = (value) => (value === null ? "none" : formatValue(value));
  const renderExample = ({ id, before, after }) =>
    createElement(
      "div",
      {},
      createElement("span", { class: "neutral" }, `${id}: `),
      `${formatSide(before)} → ${formatSide(after)}`,
    );
  // The entry for all attributes together has no examples, and the attributes' own entries follow it.
  const rows = changes
    .filter(({ examples }) => examples.length)
    .map(({ field, attribute, count, examples }) => [
      attribute ?? field,
      formatCount(count, kind),
      examples.map(renderExample),
    ]);
  const columns = [["Field"], [isDryRun ? "Would change" : "Changed", "numeric"], ["For example", "wrap"]];
  return rows.length > 0 && createTable("Changes", columns, rows);
}

function formatSkippedRows({ reason, count: rowCount, lines: lineNumbers, example, file }) {
  const isTruncated = rowCount > lineNumbers.length;
  const linesText = `${rowCount > 1 ? "lines" : "line"} ${lineNumbers.join(", ")}${isTruncated ? " and more" : ""}`;
  const exampleText = example ? `, such as “${example}”` : "";
  return `Skipped ${formatCount(rowCount, "rows")}: ${reason}${exampleText} (${file ? `${file}, ` : ""}${linesText}).`;
}

function renderLikelyCharges({ likely_charges: charges, include_setting: setting }) {
  if (!charges?.length) return null;
  const titles = charges.map(({ item_id: itemId, title }) => title ?? itemId).join(", ");
  const message = `These look like charges, not products, so training and lists leave them out: ${titles}. `;
  const instruction = "To let one back in, list it in this setting in `paretorec.toml`, restart and train:";
  return [
    createElement("p", {}, message, setting && renderInlineCode(instruction)),
    setting && createElement("pre", {}, setting),
  ];
}
