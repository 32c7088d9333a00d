// Numbers, times and names, as people read them.

import { h } from "./dom.js";

const TIME_UNITS = /** @type {const} */ ([
  [86_400_000, "d"],
  [3_600_000, "h"],
  [60_000, "min"],
  [1000, "s"],
  [1, "ms"],
]);
const dateAndTime = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "long" });
const compactNumber = new Intl.NumberFormat("en", { notation: "compact" });

/** @param {number} number */
export function count(number) {
  return number.toLocaleString("en");
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function plural(number, noun, nouns = `${noun}s`) {
  return `${count(number)} ${number === 1 ? noun : nouns}`;
}

/** @param {number} number */
export function compact(number) {
  return compactNumber.format(number);
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return plural(bytes, "byte");
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** @param {number} ms */
export function duration(ms) {
  const [length, unit] = TIME_UNITS.find(([length]) => ms >= length) ?? [0.001, "µs"];
  return `${Number((ms / length).toPrecision(3))} ${unit}`;
}

/** In the browser's time zone. @param {string | Date} moment */
export function timeText(moment) {
  return dateAndTime.format(new Date(moment));
}

/** @param {string | Date} moment */
export function time(moment) {
  const exact = new Date(moment).toISOString();
  return h("time", { datetime: exact, title: exact }, timeText(moment));
}

/** @param {string} digest */
export function shortDigest(digest) {
  return digest.slice(0, "sha256:".length + 12);
}

/**
 * @param {string} text
 * @param {number} length
 */
export function shortened(text, length) {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}
