// The small parts that pages are made of.

import { h } from "./dom.js";
import { address } from "./route.js";

/**
 * @param {string} tone A status or a class, which gives its colour.
 */
export function badge(tone, text = tone.replace("-", " ")) {
  return h(`span.badge.${tone}`, text);
}

/** @param {Api["Failure"]} failure */
export function failureBadge(failure) {
  return badge(failure.class, `${failure.class} · ${failure.code}`);
}

/**
 * @param {View} text
 * @param {string[]} path
 * @param {Query} [query]
 */
export function link(text, path, query) {
  return h("a", { href: address(path, query) }, text);
}

/**
 * A link that looks like a button.
 * @param {string} text
 * @param {string[]} path
 * @param {Query} [query]
 */
export function linkButton(text, path, query) {
  return h("a.button", { href: address(path, query) }, text);
}

/** @type {EventTarget | null} */
let lastClicked = null;

/**
 * The second half of a double click is dropped if it lands on another button, which has appeared under the pointer.
 * @param {() => unknown} onclick
 */
function ignoringSecondClick(onclick) {
  return (/** @type {MouseEvent} */ event) => {
    if (event.detail > 1 && event.currentTarget !== lastClicked) return;
    lastClicked = event.currentTarget;
    onclick();
  };
}

/**
 * Its key keeps a redraw from turning the button that has the focus into another.
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {{ style?: "primary" | "danger", about?: string }} [options] `about` tells it from others of its label, for screen readers.
 */
export function button(label, onclick, { style, about } = {}) {
  const attributes = {
    key: label,
    type: "button",
    onclick: ignoringSecondClick(onclick),
    "aria-label": about && `${label} ${about}`,
  };
  return h(style ? `button.${style}` : "button", attributes, label);
}

/**
 * @param {string} title
 * @param {View} [beside]
 * @param {View} [buttons]
 */
export function heading(title, beside, buttons) {
  return h(".row.heading", h(".row.grow", h("h1", title), beside), h(".row", buttons));
}

/**
 * @param {string} title
 * @param {View[]} content
 */
export function section(title, ...content) {
  return h("section", h("h2", title), content);
}

/**
 * @param {string} tone
 * @param {View} title
 * @param {View[]} content
 */
export function notice(tone, title, ...content) {
  return h(`.notice.${tone}`, h("strong", title), content);
}

/**
 * @param {string} title
 * @param {View[]} help
 */
export function empty(title, ...help) {
  return h(".card.empty", h("strong", title), help);
}

/**
 * @param {View[]} rows
 * @param {View} [ifNone]
 */
export function list(rows, ifNone) {
  return rows.length > 0 ? h(".card.list", rows) : ifNone;
}

/**
 * One row of a list.
 * @param {string | number} key
 * @param {View} main
 * @param {View[]} aside
 */
export function row(key, main, ...aside) {
  return h(".pad.row", { key }, h(".grow", main), aside);
}

/**
 * @param {string} label
 * @param {string[]} columns
 * @param {View[][]} rows
 */
export function table(label, columns, rows) {
  const head = h(
    "tr",
    columns.map((column) => h("th", { scope: "col" }, column)),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell) => h("td", cell)),
    ),
  );
  return h(
    ".card.scrolls",
    { tabindex: 0, role: "group", "aria-label": label },
    h("table", h("thead", head), h("tbody", body)),
  );
}

/**
 * Names and values. One without a value is left out.
 * @param {[string, View][]} pairs
 */
export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.map(([name, value]) => value && h("div", h("dt", name), h("dd", value))),
  );
}

/**
 * @param {View[]} parts
 * @returns {View}
 */
export function joined(parts, separator = ", ") {
  return parts.filter(Boolean).map((part, index) => [index > 0 && separator, part]);
}

/** @param {string} text */
export function preformatted(text) {
  return h("pre", { tabindex: 0 }, text);
}

/**
 * A bar that is filled from the share `from` on, for the share `width`.
 * @param {number} width
 */
export function gauge(width, from = 0) {
  const style = { width: `${Math.min(width, 1 - from) * 100}%`, marginLeft: `min(${from * 100}%, 100% - 3px)` };
  return h(".gauge", { "aria-hidden": "true" }, h("div", { style }));
}
