// Asks for a caller's token.

import { get, session } from "./api.js";
import { h, setTitle } from "./dom.js";
import { attempt, errorNotice, field, input } from "./widgets.js";

/** @param {boolean} wasSignedIn @param {() => void} onSignedIn */
export function signInView(wasSignedIn, onSignedIn) {
  setTitle("Sign in");
  const token = input({
    name: "token",
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
  });
  const errors = h("div", "", wasSignedIn && errorNotice("your token is no longer accepted"));
  const form = h(
    "form",
    "card sign-in stack",
    h("img", { src: "assets/icon.svg", alt: "", width: "44", height: "44" }),
    h("h1", "", "Sign in"),
    h("p", "muted", "Use a caller’s token. It is kept in this tab only, until you close it."),
    field("Token", token),
    errors,
    h("button", "primary", "Sign in"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(errors, async () => {
      const given = token.value.trim();
      await get("me", { token: given });
      session.begin(given);
      onSignedIn();
    });
  });
  return form;
}
