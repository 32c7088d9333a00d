// Shows users' values exactly, and downloads what is too large to show.

import { messageOf } from "./api.js";
import { h } from "./dom.js";
import { shortDigest, size } from "./format.js";
import { exactText, indented } from "./json.js";
import { read } from "./read.js";
import { toast } from "./toast.js";
import { button, preformatted } from "./widgets.js";

export const SHOWN_CHARACTERS = 20_000;
const SHOWN_BLOBS = 20;
const BLOB_HANDLE = /"blob":"(sha256:[0-9a-f]{64})","size":(\d+)/g;
/** How long the browser gets to begin saving a download. */
const SAVING_MS = 60_000;

/**
 * @param {Blob} bytes
 * @param {string} name
 */
export function saveAs(bytes, name) {
  // As any other type, a browser could show it as a page of the console's origin.
  const url = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), SAVING_MS);
}

/**
 * A link would not carry the token.
 * @param {string} name
 * @param {string[]} path
 * @param {Query} [query]
 */
export async function download(name, path, query) {
  try {
    toast(`Downloading ${name}…`);
    saveAs((await read.bytes(path, query)).body, name);
  } catch (error) {
    toast(`${name} was not downloaded. ${messageOf(error)}`, true);
  }
}

/** @param {string} digest */
export function downloadBlob(digest) {
  return download(shortDigest(digest).replace(":", "-"), ["blobs", digest]);
}

/** @param {string} json */
function blobsIn(json) {
  const sizes = new Map([...json.matchAll(BLOB_HANDLE)].map(([, digest, bytes]) => [digest, Number(bytes)]));
  return [...sizes].slice(0, SHOWN_BLOBS).map(([digest, bytes]) => {
    const name = `blob ${shortDigest(digest)}`;
    return h(
      "p.row",
      h("span.soft", `${name}, ${size(bytes)}`),
      button("Download", () => downloadBlob(digest), { about: name }),
    );
  });
}

/**
 * One of users' values in an answer. Null is shown only if `showsNull`.
 * @template {object} T
 * @param {string} title
 * @param {T} holder
 * @param {keyof T & string} field
 * @returns {View}
 */
export function valueView(title, holder, field, showsNull = false) {
  const json = exactText(holder, field);
  if (json === undefined || (json === "null" && !showsNull)) return undefined;
  const text = indented(json, SHOWN_CHARACTERS);
  const saveAll = () => saveAs(new Blob([json]), `${field}.json`);
  return h(
    ".value",
    h("p.caption", title),
    preformatted(text.slice(0, SHOWN_CHARACTERS)),
    text.length > SHOWN_CHARACTERS &&
      h("p.row", h("span.soft", "This is only its beginning."), button("Download all of it", saveAll)),
    blobsIn(json.slice(0, SHOWN_CHARACTERS)),
  );
}

/**
 * @param {string} title
 * @param {string | null | undefined} text
 */
export function textView(title, text) {
  return text && h(".value", h("p.caption", title), preformatted(text));
}
