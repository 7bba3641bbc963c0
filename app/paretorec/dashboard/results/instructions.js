// Says which requests fill the Results view.

import { createCard, createHelpText, renderInlineCode } from "../components.js";
import { createElement } from "../dom.js";

const EVENT_FIELDS = '"user_id": "USER", "item_id": "ITEM", "request_id": "FROM THE LIST"';
const AUTH_OPTION = '-H "Authorization: Bearer $PARETOREC_API_KEY"';

/** Return a card that says what to send. With `hasLists`, only the events are missing. */
export function createInstructionsCard(hasLists) {
  const buildUrl = (path) => new URL(path, location.href).href;
  const createStep = (text, ...commandLines) => [
    createElement("p", {}, renderInlineCode(text)),
    createElement("pre", {}, commandLines.join("\n")),
  ];
  const card = createCard(
    hasLists ? "No clicks or purchases yet" : "No lists were served in this period",
    !hasLists &&
      createStep(
        "Request a list from your site. Previews in this dashboard do not count.",
        `curl ${AUTH_OPTION} "${buildUrl("v1/recommendations")}?user_id=USER"`,
      ),
    createStep(
      "Send each click and purchase with the `request_id` of its list, and the `price` paid.",
      `curl ${AUTH_OPTION} -H "Content-Type: application/json" ${buildUrl("v1/events")} -d '[`,
      `  {${EVENT_FIELDS}, "type": "click"},`,
      `  {${EVENT_FIELDS}, "type": "purchase", "price": 19.99}`,
      "]'",
    ),
    createHelpText(
      renderInlineCode(
        "An event with no `request_id` belongs to the latest list that showed its item to its user. " +
          "No list is logged while the `impression_retention_days` setting is 0.",
      ),
    ),
  );
  card.classList.add("instructions");
  return card;
}
