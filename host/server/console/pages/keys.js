// The keys that steps read and write.

import { unlessMissing } from "../lib/api.js";
import { confirmAction, confirmDelete } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { size } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { cursorOf, filterBar, pager } from "../lib/paging.js";
import { read } from "../lib/read.js";
import { address } from "../lib/route.js";
import { session } from "../lib/session.js";
import { SHOWN_CHARACTERS, saveAs } from "../lib/values.js";
import { button, empty, heading, link, list, preformatted, row } from "../lib/widgets.js";

/** @typedef {{ bytes: Blob, tag: string, text: string | undefined }} Value `text` is there unless the bytes are not UTF-8. */

/**
 * @param {string} key
 * @param {string | null} plugin
 * @returns {Promise<Value>}
 */
async function readValue(key, plugin) {
  const { body, headers } = await read.bytes(["keys", key], { plugin });
  const buffer = await body.arrayBuffer();
  const value = { bytes: body, tag: headers.get("etag") ?? "" };
  try {
    return { ...value, text: new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(buffer) };
  } catch {
    return { ...value, text: undefined };
  }
}

/** @param {string | null} plugin */
function confirmCreating(plugin) {
  const form = new Form();
  confirmAction({
    title: plugin ? `New key of ${plugin}` : "New key",
    verb: "Save",
    body: () => [form.line("key", "Key", { required: true }), form.text("value", "Value")],
    async prepare() {
      if (await unlessMissing(readValue(form.get("key"), plugin)))
        throw new Error("This key exists already. Open it to change it.");
      return { method: "PUT", path: ["keys", form.get("key")], query: { plugin }, body: form.get("value") };
    },
    finish: () => ({ message: `Saved key ${form.get("key")}.`, next: address(["keys", form.get("key")], { plugin }) }),
  });
}

/** @type {Page} */
export function keysPage(route) {
  const prefix = route.query.get("prefix");
  const plugin = route.query.get("plugin");
  const form = new Form({ prefix: prefix ?? "", plugin: plugin ?? "" });
  const resource = new Resource(() => read.keys({ prefix, plugin, cursor: cursorOf(route) }));
  /** @param {Api["KeyPage"]} page */
  const draw = ({ keys, cursor }) => [
    list(
      keys.map((key) => row(key, link(h("code", key), ["keys", key], { plugin }))),
      empty("No key here"),
    ),
    pager(route, cursor),
  ];
  return () => [
    heading("Keys", undefined, session.isAdmin && button("New key", () => confirmCreating(plugin))),
    filterBar(
      route,
      [form.line("prefix", "Prefix"), form.line("plugin", "Plug-in", { hint: "name/owner" })],
      () => form.values,
    ),
    resource.view(draw),
  ];
}

/** @type {Page} */
export function keyPage({ path: [, key], query }) {
  const plugin = query.get("plugin");
  const resource = new Resource(() => readValue(key, plugin));
  /** It gets 412 unless the key still has the value that was seen. @param {Value} seen */
  const requestOn = (seen) => ({ path: ["keys", key], query: { plugin }, headers: { "if-match": seen.tag } });

  /** @param {Value} seen */
  const edit = (seen) => {
    const form = new Form({ value: seen.text ?? "" });
    confirmAction({
      title: `Change key ${key}`,
      verb: "Save",
      body: () => [
        form.text("value", "Value"),
        h("p.soft", "Nothing is saved if a run or a person has changed it meanwhile."),
      ],
      prepare: () => ({ method: "PUT", ...requestOn(seen), body: form.get("value") }),
      finish: () => ({ message: `Saved key ${key}.` }),
    });
  };

  /** @param {Value} seen */
  const remove = (seen) =>
    confirmDelete(`key ${key}`, "Its value is gone for good.", requestOn(seen), address(["keys"], { plugin }));

  /** @param {Value} value */
  const draw = ({ bytes, text }) => [
    h(
      "p.soft.total",
      size(bytes.size),
      text === undefined && ", which are not text",
      (text?.length ?? 0) > SHOWN_CHARACTERS && ", of which this is the beginning",
    ),
    text && h(".card.pad", preformatted(text.slice(0, SHOWN_CHARACTERS))),
  ];
  return () => {
    const value = resource.data;
    // A text area would turn each carriage return into a line feed.
    const isEditable = value?.text !== undefined && !value.text.includes("\r");
    const buttons = value && [
      button("Download", () => saveAs(value.bytes, key)),
      session.isAdmin && [isEditable && button("Change", () => edit(value)), button("Delete", () => remove(value))],
    ];
    return [heading(key, plugin && h("span.soft", `of plug-in ${plugin}`), buttons), resource.view(draw)];
  };
}
