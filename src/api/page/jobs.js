// The list of jobs, with its filters in the address.

import { get, jobPath } from "./api.js";
import { batched, button, h, keyedList, setTitle, update } from "./dom.js";
import { elapsed, isFinished, jobTitle, when } from "./format.js";
import { follow, refresher } from "./live.js";
import {
  badge,
  columns,
  empty,
  field,
  input,
  labelTags,
  link,
  planTags,
  select,
} from "./widgets.js";

const STATES = ["queued", "running", "awaiting_approval", "succeeded", "failed", "cancelled"];
const ACTIONS = ["deploy", "diff", "apply", "wait", "delete", "rollback"];
const PAGE = 50;

/** @param {Job} job */
function jobRow(job) {
  const where = [`${job.cluster} / ${job.namespace}`, job.revision && `revision ${job.revision}`];
  const phase = job.state === "running" && job.phase && h("span", "muted", `${job.phase} phase`);
  return h(
    "a",
    { class: "row", href: `#/${jobPath(job.id)}` },
    h("span", "state", badge(job.state)),
    h(
      "span",
      "main",
      h("strong", "", jobTitle(job)),
      h("small", "", where.filter(Boolean).join(" · ")),
    ),
    h(
      "span",
      "detail",
      job.error
        ? h("span", "clamp", job.error.message)
        : h("span", "tags", ...planTags(job), phase),
      h("span", "tags", ...labelTags(job.labels).slice(0, 3)),
    ),
    h(
      "span",
      "time",
      when(job.created_at),
      h(
        "small",
        "",
        job.started_at && elapsed(job.started_at, job.finished_at),
        job.started_at && " · ",
        job.created_by,
      ),
    ),
  );
}

/** @param {URLSearchParams} filter @param {Pick<Route, "signal" | "fail">} view */
function liveList(filter, view) {
  /** @type {Map<string, Job>} */
  const jobs = new Map();
  /**
   * Jobs whose events came during a read, which may be older than they are.
   * @type {Set<string>}
   */
  const fresher = new Set();
  let wanted = PAGE;
  let hasMore = false;
  let isLoaded = false;
  let isReading = false;
  const list = h("ul", "rows");
  const foot = h("div", "foot", h("p", "muted", "Loading…"));
  const show = keyedList(
    list,
    (/** @type {Job} */ job) => job.id,
    (job) => [jobRow(job)],
  );

  const draw = batched(() => {
    if (!isLoaded) return;
    const state = filter.get("state");
    const sorted = [...jobs.values()].sort((a, b) => (a.id < b.id ? 1 : -1));
    const matching = sorted.filter((job) => !state || job.state === state);
    const shown = matching.slice(0, wanted);
    const kept = new Set(shown);
    for (const job of sorted) if (!kept.has(job) && !fresher.has(job.id)) jobs.delete(job.id);
    if (hasMore && !shown.length && !isReading) read();
    hasMore ||= matching.length > wanted;
    show(shown);
    update(foot, [hasMore, shown.length > 0], () => {
      if (shown.length) return [hasMore && button("Show older jobs", showOlder)];
      if (filter.size)
        return [empty("No job matches", "Change the filters, or wait: this list is live.")];
      return [
        empty(
          "No jobs yet",
          "Post manifests to the API, or ",
          link("new", "paste a bundle here"),
          ".",
        ),
      ];
    });
  }, view.signal);

  const read = refresher(view, async () => {
    isReading = true;
    const query = new URLSearchParams(filter);
    /** @type {Job[]} */
    const found = [];
    do {
      query.set("limit", String(Math.min(wanted - found.length, 1000)));
      /** @type {Page<Job>} */
      const page = await get(`jobs?${query}`, view);
      found.push(...page.items);
      hasMore = page.next !== null;
      query.set("cursor", page.next ?? "");
    } while (hasMore && found.length < wanted);
    for (const id of jobs.keys()) if (!fresher.has(id)) jobs.delete(id);
    for (const job of found) if (!fresher.has(job.id) || isFinished(job)) jobs.set(job.id, job);
    fresher.clear();
    isLoaded = true;
    isReading = false;
    draw();
  });

  function showOlder() {
    wanted += PAGE;
    read();
  }

  // The stream is not filtered by state, or a job that leaves the state would never be seen to.
  const anyState = new URLSearchParams(filter);
  anyState.delete("state");
  /** @param {JobEvent} event */
  function onEvent({ job }) {
    if (!job) return;
    jobs.set(job.id, job);
    if (isReading) fresher.add(job.id);
    draw();
  }
  follow(`events?${anyState}`, view, onEvent, read);
  return [columns("State", "Job", "Outcome", "Submitted"), list, foot];
}

/** @param {Route} route */
export function jobsView({ query, signal, fail }) {
  setTitle("Jobs");
  const controls = {
    Release: input({ name: "release", type: "search", placeholder: "Any" }),
    Namespace: input({ name: "namespace", placeholder: "Any" }),
    Cluster: input({ name: "cluster", placeholder: "Any" }),
    Label: input({ name: "label", placeholder: "key=value", pattern: ".+=.*" }),
    State: select("state", "Any", STATES),
    Action: select("action", "Any", ACTIONS),
  };
  for (const control of Object.values(controls)) control.value = query.get(control.name) ?? "";
  const fields = Object.entries(controls).map(([label, control]) => field(label, control));
  const form = h("form", { class: "filters", role: "search" }, ...fields);
  const results = h("div", "card jobs");
  let listing = new AbortController();
  let typing = 0;

  function apply() {
    if (signal.aborted) return;
    const given = Object.values(controls).filter(
      (control) => control.value.trim() && control.validity.valid,
    );
    const filter = new URLSearchParams(
      given.map((control) => [control.name, control.value.trim()]),
    );
    history.replaceState(null, "", filter.size ? `#/jobs?${filter}` : "#/jobs");
    listing.abort();
    listing = new AbortController();
    results.replaceChildren(
      ...liveList(filter, { signal: AbortSignal.any([signal, listing.signal]), fail }),
    );
  }

  form.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(apply, 200);
  });
  apply();
  const create = h("a", { class: "button primary", href: "#/new" }, "New job");
  return h("div", "stack", h("header", "title", h("h1", "", "Jobs"), create), form, results);
}
