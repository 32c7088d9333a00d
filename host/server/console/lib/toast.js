// Says what has come of an action.

import { h, redraw } from "./dom.js";
import { button } from "./widgets.js";

const SHOWN_MS = 8000;

/** @type {Set<{ id: number, text: string, isTrouble: boolean }>} */
const shown = new Set();
let count = 0;

/**
 * Trouble stays until it is closed.
 * @param {string} text
 */
export function toast(text, isTrouble = false) {
  const message = { id: ++count, text, isTrouble };
  for (const earlier of shown) {
    if (!earlier.isTrouble) shown.delete(earlier);
  }
  shown.add(message);
  if (!isTrouble) {
    setTimeout(() => {
      shown.delete(message);
      redraw();
    }, SHOWN_MS);
  }
  redraw();
}

export function clearToasts() {
  shown.clear();
}

export function toasts() {
  const messages = [...shown].map((message) =>
    h(
      `.notice.row.${message.isTrouble ? "parked" : "plain"}`,
      { key: message.id },
      h("p.grow", message.text),
      button("OK", () => shown.delete(message)),
    ),
  );
  return h(".toasts", { role: "status" }, messages);
}
