// Who is signed in, and what the server would let them do. The server decides again each time.

import { isFinished, writes } from "./standing.js";

/** @type {Me} */
const NOBODY = {
  caller: "",
  actor: null,
  rights: [],
  clusters: [],
  namespaces: null,
  require_approval: false,
  sources: [],
  callers: [],
};

export let me = NOBODY;

/**
 * Someone with several callers is offered what any of them may do.
 * @param {Me} person
 * @returns {Me}
 */
function withAllCallers(person) {
  const { callers } = person;
  /** @type {<T>(part: (caller: Caller) => T[]) => T[]} */
  const all = (part) => [...new Set(callers.flatMap(part))];
  const isUnlimited = callers.some(({ namespaces }) => namespaces === null);
  return {
    ...person,
    caller: callers.map(({ caller }) => caller).join(", "),
    rights: all(({ rights }) => rights),
    clusters: all(({ clusters }) => clusters),
    namespaces: isUnlimited ? null : all(({ namespaces }) => namespaces ?? []),
    sources: all(({ sources }) => sources),
    require_approval: callers.every(({ require_approval }) => require_approval),
  };
}

/** @param {Me | null} person Null for the holder of a share token, and before signing in. */
export function setCaller(person) {
  me = person ? withAllCallers(person) : NOBODY;
}

/**
 * A person's callers change with their groups, but a pasted token has only its caller.
 * @param {Me | undefined} one @param {Me | null} other
 */
export const isSamePerson = (one, other) =>
  one?.actor === other?.actor && (!!one?.actor || one?.caller === other?.caller);

/** @param {Right} right */
export const may = (right) => me.rights.includes(right);

export const maySubmit = () => may("diff") || may("deploy");

/** @param {Job} job */
const creatorOf = (job) => me.callers.find(({ caller }) => caller === job.created_by);

/** @param {Job} job */
const isOwn = (job) => !!creatorOf(job);

/** @param {Job} job */
function maySubmitLike({ action, options }) {
  if (action === "diff") return may("diff");
  if (action === "wait") return maySubmit();
  const deletes =
    options.prune || options.allow_data_loss || options.ttl || options.replace === "any";
  return (
    may(action === "delete" ? "delete" : "deploy") &&
    (!deletes || may("delete")) &&
    (!(options.adopt || options.supersede) || may("deploy"))
  );
}

/** @param {Job} job */
export function mayRetry(job) {
  const isDoneEverywhere = job.children?.length && writes(job) && job.state === "succeeded";
  // A child that was never started is retried through its parent.
  const wasHalted = job.parent && job.error?.code === "halted";
  return isFinished(job) && !isDoneEverywhere && !wasHalted && maySubmitLike(job);
}

/** @param {Job} job */
export const mayCancel = (job) => isOwn(job) || may("deploy");

/** @param {Job} job */
export const mayReject = (job) => mayCancel(job) || may("approve");

/** @param {Job} job */
const needsAnother = (job) =>
  (creatorOf(job) ?? me).require_approval || !!job.approval?.needs_another;

/** @param {Job} job */
export function mayApprove(job) {
  const isItsAuthor =
    me.actor && job.actor ? me.actor.toLowerCase() === job.actor.toLowerCase() : isOwn(job);
  return may("approve") && !(needsAnother(job) && isItsAuthor);
}

/**
 * Whether the plan is that of a caller who cannot approve, but needs nobody's approval to write.
 * @param {Job} job
 */
export const mayRunOwnPlan = (job) =>
  isOwn(job) && !may("approve") && !needsAnother(job) && maySubmitLike(job);
