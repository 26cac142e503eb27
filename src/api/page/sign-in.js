// Offers the company's identity provider, and asks for a caller's token.

import { get } from "./api.js";
import { button, h, setTitle } from "./dom.js";
import { goToProvider } from "./provider.js";
import { session } from "./session.js";
import { attempt, errorNotice, field, input } from "./widgets.js";

/** @param {HTMLElement} errors @param {SignInProvider} provider */
function providerButtons(errors, provider) {
  const name = new URL(provider.authorization_endpoint).host;
  /** @param {boolean} switchesAccount */
  const go = (switchesAccount) => attempt(errors, () => goToProvider(provider, switchesAccount));
  return [
    button(`Sign in with ${name}`, () => go(false), "primary"),
    button("Use another account", () => go(true), "quiet"),
  ];
}

/** @param {string | null} why What has gone wrong, if anything. @param {() => void} onSignedIn */
export function signInView(why, onSignedIn) {
  setTitle("Sign in");
  const token = input({
    name: "token",
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
  });
  const errors = h("div", "", why !== null && errorNotice(why));
  const providers = h("div", { class: "stack", id: "providers" });
  get("sign-in").then(
    ({ provider }) => provider && providers.append(...providerButtons(errors, provider)),
    (error) => providers.append(errorNotice(error.message)),
  );
  const form = h(
    "form",
    "card sign-in stack",
    h("img", { src: "assets/icon.svg", alt: "", width: "44", height: "44" }),
    h("h1", "", "Sign in"),
    providers,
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
      session.paste(given);
      onSignedIn();
    });
  });
  return form;
}
