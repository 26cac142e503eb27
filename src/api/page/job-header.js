// A job's title, and what can be done to the job: approve, cancel, retry and share.

import { jobPath, post, releasePath } from "./api.js";
import { confirmed, showDialog } from "./dialog.js";
import { button, h, update } from "./dom.js";
import { date, elapsed, isFinished, jobTitle, when } from "./format.js";
import { attempt, badge, field, input, labelTags, link } from "./widgets.js";

/** @param {string} label @param {string} address */
function copyable(label, address) {
  const box = input({ readonly: true, value: address });
  const copy = button("Copy", async () => {
    box.select();
    try {
      await navigator.clipboard.writeText(address);
      copy.textContent = "Copied";
    } catch {
      // There is no clipboard over plain HTTP.
      copy.textContent = "Selected";
    }
  });
  return h("div", "copyable", field(label, box), copy);
}

/** @param {string} path */
async function share(path) {
  const { token, expires_at } = await post(`${path}/share`);
  const address = `${location.origin}${location.pathname}#/${path}`;
  const content = [
    copyable("For those who can sign in", address),
    copyable("For anyone, read-only", `${address}?${new URLSearchParams({ token })}`),
    h(
      "p",
      "muted",
      `The read-only link shows this job alone, without pod logs, until ${date(expires_at)}.`,
    ),
  ];
  await showDialog("Share this job", content, [h("button", "", "Close")]);
}

/** @param {Job} job @param {boolean} isShared */
function facts(job, isShared) {
  const release = `release ${job.release}${job.revision ? `, revision ${job.revision}` : ""}`;
  const hasPage = job.release && job.revision && !isShared;
  return [
    h("span", "", `${job.cluster} / ${job.namespace}`),
    job.release &&
      h(
        "span",
        "",
        hasPage ? link(releasePath(job.cluster, job.namespace, job.release), release) : release,
      ),
    h("span", "", when(job.created_at), ` by ${job.created_by}`),
    job.started_at &&
      h(
        "span",
        "",
        job.finished_at && "took ",
        elapsed(job.started_at, job.finished_at),
        !job.finished_at && " so far",
      ),
    ...labelTags(job.labels).slice(0, 4),
  ];
}

/** @param {() => void} refresh @returns {import("./job.js").Part} */
export function jobHeader(refresh) {
  const name = h("h1");
  const state = h("span", { id: "state", role: "status" });
  const meta = h("p", "meta");
  const actions = h("div", "actions");
  const errors = h("div");

  /** @param {string} label @param {() => Promise<unknown>} action @param {string} [style] */
  const control = (label, action, style) =>
    button(label, () => attempt(errors, action).then(refresh), style);

  /** @param {Job} job */
  function controls(job) {
    const path = jobPath(job.id);
    const isPlan = job.state === "awaiting_approval";
    const mayDelete = ["delete", "rollback"].includes(job.action);
    const cancel = async () => {
      const isSure = isPlan
        ? await confirmed(
            "Reject this plan?",
            "The job is cancelled, and nothing is written.",
            "Reject plan",
          )
        : await confirmed(
            "Cancel this job?",
            "It stops where it is. What it has written stays.",
            "Cancel job",
          );
      if (isSure) await post(`${path}/${isPlan ? "reject" : "cancel"}`);
    };
    const retry = async () => {
      location.hash = `#/${jobPath((await post(`${path}/retry`)).id)}`;
    };
    const repeat = async () => {
      const consequence =
        "A new job does the same again, even if later jobs have changed these objects.";
      const isHarmless = ["diff", "wait"].includes(job.action);
      if (isHarmless || (await confirmed("Run this job again?", consequence, "Run again")))
        await retry();
    };
    return [
      control("Share", () => share(path)),
      !isFinished(job) && control(isPlan ? "Reject" : "Cancel", cancel),
      isPlan && control("Approve", () => post(`${path}/approve`), "primary"),
      job.state === "succeeded" && control("Run again", repeat),
      ["failed", "cancelled"].includes(job.state) &&
        control("Retry", mayDelete ? repeat : retry, "primary"),
    ];
  }

  const title = h(
    "header",
    "title",
    h("div", "", h("div", "headline", name, state), meta),
    actions,
  );
  return {
    element: h("div", "stack", title, errors),
    draw({ job, isShared }) {
      update(name, job.id, () => [jobTitle(job)]);
      update(state, job.state, () => [badge(job.state)]);
      update(meta, [job.revision, job.started_at, job.finished_at], () => facts(job, isShared));
      update(actions, job.state === "queued" ? "running" : job.state, () =>
        isShared ? [h("span", "tag plain", "Shared with you, read-only")] : controls(job),
      );
    },
  };
}
