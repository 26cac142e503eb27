// The list of releases.

import { getAll, releasePath } from "./api.js";
import { h, keyedList, setTitle, update } from "./dom.js";
import { when, words } from "./format.js";
import { follow, refresher } from "./live.js";
import { badge, columns, empty, input } from "./widgets.js";

/** @param {Release} release */
const pathOf = ({ cluster, namespace, name }) => releasePath(cluster, namespace, name);

/** @param {Release} release */
const releaseRow = (release) =>
  h(
    "a",
    { class: "row", href: `#/${pathOf(release)}` },
    h("span", "state", badge(release.state)),
    h(
      "span",
      "main",
      h("strong", "", release.name),
      h("small", "", `${release.cluster} / ${release.namespace}`),
    ),
    h(
      "span",
      "detail",
      `Revision ${release.revision} · ${words(release.action)}${release.verified ? ", verified" : ""}`,
    ),
    h("span", "time", when(release.updated_at)),
  );

/** @param {Route} route */
export function releasesView(route) {
  setTitle("Releases");
  const search = input({
    type: "search",
    placeholder: "Filter releases",
    "aria-label": "Filter releases",
  });
  const list = h("ul", "rows");
  const foot = h("div", "foot", h("p", "muted", "Loading…"));
  const show = keyedList(list, pathOf, (release) => [releaseRow(release)]);
  /** @type {Release[]} */
  let releases = [];

  function draw() {
    const term = search.value.trim().toLowerCase();
    const shown = releases.filter(({ cluster, namespace, name }) =>
      `${cluster}/${namespace}/${name}`.includes(term),
    );
    show(shown);
    update(foot, [shown.length > 0, releases.length > 0], () => {
      if (shown.length) return [];
      if (releases.length) return [empty("No release matches", "Change the filter to see more.")];
      return [
        empty("No releases yet", "Give a deploy a release name, and its history appears here."),
      ];
    });
  }

  const load = refresher(route, async () => {
    releases = await getAll("releases", { signal: route.signal });
    draw();
  });
  search.addEventListener("input", draw);
  follow("events", route, ({ job }) => job?.revision && load(), load);
  return h(
    "div",
    "stack",
    h("header", "title", h("h1", "", "Releases"), search),
    h("div", "card jobs", columns("State", "Release", "Current revision", "Updated"), list, foot),
  );
}
