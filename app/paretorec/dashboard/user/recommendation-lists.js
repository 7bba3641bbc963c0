// A user's recommendations at the current sliders, next to their most accurate recommendations.

import { coalesceCalls, sendRequest } from "../api.js";
import { createBadge, createHelpText, createLoadError, createLoadingIndicator } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { formatDecimal } from "../format.js";
import { createChangeDetector } from "../polling.js";
import { renderExplanation } from "./explanation.js";

/** Return `{ element, reload }`. The lists follow `priorityState` until `signal` aborts; `reload` refetches them. */
export function createRecommendationLists(priorityState, userId, signal) {
  const element = createElement("div", { class: "column-grid" }, createLoadingIndicator("their lists"));
  const isMeasured = priorityState.front.objectives.length > 0;
  let accurateResponse = null;
  let previewResponse = null;
  let isStale = true;
  let hasChanged = createChangeDetector();

  const fetchRecommendations = (fields) =>
    sendRequest("POST", "v1/recommendations", { body: { user_id: userId, explain: true, ...fields } });

  function renderLists() {
    const { front, servedSelection, servedLabel } = priorityState;
    const isServed = previewResponse.hybrid.id === servedSelection.id;
    if (!hasChanged([previewResponse.items, previewResponse.source, accurateResponse?.items, isServed])) return;
    if (!isMeasured) return setChildren(element, createListCard(front, "Their list for now", previewResponse));
    setChildren(
      element,
      createListCard(front, "At these sliders", previewResponse, {
        titleBadge: isServed ? createBadge(servedLabel, "accent") : createBadge("Preview"),
        annotateItem: (item, rank) => createRankChangeLabel(rank, findRank(accurateResponse, item)),
      }),
      createListCard(front, "Most accurate", accurateResponse, {
        annotateItem: (item) => findRank(previewResponse, item) < 0 && createBadge("dropped"),
      }),
    );
  }

  const refreshLists = coalesceCalls(async () => {
    const { priority, keep, hybrid, errorMessage } = priorityState;
    if (errorMessage) return;
    // Between two edits, all weights may be zero before `errorMessage` is set.
    if (isMeasured && !Object.values(priority).some(Boolean)) return;
    if (!isStale && previewResponse.hybrid.id === hybrid.id) return renderLists();
    isStale = false;
    try {
      // Always fetch both, or an intervening event or catalogue change would appear as an effect of the sliders.
      [accurateResponse, previewResponse] = await Promise.all([
        isMeasured ? fetchRecommendations({ priority: { accuracy: 1 } }) : null,
        fetchRecommendations(isMeasured ? { priority, keep } : {}),
      ]);
      const isCurrent = ({ generation, hybrid: { live } }) => priorityState.checkGeneration({ generation, live });
      if (!signal.aborted && [previewResponse, accurateResponse].filter(Boolean).every(isCurrent)) renderLists();
    } catch (error) {
      isStale = true;
      hasChanged = createChangeDetector();
      setChildren(element, createLoadError(error, refreshLists));
    }
  });

  function reload() {
    isStale = true;
    refreshLists();
  }

  priorityState.subscribe(refreshLists, signal);
  return { element, reload };
}

/** Return the zero-based rank of `item` in `response`, or -1 if it is absent. */
export const findRank = (response, item) => response.items.findIndex(({ item_id: itemId }) => itemId === item.item_id);

/** Return a label for an item at `rank` that had `baselineRank`, which is -1 if it was absent. Null if they are equal. */
export function createRankChangeLabel(rank, baselineRank) {
  if (baselineRank < 0) return createBadge("added", "accent");
  if (baselineRank === rank) return null;
  return createElement("small", { class: "rank-change" }, `${baselineRank > rank ? "↑" : "↓"} was ${baselineRank + 1}`);
}

/** Return a row of an `.item-list`, with `annotation` after the title of `item` and any `explanation` under it. */
export function createListItem(item, annotation, explanation) {
  const itemTitle = createElement("bdi", { title: item.item_id }, item.title ?? item.item_id);
  return createElement(
    "li",
    {},
    createElement("span", { class: "title" }, itemTitle, annotation),
    createElement("span", { class: "numeric" }, item.price === null ? "" : formatDecimal(item.price)),
    explanation && createElement("small", { class: "explanation" }, explanation),
  );
}

function createListCard(front, title, response, { titleBadge, annotateItem } = {}) {
  const { weights } = front.hybrids[response.hybrid.id];
  const rows = response.items.map((item, rank) =>
    createListItem(item, annotateItem?.(item, rank), renderExplanation(item.explanation, weights)),
  );
  return createElement(
    "section",
    { class: "card item-list", "aria-label": title },
    createElement("h2", {}, title, " ", titleBadge),
    response.source === "fallback" &&
      createHelpText("Nothing usable is known of this user, so this list is not personal."),
    rows.length ? createElement("ol", {}, rows) : createHelpText("Nothing is left to offer. Upload more items."),
  );
}
