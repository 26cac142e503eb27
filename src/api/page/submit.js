// The form for a new job, from a bundle or from a source.

import { createJob, openJob } from "./actions.js";
import { get } from "./api.js";
import { isSamePerson, may, maySubmit, me } from "./caller.js";
import { confirmed } from "./dialog.js";
import { fill, h, setTitle } from "./dom.js";
import { bundleEditor } from "./editor.js";
import { jobTitle, splitLabels } from "./format.js";
import { refresher } from "./live.js";
import { attempt, empty, field, filledIn, flag, input, notice } from "./widgets.js";

/** @type {[name: string, label: string, needed: Right][]} */
const FLAGS = [
  ["prune", "Delete what the release has dropped", "delete"],
  ["rollback_on_failure", "Roll back if the deploy fails", "deploy"],
  ["adopt", "Take objects from other releases", "deploy"],
  ["allow_data_loss", "Allow deletes that lose data", "delete"],
];

/**
 * The form outlives its view. Once it is sent, only a link from its job leads back to it.
 * @type {ReturnType<typeof draftForm> | undefined}
 */
let draft;
/** Counts the changes to any form, which tells one request from the next. */
let edits = 0;

/** @param {string} id */
export const isFromDraft = (id) => draft?.job === id;

export const hasUnsentDraft = () => !!draft && !draft.job && !draft.isEmpty();

/** A draft may hold secrets, so nobody but its author gets it. @param {Me | null} caller */
export function keepDraftOnlyFor(caller) {
  if (!isSamePerson(draft?.author, caller)) draft = undefined;
}

function placeFields() {
  const clusters = me.clusters.map((name) => new Option(name, name, false, name === "default"));
  // The first by name may well be production, so it is not chosen unasked.
  const mustChoose = clusters.length > 1 && !me.clusters.includes("default");
  const cluster = h(
    "select",
    { name: "cluster", required: mustChoose },
    mustChoose && new Option("Choose one", ""),
    ...clusters,
  );
  const [first, ...others] = me.namespaces ?? [];
  const namespace = input({
    name: "namespace",
    required: !!first,
    placeholder: me.namespaces?.join(", ") ?? null,
    value: !!first && !others.length && !first.includes("*") && first,
  });
  /** @type {Cluster[]} */
  let known = [];

  function describe(described = known) {
    known = described;
    for (const option of clusters) {
      const found = known.find(({ name }) => name === option.value);
      option.text = found?.reachable === false ? `${option.value} (unreachable)` : option.value;
      if (found && option.selected && !first) namespace.placeholder = found.default_namespace;
    }
  }
  cluster.addEventListener("change", () => describe());
  const release = input({ name: "release", placeholder: "For history and rollback" });
  const fields = [
    field("Cluster", cluster),
    field("Namespace", namespace),
    field("Release", release),
  ];
  return { fields, describe };
}

/** @param {(hasSource: boolean) => void} onChoice */
function sourceFields(onChoice) {
  const choices = me.sources.map((name) => new Option(name));
  const source = h("select", { name: "source" }, new Option("None: an upload", ""), ...choices);
  const details = h(
    "fieldset",
    "stack",
    field("Ref", input({ name: "ref", placeholder: "Branch, tag, commit or version" })),
    field("Chart", input({ name: "chart", placeholder: "In a Helm repository or registry" })),
  );
  const choose = () => {
    details.hidden = details.disabled = !source.value;
    onChoice(!!source.value);
  };
  source.addEventListener("change", choose);
  choose();
  return choices.length ? [field("Source", source), details] : [];
}

/** @param {HTMLFormElement} form @param {string} action */
function queryOf(form, action) {
  const query = new URLSearchParams([["action", action], ...filledIn(form)]);
  const [chart, labels] = [query.get("chart"), query.get("label")];
  if (chart) query.set("source", `${query.get("source")}/${chart}`);
  query.delete("chart");
  query.delete("label");
  for (const label of splitLabels(labels ?? "")) query.append("label", label);
  if (action === "diff") query.delete("rollback_on_failure");
  else if (may("read")) query.set("approval", "true");
  return query;
}

/** @param {Job} job */
const submittedNotice = (job) =>
  notice(
    "good",
    `Submitted: ${jobTitle(job)}`,
    h("p", "", "Its id is ", h("code", "", job.id), ". Following it takes the right to read."),
    me.require_approval && h("p", "", "Someone else has to approve it."),
  );

function draftForm() {
  const messages = h("div");
  const editor = bundleEditor(messages);
  const place = placeFields();
  const flags = FLAGS.filter(([, , needed]) => may(needed));
  const offersDiff = may("diff") && (may("read") || !may("deploy"));
  const options = h(
    "div",
    "card options stack",
    ...sourceFields(editor.setMode),
    ...place.fields,
    h(
      "div",
      "pair",
      field("Folder", input({ name: "path", placeholder: "The root" })),
      field("Values file in it", input({ name: "values_file", placeholder: "None" })),
      field("Timeout", input({ name: "timeout", placeholder: "5m" })),
      field("Labels", input({ name: "label", placeholder: "a=b, c=d" })),
    ),
    flag("create_namespace", "Create the namespace if it is absent"),
    ...flags.map(([name, label]) => flag(name, label)),
    // Enter presses the first button.
    h(
      "div",
      "actions",
      offersDiff && h("button", { value: "diff" }, "Diff"),
      may("deploy") &&
        h("button", { value: "deploy", class: "primary" }, may("read") ? "Plan deploy" : "Deploy"),
    ),
  );
  const form = h("form", "stack", messages, h("div", "compose", editor.element, options));
  const state = {
    form,
    author: me,
    /** The job that was made from the form as it is. */
    job: "",
    /** That of the view which shows the form. */
    signal: AbortSignal.abort(),
    isEmpty: editor.isEmpty,
    describeClusters: place.describe,
  };

  /** @param {string} action */
  async function send(action) {
    const { signal } = state;
    const [query, version, body] = [queryOf(form, action), String(edits), await editor.body()];
    if (!body.has("manifests") && !query.has("source"))
      throw new Error("paste manifests or choose a file first");
    if (action === "deploy" && !may("read") && !me.require_approval) {
      const consequence = "You may not read jobs, so you cannot see first what it would change.";
      if (!(await confirmed("Deploy without a plan?", consequence, "Deploy"))) return;
    }
    const job = await createJob(`jobs?${query}`, editor.isEmpty() ? undefined : { body, version });
    state.job = job.id;
    if (!may("read")) return fill(messages, [submittedNotice(job)]);
    // So that Back leads to this form, and not to a clean one.
    if (!signal.aborted) history.replaceState(null, "", `#/new?job=${job.id}`);
    openJob(job, signal);
  }

  form.addEventListener("input", () => {
    edits += 1;
    state.job = "";
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(messages, () => send(event.submitter?.getAttribute("value") ?? "diff"));
  });
  return state;
}

/** @param {Route} route */
export function submitView(route) {
  setTitle("New job");
  if (!maySubmit())
    return h("div", "card", empty("Not allowed", `${me.caller} may neither diff nor deploy.`));
  const isSpent = draft?.job && draft.job !== route.query.get("job");
  const shown = (draft = draft && !isSpent ? draft : draftForm());
  shown.signal = route.signal;
  const loadClusters = refresher(route, async () =>
    shown.describeClusters((await get("clusters", { signal: route.signal })).items),
  );
  if (may("read")) loadClusters();
  return h("div", "stack", h("header", "title", h("h1", "", "New job")), shown.form);
}
