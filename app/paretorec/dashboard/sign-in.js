// The sign-in form for the admin key.

import { setAdminKey } from "./auth.js";
import { createField, createHelpText, renderInlineCode } from "./components.js";
import { createElement } from "./dom.js";

const ERROR_MESSAGES_BY_STATUS = {
  401: "That key was rejected. Check that it belongs to this server.",
  403: "That is the API key. The dashboard needs the admin key.",
};

/** Return a form that stores the key and calls `onSignIn`. `errorStatus` is 401 or 403 if a key was just rejected. */
export function createSignInForm(errorStatus, onSignIn) {
  const keyInput = createElement("input", { type: "password", required: true, autocomplete: "current-password" });
  function handleSubmit(event) {
    event.preventDefault();
    setAdminKey(keyInput.value.trim());
    onSignIn();
  }
  queueMicrotask(() => keyInput.focus());
  return createElement(
    "form",
    { class: "card sign-in", onsubmit: handleSubmit },
    createElement("h2", {}, "Sign in"),
    createField("Admin key", keyInput),
    errorStatus &&
      createElement("p", { class: "status-message danger", role: "alert" }, ERROR_MESSAGES_BY_STATUS[errorStatus]),
    createElement("button", { class: "primary" }, "Sign in"),
    createHelpText(renderInlineCode("On the server, `paretorec keys` prints it. It is kept until you close this tab.")),
  );
}
