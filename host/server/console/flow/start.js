// The form that starts a run of the version that is on the screen, and of no other.

import { Action } from "../lib/action.js";
import { h } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { address } from "../lib/route.js";
import { TypedValue } from "../lib/typed.js";

export class StartForm {
  #form;
  #input;
  #action;

  /**
   * @param {Api["FlowInfo"]} flow
   * @param {Api["FormPart"]} inputType
   */
  constructor({ name, version }, inputType) {
    const form = new Form(inputType.kind === "json" ? { value: "{}" } : {}, `start ${name}`);
    this.#form = form;
    this.#input = new TypedValue(form, "Input", inputType);
    this.#action = new Action({
      verb: `Start version ${version}`,
      draft: `start ${name}`,
      prepare: () => ({
        method: "POST",
        path: ["flows", name, "runs"],
        query: {
          ifVersion: version,
          at: form.get("at").trim(),
          label: form
            .get("labels")
            .split("\n")
            .map((line) => line.trim()),
        },
        body: this.#input.json(),
        key: form.get("key") || undefined,
        isRemembered: true,
      }),
      /** @param {Api["Run"]} run */
      finish: (run) => ({ message: `This start has led to run ${run.id}.`, next: address(["runs", run.id]) }),
    });
  }

  get isInDoubt() {
    return this.#action.isInDoubt;
  }

  get refusal() {
    return this.#action.refusal;
  }

  view() {
    const form = this.#form;
    const options = h(
      "details.below",
      { open: ["labels", "at", "key"].some((name) => form.get(name)) },
      h("summary.soft", "Labels, a later time or your own key"),
      form.text("labels", "Labels", { hint: "name=value, one on each line" }),
      form.line("at", "Begin at", { hint: "a time, or a delay such as 2h" }),
      form.line("key", "Idempotency key", {
        hint: "a key that has been used gives that run again",
        pattern: "[ -~]{1,255}",
      }),
    );
    return this.#action.view([this.#input.view(), options]);
  }
}
