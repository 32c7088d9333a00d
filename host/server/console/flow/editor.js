// A form for code that is checked before anything is stored. What the checker finds is shown at its lines.

import { ApiError, messageOf } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { pageSignal } from "../lib/route.js";
import { diagnosticsView } from "./changes.js";

/** @import { Form } from "../lib/form.js" */

/**
 * A diagnostic's own line is always one of a flow. That of a script is in its message, as `prices.ts:2:14:`.
 * @param {Api["Diagnostic"]} diagnostic
 */
function withPlaceInScript(diagnostic) {
  const place = diagnostic.message.match(/\.(?:ts|js|py):(\d+)(?::(\d+))?: /);
  if (diagnostic.line || !place) return diagnostic;
  return { ...diagnostic, line: Number(place[1]), column: Number(place[2] ?? 1) };
}

export class Editor {
  #isChecking = false;
  #problem = "";
  /** @type {Api["Diagnostic"][]} */
  #diagnostics = [];
  /** The text that those are about. */
  #checkedText = "";
  #form;
  #check;
  #left = pageSignal();

  /**
   * @param {Form} form Its field `text` has the code.
   * @param {() => Promise<() => void>} check It changes nothing, and returns what opens the review.
   */
  constructor(form, check) {
    this.#form = form;
    this.#check = check;
  }

  async #submit() {
    if (this.#isChecking) return;
    this.#isChecking = true;
    this.#problem = "";
    this.#diagnostics = [];
    this.#checkedText = this.#form.get("text");
    try {
      const review = await this.#check();
      if (!this.#left.aborted) review();
    } catch (error) {
      this.#diagnostics = error instanceof ApiError ? error.diagnostics.map(withPlaceInScript) : [];
      this.#problem =
        this.#diagnostics.length > 0 ? "The checker has refused it. Nothing was stored." : messageOf(error);
    }
    this.#isChecking = false;
    redraw();
  }

  /**
   * @param {number} line
   * @param {number} column
   */
  #goTo(line, column) {
    const area = /** @type {HTMLTextAreaElement} */ (document.getElementById(this.#form.idOf("text")));
    const linesBefore = area.value.split("\n").slice(0, line - 1);
    const offset = linesBefore.reduce((sum, text) => sum + text.length + 1, column - 1);
    area.setSelectionRange(offset, offset);
    area.focus();
  }

  /** @param {string} label */
  codeField(label) {
    const isAsChecked = this.#form.get("text") === this.#checkedText;
    const marked = new Set(isAsChecked ? this.#diagnostics.map(({ line }) => line ?? 0) : []);
    return this.#form.code("text", label, marked, { required: true });
  }

  /**
   * @param {View} fields
   * @param {boolean} hasCodeField
   */
  view(fields, hasCodeField = true) {
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.#submit();
    };
    const source = hasCodeField ? { text: this.#checkedText, goTo: this.#goTo.bind(this) } : undefined;
    return h(
      "form.card.pad",
      { onsubmit },
      h("fieldset.bare", { disabled: this.#isChecking }, fields),
      h(
        ".row.below",
        h("button.primary", { "aria-disabled": this.#isChecking && "true" }, "Check"),
        h(
          "span.soft",
          { role: "status" },
          this.#isChecking ? "Checking…" : "Nothing is stored until you have seen what changes, and confirmed it.",
        ),
      ),
      this.#problem && h("p.problem.failed.below", { role: "alert" }, this.#problem),
      diagnosticsView(this.#diagnostics, source),
    );
  }
}
