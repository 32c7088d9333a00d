// The one way to build a form. What is typed is kept here, and not in the document, so no redraw can lose it.

import { h } from "./dom.js";
import { readDraft, saveDraft } from "./drafts.js";

/**
 * @typedef {object} FieldOptions
 * @property {string} [hint]
 * @property {boolean} [required]
 * @property {() => void} [onChange]
 */

/** @typedef {Event & { target: HTMLInputElement }} FieldEvent */

/** The rule of the names of components, flows and schedules. */
export const NAME = { pattern: "[A-Za-z0-9_\\-]{1,64}", hint: "letters, digits, - and _", required: true };

let formCount = 0;

export class Form {
  /** @type {Map<string, string>} */
  #values;
  /** @type {Map<string, File>} */
  #files = new Map();
  #draft;
  #initial;
  #id = ++formCount;

  /**
   * @param {Record<string, string>} initial
   * @param {string} [draft] Under this name its values outlast the page.
   */
  constructor(initial = {}, draft = undefined) {
    this.#draft = draft;
    this.#initial = Object.entries(initial);
    const restored = draft && readDraft(draft);
    this.isRestored = Boolean(restored);
    this.#values = new Map(restored || this.#initial);
  }

  get values() {
    return Object.fromEntries(this.#values);
  }

  /** @param {string} name */
  get(name) {
    return this.#values.get(name) ?? "";
  }

  /**
   * @param {string} name
   * @param {string} value
   */
  set(name, value) {
    this.#values.set(name, value);
    if (this.#draft) saveDraft(this.#draft, [...this.#values]);
  }

  /** @param {string} name */
  isChecked(name) {
    return this.get(name) === "on";
  }

  /** @param {string} name */
  chosenFile(name) {
    return this.#files.get(name);
  }

  reset() {
    this.discardDraft();
    this.isRestored = false;
    this.#values = new Map(this.#initial);
  }

  discardDraft() {
    if (this.#draft) saveDraft(this.#draft, undefined);
  }

  /**
   * @param {string} name
   * @param {FieldOptions} options
   */
  #bound(name, { required, onChange }) {
    const oninput = (/** @type {FieldEvent} */ event) => {
      this.set(name, event.target.value);
      onChange?.();
    };
    return {
      value: this.get(name),
      oninput,
      required,
      autocomplete: "off",
      spellcheck: "false",
      autocapitalize: "off",
    };
  }

  /**
   * One line.
   * @param {string} name
   * @param {string} label
   * @param {FieldOptions & { pattern?: string, isSecret?: boolean }} [options]
   */
  line(name, label, options = {}) {
    const type = options.isSecret ? "password" : "text";
    return labelled(label, options.hint, h("input", { type, pattern: options.pattern, ...this.#bound(name, options) }));
  }

  /**
   * Text that may have line breaks. It grows with them.
   * @param {string} name
   * @param {string} label
   * @param {FieldOptions} [options]
   */
  text(name, label, options = {}) {
    return labelled(label, options.hint, h("textarea", { rows: 1, ...this.#bound(name, options) }));
  }

  /**
   * Code, with the numbers of its lines.
   * @param {string} name
   * @param {string} label
   * @param {Set<number>} markedLines
   * @param {FieldOptions} [options]
   */
  code(name, label, markedLines, options = {}) {
    const lines = this.get(name).split("\n");
    const id = this.idOf(name);
    const numbers = lines.map((_, index) => h(markedLines.has(index + 1) ? "div.marked" : "div", String(index + 1)));
    const area = h("textarea", {
      id,
      rows: Math.max(lines.length + 1, 14),
      wrap: "off",
      ...this.#bound(name, options),
    });
    return h(
      ".field",
      h("label", { for: id }, label),
      h(".editor", h(".line-numbers", { "aria-hidden": "true" }, numbers), area),
    );
  }

  /** @param {string} name */
  idOf(name) {
    return `form-${this.#id}-${name}`;
  }

  /**
   * @param {string} name
   * @param {string} label
   * @param {[value: string, text: string][]} choices
   * @param {FieldOptions} [options]
   */
  select(name, label, choices, options = {}) {
    const items = choices.map(([value, text]) => h("option", { value }, text));
    return labelled(label, options.hint, h("select", this.#bound(name, options), items));
  }

  /**
   * One of a few, of which none is chosen at first.
   * @param {string} name
   * @param {string} question
   * @param {[value: string, text: string][]} choices
   */
  radios(name, question, choices) {
    const radios = choices.map(([value, text]) => {
      const onchange = () => this.set(name, value);
      const attributes = {
        type: "radio",
        name: this.idOf(name),
        required: true,
        checked: this.get(name) === value,
        onchange,
      };
      return h("label.choice", h("input", attributes), text);
    });
    return group(question, radios);
  }

  /**
   * @param {string} name
   * @param {string} label
   * @param {FieldOptions} [options]
   */
  checkbox(name, label, { required } = {}) {
    const onchange = (/** @type {FieldEvent} */ event) => this.set(name, event.target.checked ? "on" : "");
    return h(
      "label.choice",
      h("input", { type: "checkbox", required, checked: this.isChecked(name), onchange }),
      label,
    );
  }

  /**
   * @param {string} name
   * @param {string} label
   * @param {FieldOptions & { accept?: string }} [options]
   */
  file(name, label, { hint, required, accept, onChange } = {}) {
    const onchange = (/** @type {FieldEvent} */ event) => {
      const file = event.target.files?.[0];
      if (file) this.#files.set(name, file);
      else this.#files.delete(name);
      onChange?.();
    };
    return labelled(label, hint, h("input", { type: "file", required, accept, onchange }));
  }
}

/**
 * @param {string} label
 * @param {string | undefined} hint
 * @param {View} control
 */
function labelled(label, hint, control) {
  return h("label.field", h("span", label, hint && h("span.soft", ` ${hint}`)), control);
}

/**
 * @param {string} legend
 * @param {View[]} fields
 */
export function group(legend, ...fields) {
  return h("fieldset", h("legend", legend), fields);
}

/**
 * Choices that are shown as they are.
 * @param {string[]} values
 * @returns {[string, string][]}
 */
export function plainChoices(values) {
  return values.map((value) => [value, value]);
}
