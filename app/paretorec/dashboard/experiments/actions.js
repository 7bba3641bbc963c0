// The buttons that stop an experiment, promote an arm, undo that, or delete the experiment. Each needs confirmation.

import { sendRequest } from "../api.js";
import { createField, createSelect, StatusMessage } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { createChangeDetector } from "../polling.js";
import { describeTarget } from "./descriptions.js";

/** Return `{ elements, setReport }` for the experiment at `path`. `onChanged` receives the report after an action. */
export function createActions(path, onChanged) {
  const container = createElement("div", { class: "controls" });
  const status = new StatusMessage();
  const hasChanged = createChangeDetector();
  let report;

  /** `buildQuestion` is called on the click, so that it describes the latest report. */
  function createButton(label, buildQuestion, action, className = null) {
    const onclick = () => status.runAction(async () => confirm(buildQuestion()) && (await action()));
    return createElement("button", { class: className, onclick }, label);
  }

  async function postAction(name, successText, body) {
    onChanged(await sendRequest("POST", `${path}/${name}`, { body }));
    return successText;
  }

  async function deleteExperiment() {
    await sendRequest("DELETE", path);
    location.hash = "experiments";
  }

  function createPromotionControls(target) {
    const options = report.arms.filter(({ external }) => !external).map(({ name }) => [name, name]);
    if (!options.length) return null;
    const [regularWinner, newcomerWinner] = findWinners(report);
    const armSelect = createSelect({}, options, regularWinner);
    const newcomerSelect = report.groups.length > 0 && createSelect({}, options, newcomerWinner);
    const getArmNames = () => [armSelect.value, (newcomerSelect || armSelect).value];

    function buildQuestion() {
      const [arm, newcomerArm] = getArmNames();
      const isWinner = findWinners(report).every((winner, index) => winner === getArmNames()[index]);
      return [
        `Promote “${arm}”${newcomerArm === arm ? "" : `, and “${newcomerArm}” for newcomers,`} to ${target}?`,
        !isWinner && "The results do not show that this is the best choice.",
        report.status === "running" && "This ends the experiment.",
        "You can undo the promotion.",
      ]
        .filter(Boolean)
        .join(" ");
    }

    function promoteArm() {
      const [arm, newcomerArm] = getArmNames();
      const body = { arm, newcomer_arm: newcomerArm === arm ? null : newcomerArm };
      return postAction("promote", "Promoted. The next list from any server uses it.", body);
    }

    return [
      createField(newcomerSelect ? "Regulars" : "Arm", armSelect),
      newcomerSelect && createField("Newcomers", newcomerSelect),
      createButton("Promote", buildQuestion, promoteArm, regularWinner || newcomerWinner ? "primary" : null),
    ];
  }

  function setReport(newReport) {
    report = newReport;
    if (!hasChanged([report.status, findWinners(report)])) return;
    const target = describeTarget(report.scenario);
    const hadFocus = container.contains(document.activeElement);
    const undoButton = createButton(
      "Undo the promotion",
      () => `Restore ${target} to what it was before the promotion? The experiment stays stopped.`,
      () => postAction("undo", `Restored ${target}.`),
    );
    const stopButton = createButton(
      "Stop",
      () => `Stop “${report.name}”? Its users return to ${target}, and it cannot be restarted.`,
      () => postAction("stop", "Stopped. The report is final."),
    );
    const deleteButton = createButton(
      "Delete",
      () => `Delete “${report.name}” and its report?${report.promotion ? " The promotion stays, with no undo." : ""}`,
      deleteExperiment,
    );
    setChildren(
      container,
      report.promotion ? undoButton : createPromotionControls(target),
      report.status === "running" ? stopButton : deleteButton,
    );
    if (hadFocus) container.querySelector("select, button").focus();
  }

  return { elements: [container, status.element], setReport };
}

/** Return the winning arm's name, or null, for regulars and for newcomers. A group defaults to the overall winner. */
const findWinners = ({ groups, winner }) =>
  ["regulars", "newcomers"].map((name) => groups.find((group) => group.name === name)?.winner ?? winner);
