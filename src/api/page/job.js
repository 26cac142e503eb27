// One job's page: reads the job, follows its events, and hands both to the parts of the page.

import { activityPanel } from "./activity.js";
import { get, getAll, jobPath } from "./api.js";
import { detailsPanel } from "./details.js";
import { diagnosisList } from "./diagnosis.js";
import { diffPanel } from "./diff.js";
import { batched, h, setTitle } from "./dom.js";
import { isFinished, jobTitle, words } from "./format.js";
import { jobHeader } from "./job-header.js";
import { follow, refresher } from "./live.js";
import { objectKey, objectsPanel } from "./objects.js";
import { outcomeNotices } from "./outcome.js";
import { tabs } from "./tabs.js";
import { timeline } from "./timeline.js";

/**
 * @typedef {object} Snapshot
 * @property {Job} job
 * @property {Resource[]} resources
 * @property {JobEvent[]} events
 * @property {boolean} isShared Whether it is read through a share token.
 *
 * @typedef {{element: HTMLElement, draw: (snapshot: Snapshot) => void}} Part
 */

/** @param {Route} route */
export function jobView({ parts: [id], query, signal, fail }) {
  setTitle("Job");
  const view = { signal, fail, token: query.get("token") };
  const path = jobPath(id);
  /** @type {Job | undefined} */
  let job;
  /** @type {Map<string, Resource>} */
  let resources = new Map();
  /** @type {JobEvent[]} */
  const events = [];
  let callbackPoll = 0;

  const refresh = refresher(view, async () => {
    const seen = events.length;
    /** @type {Job} */
    const read = await get(path, view);
    /** @type {Resource[]} */
    const listed = await getAll(`${path}/resources`, view);
    job = read;
    resources = new Map(listed.map((resource) => [objectKey(resource), resource]));
    // What came during the read may be newer than it.
    events.slice(seen).forEach(applyToResources);
    draw();
    // Callbacks are delivered after the stream has ended.
    clearTimeout(callbackPoll);
    if (job.callbacks?.some(({ state }) => state === "pending"))
      callbackPoll = setTimeout(refresh, 3000);
  });

  const panels = {
    objects: objectsPanel(),
    diff: diffPanel(path, view),
    activity: activityPanel(),
    details: detailsPanel(),
  };
  const parts = [
    jobHeader(refresh),
    timeline(),
    outcomeNotices(),
    diagnosisList(),
    tabs(panels, query.get("tab"), (tab) => {
      query.set("tab", tab);
      history.replaceState(null, "", `#/${path}?${query}`);
    }),
  ];
  const loading = h("p", "muted", "Loading…");
  const page = h("div", "stack", loading);

  const draw = batched(() => {
    if (!job) return;
    if (loading.parentNode) loading.replaceWith(...parts.map((part) => part.element));
    setTitle(`${words(job.state)}: ${jobTitle(job)}`);
    const snapshot = {
      job,
      resources: [...resources.values()],
      events,
      isShared: view.token !== null,
    };
    for (const part of parts) part.draw(snapshot);
  }, signal);

  /** @param {JobEvent} event */
  function applyToResources({ resource }) {
    if (resource && !(job && isFinished(job))) resources.set(objectKey(resource), resource);
  }

  refresh();
  follow(`${path}/events`, view, (event) => {
    events.push(event);
    applyToResources(event);
    // The stream begins in the past, and not every object has an event, so both are read afresh.
    if (event.kind !== "resource" && !(job && isFinished(job))) refresh();
    draw();
  });
  return page;
}
