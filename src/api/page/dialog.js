// Modal dialogs. The browser keeps the focus inside them, and closes them on Escape.

import { h } from "./dom.js";

/**
 * @param {string} title @param {Child[]} content @param {HTMLButtonElement[]} buttons
 * @returns {Promise<string>} The value of the button that closed it.
 */
export function showDialog(title, content, buttons) {
  const dialog = h(
    "dialog",
    { "aria-labelledby": "dialog-title" },
    h("h2", { id: "dialog-title" }, title),
    ...content,
    h("form", { method: "dialog", class: "actions" }, ...buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue);
    });
  });
}

/** @param {string} question @param {string} consequence @param {string} verb */
export async function confirmed(question, consequence, verb) {
  const buttons = [
    h("button", { autofocus: true }, "Go back"),
    h("button", { class: "danger", value: "yes" }, verb),
  ];
  return (await showDialog(question, [h("p", "", consequence)], buttons)) === "yes";
}
