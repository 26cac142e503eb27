// Calls the public API. Paths are relative, so that the page works under a proxy's prefix.

const TOKEN = "landfall.token";

export const session = {
  token: () => sessionStorage.getItem(TOKEN),
  /** @param {string} token */
  begin: (token) => sessionStorage.setItem(TOKEN, token),
  end: () => sessionStorage.removeItem(TOKEN),
};

/** An error from the API. Its status is 0 if no answer came. */
export class Problem extends Error {
  /** @param {number} status @param {string} detail @param {Mistake[]} [mistakes] */
  constructor(status, detail, mistakes = []) {
    super(detail);
    this.status = status;
    this.mistakes = mistakes;
  }
}

/** @param {unknown} error @param {number} status */
export const hasStatus = (error, status) => error instanceof Problem && error.status === status;

/**
 * Whether asking again later may help.
 * @param {unknown} error
 */
export const isTransient = (error) =>
  error instanceof Problem && ([0, 429].includes(error.status) || error.status >= 500);

/**
 * @typedef {object} Call
 * @property {string} [method]
 * @property {BodyInit} [body]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {string | null} [token] Sent instead of the session's.
 */

const unreachable = () => {
  throw new Problem(0, "the server cannot be reached");
};

/** @param {string} path @param {Call} [call] */
export async function request(path, { token, ...call } = {}) {
  const bearer = token ?? session.token();
  const headers = { ...call.headers, ...(bearer && { authorization: `Bearer ${bearer}` }) };
  // Diffs and logs stay out of the browser's cache on disk.
  const response = await fetch(`v1/${path}`, { ...call, headers, cache: "no-store" }).catch(
    unreachable,
  );
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const detail = problem.detail ?? `the server answered ${response.status}`;
  throw new Problem(response.status, detail, problem.errors);
}

/** @param {string} path @param {Call} [call] */
export const text = async (path, call) => (await request(path, call)).text().catch(unreachable);

/** @param {string} path @param {Call} [call] */
export const get = async (path, call) => JSON.parse(await text(path, call));

/** @param {string} path @param {BodyInit} [body] */
export const post = (path, body) => get(path, { method: "POST", body });

/**
 * The items of every page of a list.
 * @param {string} path @param {Call} [call]
 */
export async function getAll(path, call) {
  const items = [];
  const query = new URLSearchParams({ limit: "1000" });
  for (;;) {
    const page = await get(`${path}?${query}`, call);
    items.push(...page.items);
    if (!page.next) return items;
    query.set("cursor", page.next);
  }
}

/** @param {string} id */
export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;

/** @param {string[]} parts The cluster, the namespace and the name. */
export const releasePath = (...parts) => `releases/${parts.map(encodeURIComponent).join("/")}`;
