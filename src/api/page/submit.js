// The form that takes a bundle, pasted or dropped, to diff or deploy.

import { get, hasStatus, jobPath, post } from "./api.js";
import { button, fill, h, setTitle } from "./dom.js";
import { attempt, errorNotice, field, input } from "./widgets.js";

const FLAGS = [
  ["create_namespace", "Create the namespace if it is absent"],
  ["prune", "Delete what the release has dropped"],
  ["approval", "Stop for approval after the diff"],
  ["rollback_on_failure", "Roll back if the deploy fails"],
];
const RISKY_FLAGS = [
  ["adopt", "Take objects from other releases"],
  ["allow_data_loss", "Allow deletes that lose data"],
];
const DEPLOY_ONLY = ["approval", "rollback_on_failure"];

/**
 * The form outlives its view, so that a bundle can be diffed and then deployed.
 * @type {ReturnType<typeof draftForm> | undefined}
 */
let draft;
let lastJob = "";

/**
 * Whether the form still holds what this job was made from.
 * @param {string} id
 */
export const isFromDraft = (id) => id === lastJob;

/** @param {string[]} option Its name and its label. */
const flag = ([name, label]) =>
  h("label", "flag", h("input", { type: "checkbox", name, value: "true" }), label);

/** @param {HTMLElement} errors */
function bundleEditor(errors) {
  /** @type {File[]} */
  let files = [];
  const text = h("textarea", {
    id: "manifests",
    placeholder: "Paste YAML or drop files here",
    spellcheck: "false",
    autocapitalize: "none",
    wrap: "off",
  });
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const list = h("ul", "files");
  const hint = h("span", "muted", "Manifests, or a tar or zip of a folder, kustomization or chart");
  const foot = h(
    "div",
    "toolbar",
    button("Choose files", () => picker.click()),
    hint,
    picker,
  );
  const element = h(
    "div",
    "card editor",
    h("label", { for: text.id }, "Manifests"),
    text,
    list,
    foot,
  );

  /** @param {File[]} chosen */
  function setFiles(chosen) {
    files = chosen;
    lastJob = "";
    const rows = files.map((file) => {
      const remove = button(
        "Remove",
        () => setFiles(files.filter((other) => other !== file)),
        "quiet",
      );
      remove.ariaLabel = `Remove ${file.name}`;
      return h(
        "li",
        "",
        h("code", "", file.name),
        h("span", "muted", `${Math.ceil(file.size / 1000)} kB`),
        remove,
      );
    });
    fill(list, rows);
  }

  picker.addEventListener("change", () => {
    setFiles([...files, ...(picker.files ?? [])]);
    picker.value = "";
  });
  element.addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    element.classList.add("dropping");
  });
  element.addEventListener("dragleave", () => element.classList.remove("dropping"));
  element.addEventListener("drop", (event) => {
    element.classList.remove("dropping");
    const dropped = event.dataTransfer;
    if (!dropped?.files.length) return;
    event.preventDefault();
    const hasFolder = [...dropped.items].some((item) => item.webkitGetAsEntry()?.isDirectory);
    fill(errors, [
      hasFolder && errorNotice("A folder cannot be sent as it is. Drop a tar or zip of it."),
    ]);
    if (!hasFolder) setFiles([...files, ...dropped.files]);
  });
  return {
    element,
    files: () => (text.value.trim() ? [new File([text.value], "pasted.yaml"), ...files] : files),
  };
}

function draftForm() {
  const errors = h("div");
  const editor = bundleEditor(errors);
  const cluster = h("select", { name: "cluster" });
  const namespace = input({ name: "namespace" });
  const values = h("input", { type: "file", multiple: true });
  const options = h(
    "div",
    "card options stack",
    field("Cluster", cluster),
    field("Namespace", namespace),
    field("Release", input({ name: "release", placeholder: "For history and rollback" })),
    ...FLAGS.map(flag),
    h(
      "details",
      "",
      h("summary", "", "More options"),
      field("Timeout", input({ name: "timeout", placeholder: "5m" })),
      field("Label", input({ name: "label", placeholder: "key=value" })),
      field("Folder in the archive", input({ name: "path", placeholder: "The root" })),
      field("Helm values", values),
      ...RISKY_FLAGS.map(flag),
    ),
    // Enter presses the first button, which must be the one that changes nothing.
    h(
      "div",
      "actions",
      h("button", { value: "diff" }, "Diff"),
      h("button", { value: "deploy", class: "primary" }, "Deploy"),
    ),
  );
  const form = h("form", "stack", errors, h("div", "compose", editor.element, options));

  /** @param {string} action */
  async function send(action) {
    const body = new FormData();
    for (const file of editor.files()) body.append("manifests", file);
    if (!body.has("manifests")) throw new Error("paste manifests or choose a file first");
    for (const file of values.files ?? []) body.append("values", file);
    const query = new URLSearchParams({ action });
    for (const [name, value] of new FormData(form)) {
      const given = String(value).trim();
      if (given && (action === "deploy" || !DEPLOY_ONLY.includes(name))) query.set(name, given);
    }
    lastJob = (await post(`jobs?${query}`, body)).id;
    location.hash = `#/${jobPath(lastJob)}`;
  }

  form.addEventListener("input", () => (lastJob = ""));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(errors, () => send(event.submitter?.getAttribute("value") ?? "diff"));
  });

  /** @param {Cluster[]} clusters */
  function offer(clusters) {
    const chosen = cluster.value || "default";
    const choices = clusters.map(
      ({ name, reachable }) =>
        new Option(reachable ? name : `${name} (unreachable)`, name, false, name === chosen),
    );
    fill(cluster, choices);
    cluster.onchange = () =>
      (namespace.placeholder = clusters[cluster.selectedIndex]?.default_namespace ?? "");
    cluster.dispatchEvent(new Event("change"));
  }
  return { form, offer };
}

/** @param {Route} route */
export function submitView({ signal, fail }) {
  setTitle("New job");
  const { form, offer } = (draft ??= draftForm());
  get("clusters", { signal }).then(
    ({ items }) => offer(items),
    // A caller that may not list the clusters can still use the default one.
    (error) =>
      hasStatus(error, 403)
        ? offer([{ name: "default", default_namespace: "", reachable: true }])
        : fail(error),
  );
  return h("div", "stack", h("header", "title", h("h1", "", "New job")), form);
}
