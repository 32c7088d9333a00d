// The fields of a form for a value of a WIT type, however it nests. They are read straight into JSON text.
//
// Each part's state is in the form under its path, such as `value/items/2/sku`.

import { messageOf, UPLOAD_SECONDS } from "./api.js";
import { Change } from "./change.js";
import { h, redraw } from "./dom.js";
import { group, plainChoices } from "./form.js";
import { size } from "./format.js";
import { checkedJson, indented, objectText } from "./json.js";
import { button } from "./widgets.js";

/** @import { Form } from "./form.js" */
/** @typedef {Api["FormPart"]} Part */

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
/** The kinds that have one control. Where they are optional, leaving it empty is enough to leave them out. */
const SIMPLE_KINDS = ["text", "number", "bool", "json", "blob", "variant"];

/** Any JSON. @type {Part} */
export const ANY_JSON = { name: "", kind: "json", type: "json", parts: [] };

/** One part of the value. */
class Field {
  /**
   * @param {Form} form
   * @param {string} path
   * @param {string} label
   * @param {Part} declared
   */
  constructor(form, path, label, declared) {
    this.form = form;
    this.path = path;
    this.label = label;
    this.default = declared.default ?? undefined;
    this.isOptional = declared.kind === "option" || declared.kind === "json" || this.default !== undefined;
    this.part = declared.kind === "option" ? declared.parts[0] : declared;
  }

  get #text() {
    return this.form.get(this.path);
  }

  /**
   * @param {string} name
   * @param {string} label
   * @param {Part} part
   */
  #child(name, label, part) {
    return new Field(this.form, `${this.path}/${name}`, label, part);
  }

  /** The fields of a record, or the elements of a tuple. */
  get members() {
    return this.part.parts.map((part, index) =>
      this.#child(part.name || String(index), part.name || `${this.label} ${index + 1}`, part),
    );
  }

  /** A list's own state is the ids of its items, so that removing one leaves the others' paths as they are. */
  get #itemIds() {
    return this.#text.split(",").filter(Boolean);
  }

  get #items() {
    return this.#itemIds.map((id, index) => this.#child(id, `${this.label} ${index + 1}`, this.part.parts[0]));
  }

  /**
   * That of the chosen case, if it has one.
   * @returns {Field | undefined}
   */
  get #payload() {
    const chosen = this.part.parts.find(({ name }) => name === this.#text);
    return chosen && chosen.kind !== "unit" ? this.#child(chosen.name, chosen.name, chosen) : undefined;
  }

  get #isLeftOut() {
    if (!this.isOptional) return false;
    return SIMPLE_KINDS.includes(this.part.kind) ? this.#text === "" : !this.form.isChecked(`${this.path}?`);
  }

  /** @returns {View} */
  view() {
    const fallback = this.default ?? (this.part.kind === "json" ? "null" : undefined);
    const absence = fallback === undefined ? "optional" : `${fallback} if left out`;
    if (!this.isOptional || SIMPLE_KINDS.includes(this.part.kind)) {
      return this.#controls(
        [this.part.type, this.part.type === "list<u8>" && "as base64", this.isOptional && absence]
          .filter(Boolean)
          .join(", "),
      );
    }
    return [
      this.form.checkbox(`${this.path}?`, `Give ${this.label} (${absence})`),
      !this.#isLeftOut && this.#controls(""),
    ];
  }

  /**
   * @param {string} hint
   * @returns {View}
   */
  #controls(hint) {
    const { form, path, label, part } = this;
    const options = { hint, required: !this.isOptional };
    switch (part.kind) {
      case "text":
      case "json":
        return form.text(path, label, options);
      case "number":
        return form.line(path, label, options);
      case "bool":
        return form.select(path, label, plainChoices(["", "true", "false"]), options);
      case "variant":
        return [
          form.select(path, label, plainChoices(["", ...part.parts.map(({ name }) => name)]), options),
          this.#payload?.view(),
        ];
      case "flags":
        return group(
          label,
          part.parts.map(({ name }) => form.checkbox(`${path}/${name}`, name)),
        );
      case "record":
      case "tuple":
        return group(
          label,
          this.members.map((member) => member.view()),
        );
      case "list":
        return this.#listControls();
      case "blob":
        return [
          form.file(path, label, { hint, onChange: () => this.#upload() }),
          h("p.soft", { role: "status" }, form.get(`${path}!`)),
        ];
      default:
        return undefined;
    }
  }

  #listControls() {
    const { form, path, label } = this;
    const ids = this.#itemIds;
    const rows = this.#items.map((item, index) => {
      const remove = () => form.set(path, ids.toSpliced(index, 1).join());
      return h(
        ".row.item",
        { key: ids[index] },
        h(".grow", item.view()),
        button("Remove", remove, { about: item.label }),
      );
    });
    const add = () => {
      const id = String(Number(form.get(`${path}#`)) + 1);
      form.set(`${path}#`, id);
      form.set(path, [...ids, id].join());
    };
    return group(label, rows, button(`Add to ${label}`, add));
  }

  /** A blob is named by its content, so storing one twice, or for nothing, does no harm. */
  async #upload() {
    const { form, path } = this;
    const file = form.chosenFile(path);
    form.set(path, file ? "uploading" : "");
    form.set(`${path}!`, file ? `Uploading ${file.name}…` : "");
    if (!file) return;
    const [outcome] = await Promise.allSettled([new Change(blobUpload(file)).send()]);
    if (form.chosenFile(path) !== file) return;
    if (outcome.status === "fulfilled") {
      form.set(path, JSON.stringify(outcome.value));
      form.set(`${path}!`, `Uploaded ${file.name}, ${size(file.size)}.`);
    } else {
      form.set(`${path}!`, `${messageOf(outcome.reason)} Choose the file again.`);
    }
    redraw();
  }

  /**
   * Undefined for a field that is to get its default.
   * @returns {string | undefined}
   */
  json() {
    const { form, path, label, part } = this;
    if (this.#isLeftOut) return this.default === undefined ? "null" : undefined;
    switch (part.kind) {
      case "text":
        return JSON.stringify(this.#text);
      case "number":
        if (!NUMBER.test(this.#text.trim())) throw new Error(`${label} must be a number, such as 12 or 1.5.`);
        return this.#text.trim();
      case "bool":
      case "json":
        return checkedJson(this.#text, label);
      case "blob":
        if (!this.#text.startsWith("{")) throw new Error(`${label} needs a file that has been uploaded.`);
        return this.#text;
      case "variant":
        return this.#payload ? objectText([[this.#text, this.#payload.json()]]) : JSON.stringify(this.#text);
      case "flags":
        return JSON.stringify(part.parts.map(({ name }) => name).filter((name) => form.isChecked(`${path}/${name}`)));
      case "record":
        return objectText(this.members.map((member) => [member.label, member.json()]));
      case "tuple":
        return `[${this.members.map((member) => member.json()).join(",")}]`;
      case "list":
        return `[${this.#items.map((item) => item.json()).join(",")}]`;
      default:
        return "null";
    }
  }
}

/**
 * @param {File} file
 * @returns {ApiRequest}
 */
export function blobUpload(file) {
  return { method: "POST", path: ["blobs"], body: file, seconds: UPLOAD_SECONDS };
}

/** A whole value. It can also be typed or pasted as JSON. */
export class TypedValue {
  #form;
  #root;

  /**
   * @param {Form} form
   * @param {string} label
   * @param {Part} type
   */
  constructor(form, label, type) {
    this.#form = form;
    this.#root = new Field(form, "value", label, type);
  }

  get #isJson() {
    return this.#form.isChecked("is-json");
  }

  /** Throws if a field does not fit. */
  json() {
    return this.#isJson ? checkedJson(this.#form.get("json"), this.#root.label) : (this.#root.json() ?? "null");
  }

  #editAsJson() {
    try {
      this.#form.set("json", indented(this.json()));
    } catch {
      // The fields are not complete, so the text stays as it was.
    }
    this.#form.set("is-json", "on");
  }

  /** @returns {View} */
  view() {
    const root = this.#root;
    if (this.#isJson) {
      const leave = () => this.#form.set("is-json", "");
      return [
        this.#form.text("json", root.label, { hint: "as JSON", required: true }),
        button("Use the fields", leave),
      ];
    }
    const isRecord = root.part.kind === "record" && !root.isOptional;
    // An empty text can be given only in JSON, so that a field which was forgotten is noticed.
    const hasJsonForm = root.part.parts.length > 0 || root.part.kind === "text";
    const fields = isRecord ? root.members.map((member) => member.view()) : root.view();
    return [fields, hasJsonForm && button("Edit as JSON", () => this.#editAsJson())];
  }
}
