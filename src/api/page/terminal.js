// The way back from the provider for `landfall login`, which has no address registered there.
// The code is of use only to that program, which has the PKCE verifier.

import { h, setTitle } from "./dom.js";
import { copyable } from "./widgets.js";

/** Where the program listens on this machine, or 0 if it waits for the code to be pasted. */
const port = /^terminal\.(\d{1,5})\./.exec(
  new URLSearchParams(location.search).get("state") ?? "",
)?.[1];

export const isForTerminal = () => port !== undefined;

export function handToTerminal() {
  const answer = location.search;
  history.replaceState(null, "", location.pathname);
  if (port !== "0") location.replace(`http://127.0.0.1:${port}/${answer}`);
  setTitle("Sign in from a terminal");
  return h(
    "div",
    "card sign-in stack",
    h("h1", "", "Go back to your terminal"),
    h("p", "", "Paste this where you have run “landfall login”. Give it to nobody else."),
    copyable("Code", answer.slice(1)),
  );
}
