// Makes jobs. One that writes stops at its plan, which its page shows before anything is written.

import { get, isTransient, jobPath } from "./api.js";

/**
 * The keys of requests that may have made a job, though no answer has said so.
 * @type {Map<string, string>}
 */
const unanswered = new Map();

// crypto.randomUUID is absent over plain HTTP.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Sending the same again after a lost answer gives the first job, and not a second.
 * @param {string} path
 * @param {{body: FormData, version: string}} [upload] Its version changes along with its body.
 * @returns {Promise<Job>}
 */
export async function createJob(path, upload) {
  const request = `${path} ${upload?.version}`;
  const key = unanswered.get(request) ?? newKey();
  unanswered.set(request, key);
  try {
    const headers = { "idempotency-key": key };
    const job = await get(path, { method: "POST", body: upload?.body, headers });
    unanswered.delete(request);
    return job;
  } catch (error) {
    if (!isTransient(error)) unanswered.delete(request);
    throw error;
  }
}

/**
 * @param {Job} job
 * @param {AbortSignal} signal The view's: someone who has moved on stays where they are.
 */
export function openJob(job, signal) {
  if (!signal.aborted) location.hash = `#/${jobPath(job.id)}`;
}

/** @param {string[][]} options @param {AbortSignal} signal */
export async function openPlan(options, signal) {
  const query = new URLSearchParams([...options, ["approval", "true"]]);
  openJob(await createJob(`jobs?${query}`), signal);
}
