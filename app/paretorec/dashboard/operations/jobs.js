// Starts, polls and cancels training jobs.

import { coalesceCalls, getJson, sendRequest } from "../api.js";
import {
  createBadge,
  createCard,
  createHelpText,
  createLoadingIndicator,
  createTable,
  renderInlineCode,
  StatusMessage,
} from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { capitalise, formatDateTime, formatDuration, formatIntegerPercent } from "../format.js";

const JOBS_PATH = "v1/admin/jobs";
const ACTIVE_POLL_INTERVAL_MS = 700;
const IDLE_POLL_INTERVAL_MS = 5000;
const BADGE_VARIANTS_BY_STATUS = { succeeded: "success", failed: "danger" };
const ORIGIN_LABELS = { api: "on request", schedule: "on schedule", shell: "from a shell" };
const FINISHED_JOB_COLUMNS = [["Job"], ["Result", "wrap"], ["Took", "numeric"]];

const isActive = ({ status }) => status === "queued" || status === "running";

/** Return the Training card. It polls until `signal` aborts, and calls `onJobFinished` when a job finishes. */
export function createJobsCard({ needs_worker: needsWorker }, signal, onJobFinished) {
  const activeJobsContainer = createElement("div", { class: "stack" });
  const finishedJobsContainer = createElement("div", {}, createLoadingIndicator("jobs"));
  const actionStatus = new StatusMessage();
  const pollStatus = new StatusMessage();
  const progressPanelsByJobId = new Map();
  let pollTimeoutId = null;
  let previousFinishedIds = null;

  function renderActiveJobs(jobs) {
    for (const job of jobs.toReversed()) {
      if (!isActive(job)) {
        progressPanelsByJobId.get(job.id)?.element.remove();
        progressPanelsByJobId.delete(job.id);
        continue;
      }
      if (!progressPanelsByJobId.has(job.id)) {
        const panel = createProgressPanel(job.id, needsWorker, () => postAction(`${JOBS_PATH}/${job.id}/cancel`));
        progressPanelsByJobId.set(job.id, panel);
        activeJobsContainer.append(panel.element);
      }
      progressPanelsByJobId.get(job.id).renderJob(job);
    }
    trainButton.disabled = jobs.some(({ status }) => status === "queued");
  }

  function renderFinishedJobs(jobs) {
    const finishedJobs = jobs.filter((job) => !isActive(job));
    const finishedIds = finishedJobs.map(({ id }) => id).join();
    if (finishedIds === previousFinishedIds) return;
    if (previousFinishedIds !== null) onJobFinished();
    previousFinishedIds = finishedIds;
    const rows = finishedJobs.map(renderFinishedJobRow);
    setChildren(finishedJobsContainer, rows.length > 0 && createTable("Jobs", FINISHED_JOB_COLUMNS, rows));
  }

  const pollJobs = coalesceCalls(async () => {
    clearTimeout(pollTimeoutId);
    if (signal.aborted) return;
    try {
      const jobs = await getJson(JOBS_PATH);
      renderActiveJobs(jobs);
      renderFinishedJobs(jobs);
      pollStatus.clear();
    } catch (error) {
      pollStatus.showError(error);
    }
    pollTimeoutId = setTimeout(pollJobs, progressPanelsByJobId.size ? ACTIVE_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS);
  });
  const postAction = (path) => actionStatus.runAction(() => sendRequest("POST", path).then(pollJobs));
  const trainButton = createElement("button", { class: "primary", onclick: () => postAction(JOBS_PATH) }, "Train now");
  pollJobs();

  return createCard(
    "Training",
    createHelpText("Learns from all the data, and measures the trade-offs again. Lists keep being served meanwhile."),
    createElement("div", { class: "actions" }, trainButton),
    actionStatus.element,
    pollStatus.element,
    activeJobsContainer,
    finishedJobsContainer,
  );
}

/** `renderJob` updates the panel in place, so that its button keeps the focus and is never replaced during a click. */
function createProgressPanel(jobId, needsWorker, onCancel) {
  const progressText = createElement("span");
  const progressBar = createElement("progress", { "aria-label": `Job ${jobId}` });
  const workerNote = createHelpText();
  const element = createElement(
    "div",
    { class: "job" },
    createElement("p", {}, createElement("strong", {}, `Job ${jobId}`), " · ", progressText),
    createElement("button", { class: "small", "aria-label": `Cancel job ${jobId}`, onclick: onCancel }, "Cancel"),
    progressBar,
    workerNote,
  );
  function renderJob(job) {
    progressText.textContent = formatProgress(job);
    progressBar.value = job.progress;
    const isAwaitingWorker = job.status === "queued" && needsWorker;
    setChildren(workerNote, isAwaitingWorker && renderInlineCode("If it stays queued, start `paretorec worker`."));
  }
  return { element, renderJob };
}

function formatProgress(job) {
  if (job.cancel_requested) return "Stopping…";
  if (job.status === "queued") return "Queued";
  return `${capitalise(job.stage ?? "start")} · ${formatIntegerPercent(job.progress)}`;
}

function renderFinishedJobRow(job) {
  const durationText = job.started_at && formatDuration((new Date(job.finished_at) - new Date(job.started_at)) / 1000);
  const resultText = job.error ?? job.note ?? (job.generation && `Made generation\u00a0${job.generation}`);
  const statusBadge = createBadge(job.status, job.note ? "" : BADGE_VARIANTS_BY_STATUS[job.status]);
  return [
    [`Job ${job.id}`, createElement("small", {}, `${formatDateTime(job.created_at)}, ${ORIGIN_LABELS[job.origin]}`)],
    [statusBadge, resultText && createElement("small", {}, renderInlineCode(resultText))],
    durationText,
  ];
}
