// One release: its history, with rollback, and the objects on its record.

import { get, jobPath, post, releasePath } from "./api.js";
import { confirmed } from "./dialog.js";
import { button, h, setTitle, update } from "./dom.js";
import { count, isFinished, objectName, when, words } from "./format.js";
import { follow, refresher } from "./live.js";
import { attempt, badge, columns, empty, labelTags, link } from "./widgets.js";

/** @param {Revision} revision @param {Child} control */
function revisionRow(revision, control) {
  const { action, restores_revision: restored, verified, error } = revision;
  const what = `${words(action)}${restored ? ` to revision ${restored}` : ""}${verified ? ", verified" : ""}`;
  const title = link(jobPath(revision.job), h("strong", "", `Revision ${revision.revision}`));
  const row = h(
    "div",
    "row",
    h("span", "state", badge(revision.state)),
    h("span", "main", title, h("small", "", what)),
    h(
      "span",
      "detail",
      error && h("span", "clamp", error.message),
      h("span", "tags", ...labelTags(revision.labels)),
    ),
    h("span", "time", when(revision.created_at), h("small", "", revision.created_by)),
    h("span", "control", control),
  );
  return h("li", "", row);
}

/** @param {ReleaseDetail["resources"][number]} held */
const holdingRow = (held) =>
  h(
    "li",
    "row",
    h(
      "span",
      "main",
      h("strong", "", objectName(held)),
      h("small", "", `${held.kind} · ${held.api_version}`),
    ),
    h("span", "time", `since revision ${held.since_revision}`),
  );

/** @param {Route} route */
export function releaseView(route) {
  const [cluster, namespace, name] = route.parts;
  const filter = new URLSearchParams({ cluster, namespace, release: name });
  const page = h("div", "stack", h("p", "muted", "Loading…"));
  const errors = h("div");
  setTitle(name);

  /** @param {Revision} target */
  async function rollBack({ revision, verified }) {
    const consequence =
      `A new job deploys revision ${revision} again in ${cluster} / ${namespace}, and may delete objects added since.` +
      (verified ? "" : " That revision was never seen to be ready.");
    if (!(await confirmed(`Roll ${name} back to revision ${revision}?`, consequence, "Roll back")))
      return;
    const job = await post(`jobs?action=rollback&${filter}&revision=${revision}`);
    location.hash = `#/${jobPath(job.id)}`;
  }

  /** @param {Revision} revision @param {ReleaseDetail} release */
  function control(revision, release) {
    if (revision.revision === release.revision) return h("span", "tag plain", "Current");
    if (revision.action === "delete" || !isFinished(revision)) return null;
    const element = button("Roll back", () => attempt(errors, () => rollBack(revision)));
    element.ariaLabel = `Roll back to revision ${revision.revision}`;
    return element;
  }

  /** @param {ReleaseDetail} release */
  function content(release) {
    const facts = [
      `${cluster} / ${namespace}`,
      `revision ${release.revision}`,
      count(release.resources.length, "object"),
    ];
    const meta = h("p", "meta", ...facts.map((fact) => h("span", "", fact)));
    const revisions = release.revisions.map((revision) =>
      revisionRow(revision, control(revision, release)),
    );
    const holdings = release.resources.length
      ? h("ul", "rows", ...release.resources.map(holdingRow))
      : empty("No objects", "The release has nothing on record.");
    return [
      h(
        "header",
        "title",
        h("div", "", h("div", "headline", h("h1", "", name), badge(release.state)), meta),
        h("a", { class: "button", href: `#/jobs?${filter}` }, "All its jobs"),
      ),
      errors,
      h("h2", "", "History"),
      h(
        "div",
        "card revisions",
        columns("State", "Revision", "Notes", "Submitted", ""),
        h("ul", "rows", ...revisions),
      ),
      h("h2", "", "Objects"),
      h("div", "card holdings", holdings),
    ];
  }

  const load = refresher(route, async () => {
    const release = await get(`${releasePath(cluster, namespace, name)}?limit=1000`, {
      signal: route.signal,
    });
    update(page, release, () => content(release));
  });
  follow(`events?${filter}`, route, load, load);
  return page;
}
