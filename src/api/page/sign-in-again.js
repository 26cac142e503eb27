// When a session ends under a half-filled form, the person signs in in another tab. Signing in
// here would leave the page, and lose what they have typed.

import { showDialog } from "./dialog.js";
import { h } from "./dom.js";

const note = h(
  "p",
  "",
  "What you have typed is still here. Sign in in a new tab, and then come back to this one.",
);

/** @type {Promise<boolean> | undefined} */
let asking;

/** Whether the same person has signed in again. All the requests that wait share one dialog. */
export function askToSignInAgain() {
  const link = h("a", { href: "#/", target: "_blank", class: "button primary" }, "Sign in");
  asking ??= showDialog("Your session has ended", [note, link], [h("button", "", "Leave")])
    .then((answer) => answer === "again")
    .finally(() => (asking = undefined));
  return asking;
}

export const goOnAfterSignIn = () => note.closest("dialog")?.close("again");
