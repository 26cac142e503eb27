// A job's unified diff, coloured, in one folding section for each object.

import { text } from "./api.js";
import { button, fill, h, update } from "./dom.js";
import { count, isFinished } from "./format.js";
import { refresher } from "./live.js";
import { changeTag, empty, input } from "./widgets.js";

/** How many lines are built unasked: in all at first, and of one object at a time. */
const LINES = 1500;

/** @typedef {{change: string, name: string, notes: string[], lines: string[]}} Section */

/**
 * Each object begins with `# CHANGE NAME`, which no line of a hunk can.
 * @param {string} diff
 */
function parse(diff) {
  /** @type {Section[]} */
  const sections = [];
  for (const line of diff.split("\n")) {
    const title = /^# (create|update|replace|delete|unchanged|keep|skip) ([A-Z]\S* .+)$/.exec(line);
    const section = sections.at(-1);
    if (title) sections.push({ change: title[1], name: title[2], notes: [], lines: [] });
    else if (line.startsWith("# ")) section?.notes.push(line.slice(2));
    else if (line.startsWith("@@") || (line && section?.lines.length)) section?.lines.push(line);
  }
  return sections;
}

/** @param {string} line */
function lineOf(line) {
  if (line.startsWith("+")) return h("ins", "", line);
  if (line.startsWith("-")) return h("del", "", line);
  return h("span", line.startsWith("@@") ? "hunk" : "", line);
}

/** @param {string[]} lines */
function hunks(lines) {
  const code = h("pre");
  const more = button("Show more lines", extend);
  function extend() {
    code.append(...lines.slice(code.childElementCount, code.childElementCount + LINES).map(lineOf));
    more.hidden = code.childElementCount === lines.length;
  }
  extend();
  return [code, more];
}

/** @param {Section} section @param {boolean} isOpen */
function sectionOf({ change, name, notes, lines }, isOpen) {
  /** @param {string} sign @param {string} style */
  const total = (sign, style) => {
    const number = lines.filter((line) => line.startsWith(sign)).length;
    return number > 0 && h("span", `total ${style}`, `${sign}${number}`);
  };
  const summary = h(
    "summary",
    "",
    changeTag(change),
    h("strong", "", name),
    total("+", "good"),
    total("-", "bad"),
  );
  const details = h("details", { open: isOpen }, summary);
  const build = () => {
    if (!details.open || details.childElementCount > 1) return;
    details.append(...notes.map((note) => h("p", "note", note)), ...hunks(lines));
  };
  build();
  details.addEventListener("toggle", build);
  return details;
}

/** @param {string} diff */
function diffOf(diff) {
  const sections = parse(diff);
  if (!sections.length) return [empty("No differences", "The cluster already matches.")];
  let budget = LINES;
  const elements = sections.map((section) => {
    const isOpen = budget > 0;
    budget -= section.lines.length;
    return sectionOf(section, isOpen);
  });
  const search = input({
    type: "search",
    placeholder: "Search the diff",
    "aria-label": "Search the diff",
  });
  const total = h("span", "progress", count(sections.length, "object"));
  const texts = sections.map(({ name, lines }) => [name, ...lines].join("\n").toLowerCase());
  search.addEventListener("input", () => {
    const term = search.value.toLowerCase();
    elements.forEach((element, index) => (element.hidden = !texts[index].includes(term)));
    total.textContent = count(elements.filter((element) => !element.hidden).length, "object");
  });
  const fold = button(elements.every(({ open }) => open) ? "Collapse all" : "Expand all", () => {
    const open = fold.textContent === "Expand all";
    for (const element of elements) element.open = open;
    fold.textContent = open ? "Collapse all" : "Expand all";
  });
  return [h("div", "toolbar", total, search, fold), ...elements];
}

/**
 * @param {string} path @param {Pick<Route, "signal" | "fail">} view
 * @returns {import("./job.js").Part}
 */
export function diffPanel(path, view) {
  const element = h("div", "diff");
  const load = refresher(view, async () => {
    const diff = await text(`${path}/diff`, view);
    update(element, diff, () => diffOf(diff));
  });
  let loadedFor = "";
  return {
    element,
    draw({ job }) {
      // An approved job plans again, so the plan can change along with the state.
      if (loadedFor === `${job.state} ${job.changed}`) return;
      loadedFor = `${job.state} ${job.changed}`;
      if (job.changed !== null) load();
      else if (job.action === "wait") fill(element, [empty("No diff", "A wait changes nothing.")]);
      else if (isFinished(job)) fill(element, [empty("No diff", "The job ended without a plan.")]);
      else fill(element, [empty("No diff yet", "It appears once there is a plan.")]);
    },
  };
}
