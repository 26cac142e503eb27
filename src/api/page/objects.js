// Each object of a job, and how far it has come.

import { h, keyedList, update } from "./dom.js";
import { count, isFinished, objectName } from "./format.js";
import { badge, changeTag, columns, empty, input, select, tone } from "./widgets.js";

const STATUSES = ["ready", "deleted", "held", "unverified", "failed", "progressing", "pending"];

/**
 * The version is no part of an object's identity.
 * @param {ObjectRef} object
 */
export const objectKey = ({ api_version, kind, namespace, name }) =>
  [api_version.replace(/[^/]*$/, ""), kind, namespace, name].join(" ");

/** @param {Resource} resource @param {Job} job */
function objectRow(resource, job) {
  const { kind, source, change, status, message } = resource;
  const origin = source ? `${kind} · ${source.file}:${source.line}` : kind;
  return h(
    "div",
    "row",
    h("span", "state", badge(job.action === "diff" && status === "pending" ? "compared" : status)),
    h("span", "main", h("strong", "", objectName(resource)), h("small", "", origin)),
    h("span", "change", change && changeTag(change)),
    h("span", "detail", message),
  );
}

/** @param {[string, number][]} tally */
function progress(tally) {
  const segments = tally.map(([status, number]) => {
    const segment = h("span", tone(status));
    segment.style.flexGrow = String(number);
    return segment;
  });
  const said = tally
    .map(([status, number]) => `${number.toLocaleString("en")} ${status}`)
    .join(", ");
  return [h("span", "", said), h("div", "bar", ...segments)];
}

/** @returns {import("./job.js").Part} */
export function objectsPanel() {
  const search = input({
    type: "search",
    placeholder: "Kind or name",
    "aria-label": "Filter objects",
  });
  const status = select("status", "Any status", STATUSES);
  status.ariaLabel = "Status";
  const summary = h("div", "progress");
  const toolbar = h("div", "toolbar", summary, search, status);
  const list = h("ul", "rows");
  const foot = h("div", "foot");
  const show = keyedList(list, objectKey, (/** @type {Resource} */ resource) => [
    objectRow(resource, latest.job),
  ]);
  /** @type {import("./job.js").Snapshot} */
  let latest;

  /** @param {import("./job.js").Snapshot} snapshot */
  function draw(snapshot) {
    latest = snapshot;
    const { job, resources } = snapshot;
    const terms = search.value.toLowerCase().split(/\s+/);
    const shown = resources.filter((resource) => {
      const name = `${resource.kind}/${objectName(resource)}`.toLowerCase();
      return (
        (!status.value || resource.status === status.value) &&
        terms.every((term) => name.includes(term))
      );
    });
    show(shown.sort((a, b) => Number(b.status === "failed") - Number(a.status === "failed")));
    /** @type {[string, number][]} */
    const counts = STATUSES.map((name) => [
      name,
      resources.filter((resource) => resource.status === name).length,
    ]);
    const tally = counts.filter(([, number]) => number);
    update(summary, tally, () =>
      job.action === "diff" ? [count(resources.length, "object")] : progress(tally),
    );
    toolbar.hidden = !resources.length;
    update(foot, [shown.length > 0, resources.length > 0, job.state], () => {
      if (shown.length) return [];
      if (resources.length) return [empty("No object matches", "Change the filters to see more.")];
      return [
        empty(
          "No objects",
          isFinished(job) ? "The job ended without any." : "They appear once there is a plan.",
        ),
      ];
    });
  }

  toolbar.addEventListener("input", () => draw(latest));
  return {
    element: h(
      "div",
      "objects",
      toolbar,
      columns("Status", "Object", "Change", "Progress"),
      list,
      foot,
    ),
    draw,
  };
}
