// Why objects are not ready: the reason, the cluster's events and the end of the log.

import { may } from "./caller.js";
import { button, h, keyedList } from "./dom.js";
import { count, objectName } from "./format.js";
import { objectKey } from "./objects.js";

const SHOWN_AT_FIRST = 5;

/** @param {string} title @param {string} text @param {string} style */
const excerpt = (title, text, style) =>
  h(
    "figure",
    "",
    h("figcaption", "", title),
    h("pre", { class: style, tabindex: "0" }, h("span", "", text)),
  );

// eslint-disable-next-line no-control-regex -- A terminal's colours begin with ESC.
const ANSI = /\u001b\[[0-?]*[ -/]*[@-~]/g;

/** @param {string | null} logs */
function logOf(logs) {
  if (logs) return excerpt("End of the log", logs.replace(ANSI, ""), "logs");
  const why = may("logs")
    ? "The container has no log, or it could not be read."
    : "Seeing the container’s log takes the right “logs”.";
  return h("small", "", why);
}

/** @param {string[]} events Those that say the same are shown once, with their number. */
function eventLines(events) {
  const lines = [...new Set(events)].map((event) => {
    const times = events.filter((other) => other === event).length;
    return times > 1 ? `${event} (${times} times)` : event;
  });
  return lines.join("\n");
}

/** @param {Diagnosis} diagnosis */
export function finding({ reason, message, pod, other_pods, container, exit_code, events, logs }) {
  const facts = [
    pod && `pod ${pod}`,
    container && `container ${container}`,
    exit_code !== null && `exit code ${exit_code}`,
    other_pods.length > 0 && `also ${other_pods.join(", ")}`,
  ];
  return h(
    "div",
    "finding",
    h("p", "", h("span", "tag bad", reason), ` ${message}`),
    h("p", "meta", ...facts.map((fact) => fact && h("span", "", fact))),
    events.length > 0 && excerpt("Events", eventLines(events), "events"),
    (logs || container) && logOf(logs),
  );
}

/** @returns {import("./job.js").Part} */
export function diagnosisList() {
  const list = h("ul", "stack");
  const show = keyedList(list, objectKey, (/** @type {Resource} */ resource) => [
    h(
      "article",
      "card",
      h("h2", "", h("span", "muted", "Diagnosis of "), `${resource.kind} ${objectName(resource)}`),
      ...resource.diagnosis.map(finding),
    ),
  ]);
  /** @type {Resource[]} */
  let troubled = [];
  let limit = SHOWN_AT_FIRST;
  const more = button("", () => {
    limit = Infinity;
    render();
  });
  const element = h("section", { id: "diagnosis", class: "stack" }, list, more);

  function render() {
    element.hidden = !troubled.length;
    more.hidden = troubled.length <= limit;
    more.textContent = `Show all ${count(troubled.length, "object")} in trouble`;
    show(troubled.slice(0, limit));
  }

  return {
    element,
    draw({ resources }) {
      troubled = resources.filter((resource) => resource.diagnosis.length);
      troubled.sort((a, b) => Number(b.status === "failed") - Number(a.status === "failed"));
      render();
    },
  };
}
