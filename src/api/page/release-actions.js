// What can be done to a release. Each action only makes a plan, and opens it.

import { openPlan } from "./actions.js";
import { may, me } from "./caller.js";
import { formDialog } from "./dialog.js";
import { button, h } from "./dom.js";
import { servingRevision } from "./standing.js";
import { attempt, field, flag, input } from "./widgets.js";

/** @typedef {{errors: Element, signal: AbortSignal}} View */

const SHOW_PLAN = "Show the plan";

/** @param {ReleaseId} release */
const optionsOf = ({ cluster, namespace, name }) =>
  Object.entries({ cluster, namespace, release: name });

/** With no version, a name would stand for the image's other versions too. @param {string} image */
const exactly = (image) => (/[:@][^/]*$/.test(image) ? image : `${image}:latest`);

/** As the manifests name them. Pods can run others, such as a sidecar's. @param {ReleaseDetail} release */
const namedImages = ({ revisions }) => revisions.at(0)?.images ?? [];

/**
 * It builds on the last revision, so that nothing which that has written is undone.
 * @param {ReleaseDetail} release @param {View} view
 */
function askForImages(release, { signal }) {
  const { cluster, namespace, name, revision, state } = release;
  const images = namedImages(release);
  const fields = [
    ...(state === "succeeded"
      ? []
      : [h("p", "muted", `This changes revision ${revision}, which has not succeeded.`)]),
    ...images.map((image) =>
      field(`In place of ${image}`, input({ name: image, value: image, required: true })),
    ),
  ];
  formDialog(`Set an image of ${name}`, fields, SHOW_PLAN, async (given) => {
    const changed = given.filter(([old, wanted]) => old !== wanted);
    if (!changed.length) throw new Error("change an image first");
    const overrides = changed.map(([old, wanted]) => ["image", `${exactly(old)}=${wanted}`]);
    const from = state === "succeeded" ? "current" : `${cluster}/${namespace}/${name}@${revision}`;
    await openPlan([...optionsOf(release), ["from", from], ...overrides], signal);
  });
}

/** @param {ReleaseDetail} release @param {Revision} revision @param {View} view */
function askForPromotion({ cluster, namespace, name }, { revision }, { signal }) {
  const targets = [...me.clusters.filter((other) => other !== cluster), cluster];
  const fields = [
    h("p", "muted", `Deploys what revision ${revision} was made from to another place.`),
    field("Cluster", h("select", { name: "cluster" }, ...targets.map((one) => new Option(one)))),
    field("Namespace", input({ name: "namespace", value: namespace, required: true })),
    field("Release", input({ name: "release", value: name, required: true })),
    field("Folder", input({ name: "path", placeholder: "The same" })),
    field("Values file", input({ name: "values_file", placeholder: "The same" })),
    flag("create_namespace", "Create the namespace if it is absent"),
  ];
  formDialog(`Promote ${name}`, fields, SHOW_PLAN, (given) =>
    openPlan([...given, ["from", `${cluster}/${namespace}/${name}@${revision}`]], signal),
  );
}

/** @param {ReleaseDetail} release @param {View} view */
export function releaseActions(release, view) {
  if (!may("deploy") || release.deleted) return [];
  const serving = servingRevision(release);
  const hasImages = namedImages(release).length > 0;
  const restart = [...optionsOf(release), ["action", "restart"]];
  return [
    hasImages && button("Set image", () => askForImages(release, view)),
    hasImages &&
      button("Restart", () => attempt(view.errors, () => openPlan(restart, view.signal))),
    serving?.verified && button("Promote", () => askForPromotion(release, serving, view)),
  ];
}

/** @param {ReleaseDetail} release @param {Revision} target @param {View} view */
export function rollbackButton(release, { revision, state, action }, { errors, signal }) {
  const isRestorable = state === "succeeded" && action !== "delete";
  if (!may("deploy") || !isRestorable || revision === release.revision) return null;
  const options = [...optionsOf(release), ["action", "rollback"], ["revision", String(revision)]];
  const element = button("Roll back", () => attempt(errors, () => openPlan(options, signal)));
  element.ariaLabel = `Roll back to revision ${revision}`;
  return element;
}
