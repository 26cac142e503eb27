// What can be done to a job: approve, reject, cancel, retry and share.

import { createJob, openJob } from "./actions.js";
import { get, hasStatus, jobPath, post, Problem, releasePath } from "./api.js";
import { mayApprove, mayCancel, mayReject, mayRetry, mayRunOwnPlan } from "./caller.js";
import { confirmed, showDialog } from "./dialog.js";
import { button, h } from "./dom.js";
import { date } from "./format.js";
import { isFinished, writes } from "./standing.js";
import { field, input } from "./widgets.js";

/** @typedef {{label: string, run: () => Promise<unknown>, style?: string}} Action */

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

/** @param {Job} job */
async function withdraw(job) {
  try {
    await post(`${jobPath(job.id)}/reject`);
  } catch (error) {
    const approver = error instanceof Problem && error.job?.approval?.approved_by;
    if (!approver) throw error;
    throw new Error(`already approved by ${approver}, so it was not rejected`, { cause: error });
  }
}

/** @param {Job} job */
async function reject(job) {
  const consequence = "The job ends without writing, unless someone has approved it first.";
  if (await confirmed("Reject this plan?", consequence, "Reject plan")) await withdraw(job);
}

/** @param {Job} job */
async function cancel(job) {
  const consequence = "It stops where it is. What it has written stays.";
  if (await confirmed("Cancel this job?", consequence, "Cancel job"))
    await post(`${jobPath(job.id)}/cancel`);
}

/**
 * The release, if a later job has changed it. The job's own rollback does not count.
 * @param {Job} job
 */
async function newerRelease({ id, cluster, namespace, release: name, rollback }) {
  if (!name) return null;
  /** @type {Release | null} */
  const release = await get(`${releasePath({ cluster, namespace, name })}?limit=1`).catch(
    (error) => (hasStatus(error, 404) ? null : Promise.reject(error)),
  );
  // Ids sort by time.
  return release && release.job > id && release.job !== rollback?.job ? release : null;
}

/**
 * The first release that a retry would overwrite. One for rings leaves out the clusters that are done.
 * @param {Job} job
 */
async function overwrittenRelease(job) {
  if (!job.children?.length) return newerRelease(job);
  const mustVerify = ["deploy", "rollback", "restart"].includes(job.action);
  for (const { id, state, verified } of job.children) {
    const isDone = mustVerify ? verified : state === "succeeded";
    const newer = !isDone && (await newerRelease(await get(jobPath(id))));
    if (newer) return newer;
  }
  return null;
}

/** @param {Job} job @param {AbortSignal} signal */
async function retry(job, signal) {
  const path = `${jobPath(job.id)}/retry`;
  if (!writes(job)) return openJob(await createJob(path), signal);
  const newer = await overwrittenRelease(job);
  if (signal.aborted) return;
  if (newer) {
    const where = job.children?.length ? ` in ${newer.cluster}` : "";
    const question = `Revision ${newer.revision}${where} is newer than this job`;
    const deletes = job.options.prune ? ", and deletes the objects that were added since" : "";
    const consequence = `Running this job again overwrites that revision${deletes}. You see the plan first.`;
    if (!(await confirmed(question, consequence, "Show the plan"))) return;
  }
  openJob(await createJob(`${path}?approval=true`), signal);
}

/** @param {Job} job @param {AbortSignal} signal @returns {(Action | false)[]} */
export function actionsOf(job, signal) {
  const path = jobPath(job.id);
  const sharing = { label: "Share", run: () => share(path) };
  if (job.state === "awaiting_approval") {
    const carryOut = () => post(`${path}/approve`);
    const style = job.summary.delete + job.summary.replace > 0 ? "danger" : "primary";
    return [
      sharing,
      mayReject(job) && { label: "Reject", run: () => reject(job) },
      mayApprove(job) && { label: "Approve", run: carryOut, style },
      mayRunOwnPlan(job) && { label: "Run", run: carryOut, style },
    ];
  }
  if (!isFinished(job))
    return [sharing, mayCancel(job) && { label: "Cancel", run: () => cancel(job) }];
  const again =
    job.state === "succeeded" ? { label: "Run again" } : { label: "Retry", style: "primary" };
  return [sharing, mayRetry(job) && { ...again, run: () => retry(job, signal) }];
}
