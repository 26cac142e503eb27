// The tabs of a job's page. Only the open one is drawn.

import { button, h } from "./dom.js";
import { words } from "./format.js";

/** @import { Part, Snapshot } from "./job.js" */

/**
 * @param {Record<string, Part>} panels @param {string | null} chosen
 * @param {(name: string) => void} onChoice
 * @returns {Part}
 */
export function tabs(panels, chosen, onChoice) {
  const names = Object.keys(panels);
  const buttons = names.map((name) => button(words(name), () => choose(name)));
  const bar = h("div", { role: "tablist", "aria-label": "About the job" }, ...buttons);
  const panel = h("div", { role: "tabpanel", id: "panel" });
  /** @type {Snapshot} */
  let latest;

  /** @param {string} name */
  function choose(name) {
    chosen = name;
    onChoice(name);
    draw(latest);
  }

  /** @param {Snapshot} snapshot */
  function draw(snapshot) {
    latest = snapshot;
    const { action, state } = snapshot.job;
    const fitting = action === "diff" || state === "awaiting_approval" ? "diff" : names[0];
    const open = chosen && names.includes(chosen) ? chosen : fitting;
    buttons.forEach((tab, index) => {
      tab.ariaSelected = String(names[index] === open);
      tab.tabIndex = names[index] === open ? 0 : -1;
    });
    panel.setAttribute("aria-labelledby", `tab-${open}`);
    if (panel.firstChild !== panels[open].element) panel.replaceChildren(panels[open].element);
    panels[open].draw(snapshot);
  }

  buttons.forEach((tab, index) => {
    Object.assign(tab, { id: `tab-${names[index]}`, role: "tab" });
    tab.setAttribute("aria-controls", panel.id);
    tab.addEventListener("keydown", (event) => {
      const target = {
        ArrowLeft: index - 1,
        ArrowRight: (index + 1) % names.length,
        Home: 0,
        End: -1,
      }[event.key];
      if (target === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      buttons.at(target)?.focus();
      buttons.at(target)?.click();
    });
  });
  return { element: h("section", "card", bar, panel), draw };
}
