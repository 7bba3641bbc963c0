// Entry point: handles sign-in, and renders the view that the URL fragment names.

import { getJson } from "./api.js";
import { clearAdminKey, consumeKeyFragment, getAdminKey } from "./auth.js";
import { createLoadError, createLoadingIndicator } from "./components.js";
import { createElement, setChildren } from "./dom.js";
import { createExperimentsView } from "./experiments/view.js";
import { discardUploadCard } from "./operations/upload.js";
import { createOperationsView } from "./operations/view.js";
import { PriorityState } from "./priority-state.js";
import { createResultsView } from "./results/view.js";
import { createScenariosView } from "./scenarios/view.js";
import { createSignInForm } from "./sign-in.js";
import { createTradeOffsView } from "./trade-offs/view.js";
import { createUserView } from "./user/view.js";

const VIEW_FACTORIES = {
  "trade-offs": createTradeOffsView,
  user: createUserView,
  scenarios: createScenariosView,
  results: createResultsView,
  experiments: createExperimentsView,
  operations: createOperationsView,
};
const DEFAULT_VIEW = "trade-offs";
const GENERATION_CHANGED_MESSAGE =
  "Another generation became active, so this view was reloaded and the sliders were reset.";
const LIVE_CHANGED_MESSAGE =
  "Live signals started or stopped applying, so this view was reloaded and the sliders were reset.";

const mainElement = document.querySelector("main");
const navigation = document.querySelector("nav");
const noticeBanner = document.querySelector("#notice");
const signOutButton = document.querySelector("#sign-out");

let priorityState = null;
let viewAbortController = new AbortController();

/** Abort the current view's listeners and timers, and return the abort signal for the next view. */
function abortCurrentView() {
  viewAbortController.abort();
  viewAbortController = new AbortController();
  return viewAbortController.signal;
}

/** Clear the key and render the sign-in form. `errorStatus` is the HTTP status that rejected the key, if any. */
function signOut(errorStatus) {
  abortCurrentView();
  clearAdminKey();
  discardUploadCard();
  navigation.hidden = signOutButton.hidden = noticeBanner.hidden = true;
  setChildren(mainElement, createSignInForm(errorStatus, renderView));
}

/** `reloadReason` is displayed above the view. */
async function renderView(reloadReason = null) {
  consumeKeyFragment();
  if (!getAdminKey()) return signOut();
  const signal = abortCurrentView();
  const fragmentParameters = new URLSearchParams(location.hash.slice(1));
  const viewName = Object.keys(VIEW_FACTORIES).find((name) => fragmentParameters.has(name)) ?? DEFAULT_VIEW;
  for (const link of navigation.children) link.ariaCurrent = link.hash === `#${viewName}` ? "page" : null;
  const title = navigation.querySelector("[aria-current]").textContent;
  document.title = `${title} · paretorec`;
  navigation.hidden = signOutButton.hidden = false;
  setChildren(mainElement, createLoadingIndicator("the dashboard"));
  try {
    const [overview, front] = await Promise.all([getJson("v1/admin/overview"), getJson("v1/front")]);
    if (signal.aborted) return;
    if (priorityState?.isSameFront(front)) priorityState.setFront(front);
    else priorityState = new PriorityState(front);
    Object.assign(noticeBanner, { textContent: overview.notice, hidden: !overview.notice });
    setChildren(
      mainElement,
      createElement("h1", { class: "visually-hidden" }, title),
      reloadReason && createElement("p", { class: "reload-reason", role: "alert" }, reloadReason),
      VIEW_FACTORIES[viewName]({ overview, priorityState, signal, routeParameter: fragmentParameters.get(viewName) }),
    );
    if (reloadReason) scrollTo(0, 0);
  } catch (error) {
    if (!signal.aborted)
      setChildren(
        mainElement,
        createLoadError(error, () => renderView(reloadReason)),
      );
  }
}

addEventListener("hashchange", () => renderView());
addEventListener("generationchange", ({ detail }) =>
  renderView(detail ? `${detail} ${GENERATION_CHANGED_MESSAGE}` : GENERATION_CHANGED_MESSAGE),
);
addEventListener("livechange", () => renderView(LIVE_CHANGED_MESSAGE));
addEventListener("autherror", ({ detail: status }) => getAdminKey() && signOut(status));
signOutButton.addEventListener("click", () => signOut());
renderView();
