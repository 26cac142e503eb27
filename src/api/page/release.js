// One release: its live status, the plans that wait for it, and its history.

import { get, releasePath } from "./api.js";
import { button, fill, h, setTitle, update } from "./dom.js";
import { count, originText, when } from "./format.js";
import { covers, freezeNotice, readFreezes } from "./freezes.js";
import { every, follow, refresher } from "./live.js";
import { planNotice, waitingPlans } from "./plans.js";
import { releaseActions, rollbackButton } from "./release-actions.js";
import { revisionList } from "./revisions.js";
import { isFinished, standingOfRelease, writes } from "./standing.js";
import { statusContent } from "./status.js";
import { badge, link, notice } from "./widgets.js";

/** @param {ReleaseDetail} release */
function heading(release) {
  const { cluster, namespace, name, origin, expires_at } = release;
  const jobs = new URLSearchParams({ cluster, namespace, release: name });
  const facts = [
    `${cluster} / ${namespace}`,
    `revision ${release.revision}`,
    count(release.resources.length, "object"),
    originText(origin),
    expires_at && h("span", "", "expires ", when(expires_at)),
    link(`jobs?${jobs}`, "All its jobs"),
  ];
  return h(
    "div",
    "",
    h("div", "headline", h("h1", "", name), badge(standingOfRelease(release))),
    h("p", "meta", ...facts.map((fact) => fact && h("span", "", fact))),
  );
}

/** @param {ReleaseDetail} release */
function unsuccessfulNotice(release) {
  if (!isFinished(release) || release.state === "succeeded") return null;
  const serving = release.serving_revision;
  const last = serving ? ` Revision ${serving} is serving.` : "";
  const title = `Revision ${release.revision} did not succeed`;
  return notice("bad", title, h("p", "", `What it wrote is still in the cluster.${last}`));
}

/** @param {Route} route */
export function releaseView(route) {
  const [cluster, namespace, name] = route.parts;
  const id = { cluster, namespace, name };
  const { signal } = route;
  setTitle(name);
  const view = { errors: h("div"), signal };
  const header = h("header", "title");
  const notices = h("div", "stack");
  const status = h("div", "card status", h("p", "overview muted", "Reading the cluster…"));
  const wellObjects = h("details");
  const checked = h("span", "muted");
  const revisions = h("div", "card revisions");
  const loading = h("p", "muted", "Loading…");
  /** @type {[ReleaseDetail, Job[], Freeze[]] | undefined} */
  let shown;

  const check = refresher(route, async () => {
    /** @type {ReleaseStatus} */
    const read = await get(`${releasePath(id)}/status`, { signal });
    fill(checked, ["Checked ", when(read.checked_at)]);
    update(status, { ...read, checked_at: null }, () => statusContent(read, wellObjects));
    if (shown?.[0].revision === read.revision && read.health !== "unknown") {
      const [release, ...rest] = shown;
      show([{ ...release, serving_revision: read.serving_revision }, ...rest]);
    }
  });
  const live = h(
    "section",
    "stack",
    h(
      "div",
      "title",
      h("h2", "", "Status"),
      h("div", "actions", checked, button("Check now", check)),
    ),
    status,
  );

  /** @param {Job} job */
  const isHere = (job) => [job, ...(job.children ?? [])].some((one) => one.cluster === cluster);
  // Not by cluster, which would leave out the jobs for rings.
  const filter = { namespace, release: name };

  /** @param {[ReleaseDetail, Job[], Freeze[]]} loaded */
  function show(loaded) {
    shown = loaded;
    // Its kept status changes with every check, and is not drawn from here.
    const [release, plans, freezes] = [{ ...loaded[0], status: null }, loaded[1], loaded[2]];
    update(header, release, () => [
      heading(release),
      h("div", "actions", ...releaseActions(release, view)),
    ]);
    update(notices, [release, plans, freezes], () => [
      unsuccessfulNotice(release),
      planNotice("Plans that await approval", plans.filter(isHere)),
      freezeNotice(freezes.filter((freeze) => covers(freeze, id))),
    ]);
    update(revisions, release, () =>
      revisionList(release, (revision) => rollbackButton(release, revision, view)),
    );
  }

  const load = refresher(route, async () => {
    /** @type {[ReleaseDetail, Job[], Freeze[]]} */
    const [release, plans, freezes] = await Promise.all([
      get(`${releasePath(id)}?limit=1000`, { signal }),
      waitingPlans(filter, signal),
      readFreezes(signal),
    ]);
    show([release, plans, freezes]);
    loading.replaceWith(header, view.errors, notices, live, h("h2", "", "History"), revisions);
    live.hidden = release.deleted;
    if (!release.deleted) check();
  });

  const onEvent = (/** @type {JobEvent} */ { job }) => job && writes(job) && isHere(job) && load();
  follow(`events?${new URLSearchParams(filter)}`, route, onEvent, load);
  every(15, signal, load);
  return h("div", "stack", loading);
}
