// What a job has to tell before anything else: its result, what it waits for, and its warnings.

import { jobPath } from "./api.js";
import { h, update } from "./dom.js";
import { capital, when, words } from "./format.js";
import { isFromDraft } from "./submit.js";
import { link, planTags } from "./widgets.js";

/** @param {string} style @param {string} title @param {Child[]} content */
const notice = (style, title, ...content) =>
  h("section", `notice ${style}`, h("h2", "", title), ...content);

/** @param {Job} job @param {string | undefined} lastLine @param {boolean} isShared */
function result(job, lastLine, isShared) {
  /** @param {string | null} id @param {string} text */
  const other = (id, text) => id && !isShared && link(jobPath(id), text);
  if (job.error) {
    const { rollback } = job;
    return notice(
      job.state === "cancelled" ? "plain" : "bad",
      words(job.error.code),
      h("p", "", job.error.message),
      rollback &&
        h("p", "", `${capital(rollback.message)}. `, other(rollback.job, "See the rollback")),
    );
  }
  if (job.state === "awaiting_approval" && job.approval) {
    return notice(
      "warn",
      "This plan needs approval",
      h(
        "p",
        "",
        "Nothing has been written. Unless approved, it expires ",
        when(job.approval.expires_at),
        ".",
      ),
      h("p", "tags", ...planTags(job)),
    );
  }
  if (job.queued_behind) {
    return notice(
      "plain",
      "Queued",
      h("p", "", "Another job goes first. ", other(job.queued_behind, "See that job")),
    );
  }
  if (job.state !== "succeeded") return null;
  const said = lastLine && `${capital(lastLine.replace(/^succeeded[^:]*: /, ""))}. `;
  if (job.action === "diff") {
    const back = isFromDraft(job.id) && link("new", "Back to the bundle, to deploy it");
    return notice(
      "busy",
      job.changed ? "The bundle differs from the cluster" : "No differences",
      h("p", "", said, back),
    );
  }
  if (lastLine?.startsWith("succeeded, but"))
    return notice("warn", "Succeeded, but not verified", h("p", "", said));
  return notice("good", job.verified ? "Succeeded and verified" : "Succeeded", h("p", "", said));
}

/** @returns {import("./job.js").Part} */
export function outcomeNotices() {
  const element = h("div", { id: "outcome", class: "stack" });
  return {
    element,
    draw({ job, events, isShared }) {
      const last = events.at(-1);
      const lastLine = last?.kind === "done" ? last.message : undefined;
      const warnings = () =>
        h("ul", { tabindex: "0" }, ...job.warnings.map((warning) => h("li", "", warning)));
      update(element, [job, lastLine], () => [
        result(job, lastLine, isShared),
        job.warnings.length > 0 && notice("warn", "Warnings", warnings()),
        !!job.notes && notice("busy", "Notes", h("pre", { tabindex: "0" }, job.notes)),
      ]);
    },
  };
}
