// A job's events, in order.

import { button, h, keyedList } from "./dom.js";
import { clock, count } from "./format.js";

const PAGE = 500;

/** @param {JobEvent} event */
function line({ kind, time, message, job, resource }) {
  const hasFailed = resource?.status === "failed" || job?.state === "failed";
  const style = kind === "warning" ? "warn" : hasFailed ? "bad" : "";
  return [
    h("span", { class: "muted", title: time }, clock(time)),
    h(job ? "strong" : "span", style, message),
  ];
}

/** @returns {import("./job.js").Part} */
export function activityPanel() {
  const list = h("ol");
  const show = keyedList(list, (event) => String(event.seq), line);
  /** @type {JobEvent[]} */
  let all = [];
  let limit = PAGE;
  const earlier = button("", () => {
    limit += 4 * PAGE;
    render();
  });

  function render() {
    earlier.hidden = all.length <= limit;
    earlier.textContent = `Show earlier (${count(all.length - limit, "more event")})`;
    show(all.slice(-limit));
  }

  return {
    element: h("div", "activity", earlier, list),
    draw({ events }) {
      all = events;
      render();
    },
  };
}
