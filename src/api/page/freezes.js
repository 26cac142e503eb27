// Freezes: their list, making and lifting one, and the notice on what they cover.

import { get, post } from "./api.js";
import { may } from "./caller.js";
import { confirmed, formDialog } from "./dialog.js";
import { button, h, setTitle, update } from "./dom.js";
import { author, date, now } from "./format.js";
import { every, refresher } from "./live.js";
import { attempt, badge, empty, field, input, link, notice } from "./widgets.js";

const LISTS = /** @type {const} */ (["clusters", "namespaces", "releases"]);

/** @param {AbortSignal} signal @returns {Promise<Freeze[]>} */
export const readFreezes = async (signal) => (await get("freezes", { signal })).items;

/** @param {Freeze} freeze */
export const isInForce = ({ from, created_at }) =>
  Date.parse(from) <= Math.max(now(), Date.parse(created_at));

/** @param {string[] | null} patterns @param {string} name */
const fits = (patterns, name) =>
  patterns?.some((pattern) =>
    new RegExp(`^${pattern.replaceAll(".", "\\.").replaceAll("*", ".*")}$`).test(name),
  ) ?? true;

/** @param {Freeze} freeze @param {ReleaseId} release */
export const covers = ({ clusters, namespaces, releases }, { cluster, namespace, name }) =>
  (clusters?.includes(cluster) ?? true) && fits(namespaces, namespace) && fits(releases, name);

/** @param {Freeze} freeze */
const scopeOf = (freeze) =>
  LISTS.filter((list) => freeze[list])
    .map((list) => `${list} ${freeze[list]?.join(", ")}`)
    .join("; ") || "everything";

/** @param {Freeze} freeze */
function periodOf(freeze) {
  const start = isInForce(freeze) ? "" : `from ${date(freeze.from)} `;
  return `${start}until ${freeze.until ? date(freeze.until) : "it is lifted"}`;
}

/** @param {Freeze[]} freezes */
export function freezeNotice(freezes) {
  const lines = freezes.map((freeze) =>
    h("li", "", link("freezes", freeze.reason), `: ${scopeOf(freeze)}, ${periodOf(freeze)}`),
  );
  const title = freezes.some(isInForce) ? "Frozen" : "A freeze is scheduled";
  return lines.length > 0 && notice("busy frozen", title, h("ul", "lines", ...lines));
}

/** @param {() => void} onMade */
function askForFreeze(onMade) {
  const fields = [
    h("p", "muted", "Jobs that would write there fail. Diffs and rollbacks still run."),
    field("Reason", input({ name: "reason", required: true })),
    field("Clusters", input({ name: "clusters", placeholder: "All" })),
    field("Namespaces", input({ name: "namespaces", placeholder: "All, or such as shop, pr-*" })),
    field("Releases", input({ name: "releases", placeholder: "All" })),
    field("Start", input({ name: "from", type: "datetime-local" })),
    field("Length", input({ name: "until", placeholder: "Until lifted, or such as 48h" })),
  ];
  formDialog("New freeze", fields, "Freeze", async (given) => {
    const members = given.map(([name, value]) => {
      if (name === "from") return [name, new Date(value).toISOString()];
      if (!LISTS.some((list) => list === name)) return [name, value];
      // Null would stand for everything.
      return [name, value.match(/[^\s,]+/g) ?? [value]];
    });
    await post("freezes", JSON.stringify(Object.fromEntries(members)));
    onMade();
  });
}

/** @param {Route} route */
export function freezesView(route) {
  setTitle("Freezes");
  const errors = h("div");
  const list = h("div", "card freezes", h("p", "empty muted", "Loading…"));

  /** @param {Freeze} freeze */
  async function lift(freeze) {
    const consequence = `Jobs may write to ${scopeOf(freeze)} again, and Git webhooks deploy the pushes that it held back.`;
    if (await confirmed("Lift this freeze?", consequence, "Lift freeze"))
      await get(`freezes/${encodeURIComponent(freeze.id)}`, { method: "DELETE" });
  }

  /** @param {Freeze} freeze */
  const row = (freeze) =>
    h(
      "li",
      "row",
      h("span", "state", badge(isInForce(freeze) ? "in_force" : "scheduled")),
      h("span", "main", h("strong", "", freeze.reason), h("small", "", `by ${author(freeze)}`)),
      h("span", "detail", h("span", "", `Covers ${scopeOf(freeze)}, ${periodOf(freeze)}`)),
      h(
        "span",
        "control",
        may("freeze") && button("Lift", () => attempt(errors, () => lift(freeze)).then(load)),
      ),
    );

  const load = refresher(route, async () => {
    const freezes = await readFreezes(route.signal);
    update(list, [freezes, freezes.map(isInForce)], () => [
      freezes.length
        ? h("ul", "rows", ...freezes.map(row))
        : empty("No freezes", "Nothing keeps jobs from writing."),
    ]);
  });
  load();
  every(15, route.signal, load);
  const create = may("freeze") && button("New freeze", () => askForFreeze(load), "primary");
  return h("div", "stack", h("header", "title", h("h1", "", "Freezes"), create), errors, list);
}
