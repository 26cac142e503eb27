// What can be done to a job: approve, reject, cancel, retry and share.

import { createJob, openJob } from "./actions.js";
import { jobPath, post, Problem } from "./api.js";
import { mayApprove, mayCancel, mayReject, mayRetry, mayRunOwnPlan } from "./caller.js";
import { confirmed, showDialog } from "./dialog.js";
import { h } from "./dom.js";
import { date } from "./format.js";
import { isFinished, writes } from "./standing.js";
import { copyable } from "./widgets.js";

/** @typedef {{label: string, run: () => Promise<unknown>, style?: string}} Action */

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
 * One that writes stops at its plan, which warns of any newer revision that it would overwrite.
 * @param {Job} job
 * @param {AbortSignal} signal
 */
async function retry(job, signal) {
  const query = writes(job) ? "?approval=true" : "";
  openJob(await createJob(`${jobPath(job.id)}/retry${query}`), signal);
}

/** @param {Job} job @param {AbortSignal} signal @returns {(Action | false)[]} */
export function actionsOf(job, signal) {
  const path = jobPath(job.id);
  const sharing = { label: "Share", run: () => share(path) };
  if (job.state === "awaiting_approval") {
    const carryOut = () => post(`${path}/approve`);
    const harms = job.effects?.some(({ kind }) => kind === "data_loss" || kind === "downtime");
    const style = harms || job.summary.delete + job.summary.replace > 0 ? "danger" : "primary";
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
