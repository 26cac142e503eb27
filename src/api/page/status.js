// A release as it is in the cluster now: its health, its objects and their drift.

import { jobPath } from "./api.js";
import { finding } from "./diagnosis.js";
import { h } from "./dom.js";
import { capital, count, date, objectName } from "./format.js";
import { badge, link } from "./widgets.js";

/** @param {StatusSummary} status */
export const healthTags = ({ health, drifted }) => [
  badge(health),
  drifted && h("span", "tag warn", "drifted"),
];

/** @param {"ins" | "del"} tag @param {unknown} value */
function valueLines(tag, value) {
  if (value === undefined) return [];
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  return text.split("\n").map((line) => h(tag, "", `${tag === "ins" ? "+" : "-"} ${line}`));
}

/** @param {Drift} drift */
function driftOf({ path, change, expected, live, manager, no_later_than, next_deploy }) {
  return h(
    "div",
    "diff drift",
    h(
      "p",
      "note",
      path ? h("code", "", path) : "The object",
      ` ${change === "missing" ? "is" : "was"} ${change}`,
      manager && ` by ${manager}`,
      no_later_than && `, no later than ${date(no_later_than)}`,
      `. The next deploy ${next_deploy} this.`,
    ),
    h("pre", "", ...valueLines("del", expected), ...valueLines("ins", live)),
  );
}

/** @param {ObjectStatus} object */
function objectOf(object) {
  const { kind, status, message, diagnosis, drift, drift_left_out: leftOut } = object;
  return h(
    "li",
    "",
    h(
      "div",
      "row",
      h("span", "state", badge(status)),
      h("span", "main", h("strong", "", objectName(object)), h("small", "", kind)),
      h("span", "detail", message),
    ),
    ...diagnosis.map(finding),
    ...drift.map(driftOf),
    leftOut > 0 && h("p", "note", `And ${count(leftOut, "more difference")}.`),
  );
}

/** @param {ObjectStatus} object */
const needsAttention = ({ status, drift }) => drift.length > 0 || status !== "ready";

/** @param {ReleaseStatus} status @param {HTMLDetailsElement} rest Kept, so that it stays open. */
export function statusContent(status, rest) {
  const { message, running_job, images, resources, drifted } = status;
  const well = resources.filter((object) => !needsAttention(object));
  rest.replaceChildren(
    h("summary", "", `${count(well.length, "object")} ready and as deployed`),
    h("ul", "rows", ...well.map(objectOf)),
  );
  return [
    h(
      "div",
      "overview",
      h("p", "tags", ...healthTags(status), ...images.map((image) => h("code", "label", image))),
      message && h("p", "", capital(message)),
      running_job && h("p", "", link(jobPath(running_job), "See the running job")),
      drifted && h("small", "", "Lines with - are as deployed, and lines with + are live."),
    ),
    h("ul", "rows", ...resources.filter(needsAttention).map(objectOf)),
    well.length > 0 && rest,
  ];
}
