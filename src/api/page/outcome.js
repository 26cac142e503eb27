// What a job has to tell before anything else: its result, what it waits for, and its warnings.

import { jobPath } from "./api.js";
import { mayApprove, mayRunOwnPlan } from "./caller.js";
import { h, update } from "./dom.js";
import { capital, count, objectName, when, words } from "./format.js";
import { standingOf } from "./standing.js";
import { isFromDraft } from "./submit.js";
import { effectList, link, notice, planTags, some } from "./widgets.js";

/** @import { Snapshot } from "./job.js" */

const DONE = { create: "created", update: "updated", replace: "replaced", delete: "deleted" };
const SEEN = { ready: "ready", held: "held", unverified: "unverified" };

/** @param {Job} job @param {Record<string, string>} names */
const tally = ({ summary }, names) =>
  Object.entries(names)
    .filter(([key]) => summary[key])
    .map(([key, name]) => `${summary[key]} ${name}`)
    .join(", ");

/** @param {Snapshot} snapshot */
const removals = ({ resources }) =>
  resources.filter(({ change }) => change === "delete" || change === "replace");

/** @param {Snapshot} snapshot @param {string} expiry */
function planNotice(snapshot, expiry) {
  const { job, isShared } = snapshot;
  const isUpToOthers = !isShared && !mayApprove(job) && !mayRunOwnPlan(job);
  const removed = removals(snapshot).map((object) =>
    h("li", "", `${capital(object.change ?? "")}s ${object.kind} ${objectName(object)}`),
  );
  return notice(
    "warn",
    mayRunOwnPlan(job) ? "This plan has not run yet" : "This plan needs approval",
    h("p", "", "Nothing has been written. The plan expires ", when(expiry), "."),
    isUpToOthers && h("p", "", "Someone else has to approve it."),
    effectList(job),
    h("p", "tags", ...planTags(job)),
    removed.length > 0 && h("ul", { tabindex: "0" }, ...some(removed, 100, "li")),
    !!job.options.allow_data_loss && h("strong", "", "It may delete objects that hold data."),
  );
}

/** @param {Job} job */
function successNotice(job) {
  if (job.action === "diff") {
    const title = job.changed ? "The bundle differs from the cluster" : "No differences";
    return notice("busy", title, h("p", "tags", ...planTags(job)));
  }
  const said =
    job.action === "wait"
      ? `The wait is over for ${count(job.summary.total, "object")}`
      : [tally(job, DONE) || "No changes", tally(job, SEEN)].filter(Boolean).join("; ");
  if (standingOf(job) === "not_verified")
    return notice("warn", "Succeeded, but not verified", h("p", "", `${said}.`));
  const title = job.verified ? "Succeeded and verified" : "Succeeded";
  return notice("good", title, h("p", "", `${said}.`));
}

/** @param {Snapshot} snapshot */
function result(snapshot) {
  const { job, isShared } = snapshot;
  /** @param {string | null} id @param {string} text */
  const other = (id, text) => id && !isShared && link(jobPath(id), text);
  if (job.error) {
    const { rollback } = job;
    const isCancelled = job.state === "cancelled";
    return notice(
      isCancelled ? "plain" : "bad",
      words(isCancelled ? standingOf(job) : job.error.code),
      h("p", "", job.error.message),
      job.frozen_by && !isShared && h("p", "", link("freezes", "See the freezes")),
      rollback &&
        h("p", "", `${capital(rollback.message)}. `, other(rollback.job, "See the rollback")),
    );
  }
  if (job.state === "awaiting_approval" && job.approval)
    return planNotice(snapshot, job.approval.expires_at);
  if (job.queued_behind) {
    const why =
      job.queued_behind === job.parent ? "Its ring is not open." : "Another job is first.";
    return notice(
      "plain",
      "Queued",
      h("p", "", `${why} `, other(job.queued_behind, "See that job")),
    );
  }
  return job.state === "succeeded" && successNotice(job);
}

/** @returns {import("./job.js").Part} */
export function outcomeNotices() {
  const element = h("div", { id: "outcome", class: "stack" });
  return {
    element,
    draw(snapshot) {
      const { job } = snapshot;
      const warnings = () =>
        h("ul", { tabindex: "0" }, ...job.warnings.map((warning) => h("li", "", warning)));
      update(element, [job, removals(snapshot).length], () => [
        result(snapshot),
        // A plan that awaits approval shows them in its own notice.
        job.state !== "awaiting_approval" &&
          !!job.effects?.length &&
          notice("plain", "Effects of the plan", effectList(job)),
        job.warnings.length > 0 && notice("warn", "Warnings", warnings()),
        !!job.notes && notice("busy", "Notes", h("pre", { tabindex: "0" }, job.notes)),
        isFromDraft(job.id) && h("p", "", link(`new?job=${job.id}`, "Back to the form")),
      ]);
    },
  };
}
