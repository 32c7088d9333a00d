// Builds elements. Children become text nodes, so nothing that a guest or a user wrote is ever read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

/** `h("p.soft", { id: "x" }, ...children)`. An attribute that is a function listens for that event. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(document.createElement(tag || "div"), { class: classes.join(" ") || null, ...attributes }, children);
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const badge = (word, text = word) => h(`span.badge.${word}`, text);
export const json = (value) => h("pre", { tabindex: 0 }, JSON.stringify(value, null, 2));
export const empty = (title, ...help) => h(".card.empty", h("strong", title), help);
export const list = (rows) => h(".card.list", rows);
export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** The address of a page, with those of `query` that have a value. */
export function to(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return `#/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export const link = (path, text, query) => h("a", { href: to(path, query) }, text);

export function time(text) {
  const shown = new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  return h("time", { datetime: text, title: text }, shown);
}

export function duration(ms) {
  const units = [[86400e3, "d"], [3600e3, "h"], [60e3, "min"], [1e3, "s"], [1, "ms"]];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1e-3, "µs"];
  return `${Number((ms / size).toPrecision(3))} ${unit}`;
}

/** Also takes a number that is too large for JavaScript, and was kept as its digits. */
export const compact = (number) => Number(number.rawJSON ?? number).toLocaleString("en", { notation: "compact" });

/** A bar that is filled from the share `from` on, for the share `width`. */
export function gauge(width, from = 0) {
  const bar = h("div");
  bar.style.width = `${Math.min(width, 1 - from) * 100}%`;
  bar.style.marginLeft = `min(${from * 100}%, 100% - 3px)`;
  return h(".gauge", { "aria-hidden": "true" }, bar);
}

let fading;

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => element.replaceChildren(), 6000);
}
