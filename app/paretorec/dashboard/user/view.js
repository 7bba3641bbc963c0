// The user view: one user's history, the recommendations served to them, and a preview at other priorities.

import { coalesceCalls, getJson, sendRequest } from "../api.js";
import { createField, createLoadingIndicator, StatusMessage } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { createNoFrontState } from "../empty-state.js";
import { createHybridSummary } from "../hybrid-summary.js";
import { createChangeDetector, startPolling } from "../polling.js";
import { PriorityState } from "../priority-state.js";
import { createSliderPanel } from "../sliders.js";
import { createUserPriorityControls } from "./priority-controls.js";
import { createHistoryCard, renderAttributes, renderServedPriority } from "./profile.js";
import { createRecommendationLists } from "./recommendation-lists.js";

/** Module-level, so that the view reopens on the same user after a visit to another view. */
let lastUserId = null;

/** Return the view's root element. `routeParameter` is the user id in the URL fragment, if any. */
export function createUserView({ overview, priorityState: tradeOffsState, signal, routeParameter }) {
  const { front } = tradeOffsState;
  if (!overview.events) return createNoFrontState(overview, front);
  // A separate state, since it starts from this user's priority and must not move the Trade-offs sliders.
  const priorityState = new PriorityState(front, "Served now");
  const isMeasured = front.objectives.length > 0;
  const userIdInput = createElement("input", {
    required: true,
    maxlength: 255,
    autocomplete: "off",
    spellcheck: "false",
  });
  const profileContainer = createElement("div", { class: "profile" });
  const listsContainer = createElement("div", {}, createLoadingIndicator("a user"));
  const historyContainer = createElement("div");
  const priorityControls = createUserPriorityControls(priorityState, signal, () => loadUser());
  const loadStatus = new StatusMessage();
  const hasChanged = createChangeDetector();
  /** The search that has not been displayed yet, as `{ userId, inputText }`. A null `userId` requests a random user. */
  let pendingSearch = { userId: routeParameter || lastUserId, inputText: "" };
  /** `{ profile, inputText, lists }`, or null until the first search completes. */
  let displayedUser = null;
  let userAbortController = new AbortController();

  /** Save and Remove are enabled only while the id field names the displayed user. */
  function updateSaveTarget() {
    const isInputCurrent = !pendingSearch && userIdInput.value === displayedUser.inputText;
    priorityControls.setProfile(isInputCurrent ? displayedUser.profile : null);
  }

  function displayUser(userId, search) {
    userAbortController.abort();
    userAbortController = new AbortController();
    lastUserId = userId;
    history.replaceState(null, "", `#${new URLSearchParams({ user: userId })}`);
    // Keep any text typed since the search began. A text input cannot hold the line breaks that an id can.
    const inputText = userId.replace(/[\r\n]/g, "");
    if (userIdInput.value === search.inputText) userIdInput.value = inputText;
    priorityState.resetSliders();
    const userSignal = AbortSignal.any([signal, userAbortController.signal]);
    displayedUser = { inputText, lists: createRecommendationLists(priorityState, userId, userSignal) };
    setChildren(listsContainer, displayedUser.lists.element);
    for (const panel of panels) panel.hidden = false;
    pendingSearch = null;
  }

  /** Fetch the user of `pendingSearch`, or else refetch the displayed user. */
  const loadUser = coalesceCalls(async () => {
    const search = pendingSearch;
    try {
      const userId = search ? search.userId : displayedUser.profile.user_id;
      // A list does not say whether its hybrid id is from the live front, so the front is fetched too.
      const requests = [getJson("v1/admin/profile", { user_id: userId }), getJson("v1/front")];
      const [profile, activeFront] = await Promise.all(requests);
      if (signal.aborted || !priorityState.checkGeneration(activeFront)) return;
      const response = await sendRequest("POST", "v1/recommendations", { body: { user_id: profile.user_id } });
      if (signal.aborted || search !== pendingSearch || !priorityState.checkGeneration(response)) return;
      const { hybrid, priority, keep, priority_source: source } = response;
      const selection = { id: hybrid.id, priority, keep, source };
      priorityState.setServedSelection(selection);
      if (search) displayUser(profile.user_id, search);
      else displayedUser.lists.reload();
      displayedUser.profile = profile;
      loadStatus.clear();
      if (!hasChanged([profile, selection]) && !search) return;
      updateSaveTarget();
      setChildren(profileContainer, renderAttributes(profile), isMeasured && renderServedPriority(selection));
      setChildren(historyContainer, createHistoryCard(profile));
    } catch (error) {
      loadStatus.showError(error);
      if (!displayedUser) setChildren(listsContainer);
    }
  });

  function searchUser(userId) {
    pendingSearch = { userId, inputText: userIdInput.value };
    updateSaveTarget();
    loadUser();
  }

  function handleSubmit(event) {
    event.preventDefault();
    searchUser(userIdInput.value);
  }

  const copyPriority = () => priorityState.setPriority(tradeOffsState.priority, tradeOffsState.keep);
  const copyButton =
    tradeOffsState.isModified &&
    createElement("button", { class: "link", onclick: copyPriority }, "Try the sliders from Trade-offs");
  const panels = isMeasured
    ? [
        createSliderPanel(priorityState, signal, copyButton, priorityControls.elements),
        createHybridSummary(priorityState, signal),
      ]
    : [];
  for (const panel of panels) panel.hidden = true;
  userIdInput.addEventListener("input", updateSaveTarget);
  loadUser();
  startPolling(loadUser, signal);

  const searchForm = createElement(
    "form",
    { class: "controls", onsubmit: handleSubmit },
    createField("User id", userIdInput),
    createElement("button", {}, "Show"),
    createElement("button", { type: "button", onclick: () => searchUser(null) }, "Someone at random"),
  );
  const searchCard = createElement(
    "section",
    { class: "card user-search", "aria-label": "User" },
    searchForm,
    loadStatus.element,
    profileContainer,
  );
  if (!isMeasured) {
    const emptyState = createNoFrontState(overview, front);
    return createElement("div", { class: "stack" }, emptyState, searchCard, listsContainer, historyContainer);
  }
  const [sliderPanel, hybridSummary] = panels;
  const results = createElement("div", { class: "stack" }, hybridSummary, listsContainer, historyContainer);
  return createElement("div", { class: "sidebar-layout user-view" }, searchCard, sliderPanel, results);
}
