// Plans that await approval.

import { getAll, jobPath } from "./api.js";
import { h } from "./dom.js";
import { author, jobTitle, place, when } from "./format.js";
import { link, notice, planTags } from "./widgets.js";

/** @param {Record<string, string>} filter @param {AbortSignal} signal @returns {Promise<Job[]>} */
export const waitingPlans = (filter, signal) =>
  getAll("jobs", { signal }, { ...filter, state: "awaiting_approval" });

/** @param {Job} job */
const planLine = (job) =>
  h(
    "li",
    "tags",
    link(jobPath(job.id), `${jobTitle(job)} in ${place(job)}`),
    ...planTags(job),
    h("span", "muted", when(job.created_at), ` by ${author(job)}`),
  );

/** @param {string} title @param {Job[]} plans */
export const planNotice = (title, plans) =>
  plans.length > 0 && notice("warn plans", title, h("ul", "lines", ...plans.map(planLine)));
