// Where a bundle is pasted or dropped.

import { button, fill, h } from "./dom.js";
import { errorNotice } from "./widgets.js";

/** @typedef {{file: File, part: "manifests" | "values"}} Upload */

const VALUES = /(^|[-_.])values([-_.].*)?\.(ya?ml|json)$/i;
const NEEDS_FOLDER = /^(kustomization(\.ya?ml)?|Chart\.yaml)$/i;

/**
 * A browser refuses to read a file that has changed, and in a request that looks like an outage.
 * @param {File} file
 */
async function read(file) {
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`the file ${file.name} has changed or moved on disk; choose it again`);
  });
  return new File([bytes], file.name);
}

function numberedText() {
  const text = h("textarea", {
    id: "manifests",
    placeholder: "Paste or drop YAML",
    spellcheck: "false",
    autocapitalize: "none",
    wrap: "off",
  });
  const numbers = h("pre", { "aria-hidden": "true" }, "1");
  text.addEventListener("input", () => {
    const lines = text.value.split("\n");
    numbers.textContent = lines.map((_, index) => index + 1).join("\n");
  });
  text.addEventListener("scroll", () => (numbers.scrollTop = text.scrollTop));
  return { text, box: h("div", "numbered", numbers, text) };
}

/** @param {HTMLElement} errors */
export function bundleEditor(errors) {
  /** @type {Upload[]} */
  let uploads = [];
  let takesOnlyValues = false;
  const { text, box } = numberedText();
  const label = h("label", { for: text.id });
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const list = h("ul", "files");
  const hint = h("span", "muted", "Manifests, Helm values, or a tar or zip of a folder or chart");
  const choose = button("Choose files", () => picker.click());
  const foot = h("div", "toolbar", choose, hint, picker);
  const element = h("div", "card editor", label, box, list, foot);

  /** @param {Upload} upload */
  function row(upload) {
    const { name, size } = upload.file;
    const part = h(
      "select",
      { "aria-label": `Send ${name} as` },
      new Option("Manifests", "manifests"),
      new Option("Helm values", "values"),
    );
    part.value = upload.part;
    part.addEventListener("change", () => Object.assign(upload, { part: part.value }));
    const remove = button("Remove", () => {
      setUploads(uploads.filter((other) => other !== upload));
      choose.focus();
    });
    remove.ariaLabel = `Remove ${name}`;
    const kilobytes = h("span", "muted", `${Math.ceil(size / 1000)} kB`);
    return h("li", "", h("code", "", name), kilobytes, part, remove);
  }

  /** @param {Upload[]} chosen */
  function setUploads(chosen) {
    uploads = chosen;
    fill(list, uploads.map(row));
    element.dispatchEvent(new Event("input", { bubbles: true }));
  }

  /** @param {File[]} files @param {string} [folder] The name of one that is among them. */
  function add(files, folder) {
    const loose = files.find(({ name }) => NEEDS_FOLDER.test(name))?.name;
    const refusal =
      (folder && `The folder ${folder} cannot be sent as it is. Drop a tar or zip of it.`) ||
      (loose && `A ${loose} needs its folder. Drop a tar or zip of that.`);
    fill(errors, [refusal && errorNotice(refusal)]);
    if (refusal) return;
    const kept = uploads.filter(({ file }) => !files.some(({ name }) => name === file.name));
    /** @type {Upload[]} */
    const added = files.map((file) => ({
      file,
      part: takesOnlyValues || VALUES.test(file.name) ? "values" : "manifests",
    }));
    setUploads([...kept, ...added]);
  }

  picker.addEventListener("change", () => {
    add([...(picker.files ?? [])]);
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
    const entries = [...dropped.items].map((item) => item.webkitGetAsEntry());
    add([...dropped.files], entries.find((entry) => entry?.isDirectory)?.name);
  });

  return {
    element,
    isEmpty: () => !text.value.trim() && !uploads.length,

    /** @param {boolean} hasSource Beside a source, only values can be sent. */
    setMode(hasSource) {
      takesOnlyValues = hasSource;
      label.textContent = hasSource ? "Helm values, if any" : "Manifests";
      hint.hidden = hasSource;
    },

    async body() {
      const body = new FormData();
      for (const { file, part } of uploads) body.append(part, await read(file));
      const pasted = new File([text.value], "pasted.yaml");
      if (text.value.trim()) body.append(takesOnlyValues ? "values" : "manifests", pasted);
      return body;
    },
  };
}
