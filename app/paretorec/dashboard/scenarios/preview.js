// One user's list under a draft, with the changes that its rules make.

import { coalesceCalls, getJson, sendRequest } from "../api.js";
import { createCard, createHelpText, StatusMessage } from "../components.js";
import { createElement, setChildren } from "../dom.js";
import { createListItem, createRankChangeLabel, findRank } from "../user/recommendation-lists.js";
import { createListControl, createTextControl } from "./controls.js";

const KINDS_WITH_ITEMS = ["similar", "bought-together"];

/** Return `{ element, markStale, update }`. `update(fields)` displays the list for those request fields. */
export function createPreviewCard() {
  const userId = createTextControl("User id", { maxlength: 255, placeholder: "A new visitor" });
  const itemIds = createListControl("Product or cart", { placeholder: "One item id on each line" });
  const status = new StatusMessage();
  const results = createElement("div", { class: "item-list stack" });
  let latestFields = null;
  let isUserPending = true;

  /** Select a random user and their latest item, but keep any text that was typed meanwhile. */
  async function sampleUser() {
    const previousValues = [userId, itemIds].map(({ input }) => input.value);
    const profile = await getJson("v1/admin/profile");
    if (userId.input.value === previousValues[0]) userId.load(profile.user_id);
    if (itemIds.input.value === previousValues[1]) itemIds.load(profile.events[0]?.item_id);
    isUserPending = false;
  }

  const loadPreview = coalesceCalls(async () => {
    const fields = latestFields;
    if (!fields) return;
    try {
      itemIds.element.hidden = !KINDS_WITH_ITEMS.includes(fields.kind) || fields.item_ids?.length > 0;
      if (isUserPending) await sampleUser();
      const body = { fields, user_id: userId.read(), item_ids: itemIds.element.hidden ? undefined : itemIds.read() };
      const preview = await sendRequest("POST", "v1/admin/scenario-drafts/preview", { body });
      if (fields !== latestFields) return;
      setChildren(results, renderPreview(preview)).classList.remove("outdated");
      status.clear();
    } catch (error) {
      if (fields !== latestFields) return;
      results.classList.add("outdated");
      status.showError(error);
    }
  });

  function markStale() {
    latestFields = null;
    results.classList.add("outdated");
    status.clear();
  }

  function update(fields) {
    latestFields = fields;
    loadPreview();
  }

  function handleInput() {
    isUserPending = false;
    loadPreview();
  }

  function selectRandomUser() {
    isUserPending = true;
    loadPreview();
  }

  itemIds.element.hidden = true;
  const randomButton = createElement("button", { onclick: selectRandomUser }, "Someone at random");
  const inputs = createElement(
    "div",
    { class: "preview-inputs", oninput: handleInput },
    userId.element,
    itemIds.element,
    randomButton,
  );
  return { element: createCard("Preview", inputs, status.element, results), markStale, update };
}

function renderPreview({ with_rules: list, without_rules: baseline }) {
  const rows = list.items.map((item, rank) =>
    createListItem(item, createRankChangeLabel(rank, findRank(baseline, item))),
  );
  const removedTitles = baseline.items
    .filter((item) => findRank(list, item) < 0)
    .map((item) => item.title ?? item.item_id);
  // The last note then concerns the front's expected values, which this view does not display.
  const notes = list.expected_applies ? list.notes : list.notes.slice(0, -1);
  return [
    notes.map((note) => createElement("p", { class: "note" }, note)),
    list.source === "fallback" &&
      createHelpText("Nothing usable is known of this user or item, so this is a fallback list."),
    rows.length ? createElement("ol", {}, rows) : createHelpText("No item is eligible."),
    removedTitles.length > 0 &&
      createHelpText(
        "Removed by the rules: ",
        removedTitles.map((title, index) => [index > 0 && " · ", createElement("bdi", {}, title)]),
      ),
  ];
}
