// The one dialog. It belongs to its page, and closes with it.

import { Action } from "./action.js";
import { h, redraw, render } from "./dom.js";
import { pageSignal } from "./route.js";
import { button } from "./widgets.js";

/** @import { ActionOptions } from "./action.js" */

/** @typedef {{ element: HTMLDialogElement, title: string, draw: () => View, closing: AbortController }} Dialog */

/** @type {Dialog | undefined} */
let current;

/**
 * @param {string} title
 * @param {(closed: AbortSignal) => () => View} create Sets up its state, and returns what draws it.
 */
export function openDialog(title, create) {
  closeDialog();
  const closing = new AbortController();
  const element = document.createElement("dialog");
  element.setAttribute("aria-labelledby", "dialog-title");
  element.addEventListener("close", closeDialog, { signal: closing.signal });
  pageSignal().addEventListener("abort", closeDialog, { signal: closing.signal });
  current = { element, title, draw: create(closing.signal), closing };
  document.body.append(element);
  drawDialog();
  element.showModal();
}

export function closeDialog() {
  if (!current) return;
  const { element, closing } = current;
  current = undefined;
  closing.abort();
  element.close();
  element.remove();
  redraw();
}

export function drawDialog() {
  if (!current) return;
  // With the focus on the title, a key that is still held down confirms nothing.
  const title = h("h2", { id: "dialog-title", tabindex: -1, autofocus: true }, current.title);
  render(current.element, [title, current.draw()]);
}

export function closeButton(label = "Close") {
  return button(label, closeDialog);
}

/**
 * Asks before it acts, and closes once that has succeeded.
 * @template T
 * @param {ActionOptions<T> & { title: string, body: () => View }} options
 */
export function confirmAction(options) {
  openDialog(options.title, (closed) => {
    const action = new Action(options, closed, closeDialog);
    return () => action.view(options.body(), closeButton());
  });
}

/**
 * @param {string} what Such as `flow checkout`.
 * @param {string} consequence
 * @param {Omit<ApiRequest, "method">} request
 * @param {string} [next]
 */
export function confirmDelete(what, consequence, request, next) {
  confirmAction({
    title: `Delete ${what}`,
    body: () => h("p", consequence),
    verb: "Delete it",
    isDangerous: true,
    prepare: () => ({ method: "DELETE", ...request }),
    finish: () => ({ message: `Deleted ${what}.`, next }),
  });
}
