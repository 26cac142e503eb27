// The frame of the page: which view the address asks for, the theme, and signing out.

import { hasStatus, session } from "./api.js";
import { h, setTitle } from "./dom.js";
import { capital, tick } from "./format.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { showOffline } from "./live.js";
import { releaseView } from "./release.js";
import { releasesView } from "./releases.js";
import { signInView } from "./sign-in.js";
import { submitView } from "./submit.js";
import { empty, link } from "./widgets.js";

const THEME = "landfall.theme";

/** @type {[RegExp, (route: Route) => Node][]} */
const ROUTES = [
  [/^\/jobs$/, jobsView],
  [/^\/jobs\/(\w+)$/, jobView],
  [/^\/releases$/, releasesView],
  [/^\/releases\/([^/]+)\/([^/]+)\/([^/]+)$/, releaseView],
  [/^\/new$/, submitView],
];

/** @param {string} selector */
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const main = part("main");
let visit = new AbortController();

/** @param {string} title @param {string} detail */
function errorView(title, detail) {
  setTitle(title);
  return h("div", "card", empty(title, `${capital(detail)}. `, link("jobs", "See all jobs")));
}

/** @param {unknown} error @param {boolean} isShared */
function viewOfError(error, isShared) {
  const detail = error instanceof Error ? error.message : String(error);
  if (hasStatus(error, 401)) {
    if (isShared) return errorView("This link no longer works", detail);
    const wasSignedIn = session.token() !== null;
    session.end();
    part("#sign-out").hidden = true;
    return signInView(wasSignedIn, navigate);
  }
  if (hasStatus(error, 403)) return errorView("Not allowed", detail);
  return errorView(hasStatus(error, 404) ? "Not found" : "Something went wrong", detail);
}

function navigate() {
  visit.abort();
  const own = (visit = new AbortController());
  const [, given, search] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const path = given.replace(/\/$/, "") || "/jobs";
  const query = new URLSearchParams(search);

  /** @param {unknown} error */
  function fail(error) {
    if (own.signal.aborted) return;
    own.abort();
    main.replaceChildren(viewOfError(error, query.has("token")));
    main.querySelector("input")?.focus();
  }

  showOffline(false);
  document.querySelector("dialog")?.close();
  part("#sign-out").hidden = !session.token();
  for (const item of part("nav").querySelectorAll("a")) {
    item.ariaCurrent = `#${path}`.startsWith(item.hash) ? "page" : null;
  }
  const [pattern, view] = ROUTES.find(([pattern]) => pattern.test(path)) ?? [];
  try {
    const parts = pattern?.exec(path)?.slice(1).map(decodeURIComponent) ?? [];
    const route = { parts, query, signal: own.signal, fail };
    main.replaceChildren(view?.(route) ?? errorView("Not found", "there is no such page"));
  } catch (error) {
    fail(error);
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  // Choosing what the system has means following the system again.
  document.documentElement.dataset.theme = theme === system ? "" : theme;
  localStorage.setItem(THEME, document.documentElement.dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
part("#theme").addEventListener("click", switchTheme);
part("#skip").addEventListener("click", () => main.focus());
part("#sign-out").addEventListener("click", () => {
  session.end();
  // Drops a pasted bundle too, which may hold secrets.
  location.reload();
});
addEventListener("hashchange", () => {
  navigate();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  const isTyping =
    event.target instanceof Element && event.target.matches("input, textarea, select");
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});
setInterval(tick, 1000);
navigate();
