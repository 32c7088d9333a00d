// The one way to act: a form whose button sends one `Change`, once, and says truthfully what came of it.

import { messageOf } from "./api.js";
import { Change } from "./change.js";
import { h, redraw } from "./dom.js";
import { readDraft, saveDraft } from "./drafts.js";
import { refreshAll } from "./load.js";
import { pageSignal } from "./route.js";
import { toast } from "./toast.js";
import { button } from "./widgets.js";

/** @import { ChangeRequest } from "./change.js" */

/**
 * @typedef {object} Outcome
 * @property {string} [message] What to tell the user.
 * @property {boolean} [isTrouble] Whether that needs their attention, and so stays until they close it.
 * @property {string} [next] The address to go to, unless the user has gone elsewhere meanwhile.
 */

/**
 * @template T
 * @typedef {object} ActionOptions
 * @property {string} verb What its button says.
 * @property {() => ChangeRequest | Promise<ChangeRequest>} prepare Reads the form. What it throws is shown.
 * @property {(answer: T) => Outcome} finish
 * @property {boolean} [isDangerous]
 * @property {boolean} [isReusable] Whether the form can be sent again after a success.
 * @property {string} [ifLost] For a route that would act twice: what to do in place of trying again.
 * @property {string} [draft] Under this name, a request in doubt outlasts the page.
 */

/** @template T */
export class Action {
  /** @type {"ready" | "sending" | "done"} */
  #state = "ready";
  /** The request whose outcome is not known. Until it is, the form can send nothing else. @type {Change | undefined} */
  #inDoubt;
  #problem = "";
  #options;
  #signal;
  #onDone;

  /**
   * @param {ActionOptions<T>} options
   * @param {AbortSignal} signal Is aborted once the form is no longer shown.
   */
  constructor(options, signal = pageSignal(), onDone = () => {}) {
    this.#options = options;
    this.#signal = signal;
    this.#onDone = onDone;
    const unanswered = options.draft && readDraft(`sent ${options.draft}`);
    if (unanswered) this.#inDoubt = new Change(unanswered, true);
  }

  get isInDoubt() {
    return this.#inDoubt !== undefined;
  }

  async #submit() {
    if (this.#state !== "ready") return;
    this.#state = "sending";
    this.#problem = "";
    let change = this.#inDoubt;
    try {
      change ??= new Change(await this.#options.prepare());
      // It was closed while it was being prepared.
      if (this.#signal.aborted) return;
      this.#saveSent(change);
      const answer = await change.send();
      this.#succeed(this.#options.finish(answer));
    } catch (error) {
      this.#fail(error, change);
    }
    refreshAll();
    redraw();
  }

  /** @param {Outcome} outcome */
  #succeed({ message, isTrouble, next }) {
    this.#forget();
    this.#state = this.#options.isReusable ? "ready" : "done";
    if (message) toast(message, isTrouble);
    if (this.#signal.aborted) return;
    this.#onDone();
    if (next) location.hash = next;
  }

  /**
   * @param {unknown} error
   * @param {Change | undefined} change
   */
  #fail(error, change) {
    this.#state = "ready";
    this.#problem = messageOf(error);
    if (change?.isInDoubt) this.#inDoubt = change;
    else this.#forget();
    if (this.#signal.aborted && change) {
      const outcome = change.isInDoubt ? "may or may not have been done" : "was not done";
      toast(`"${this.#options.verb}" ${outcome}. ${this.#problem}`, true);
    }
  }

  #forget() {
    this.#inDoubt = undefined;
    this.#saveSent(undefined);
  }

  /** @param {Change | undefined} change */
  #saveSent(change) {
    if (this.#options.draft) saveDraft(`sent ${this.#options.draft}`, change?.request);
  }

  #doubt() {
    const advice =
      this.#options.ifLost ?? "Trying again is safe: it sends the same request, which takes effect only once.";
    return h(
      ".notice.parked",
      { role: "alert" },
      h("strong", "It is not known whether this was done."),
      h("p", `${this.#problem} ${advice}`),
    );
  }

  #giveUp() {
    this.#problem = "The earlier request may have been carried out. Look before you send another.";
    this.#forget();
  }

  /**
   * @param {View} fields
   * @param {View} [otherButtons]
   */
  view(fields, otherButtons) {
    const { verb, isDangerous, ifLost, draft } = this.#options;
    const isBusy = this.#state !== "ready";
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      if (!(this.isInDoubt && ifLost)) this.#submit();
    };
    // The second half of a double click may have been aimed at what was here before.
    const onclick = (/** @type {MouseEvent} */ event) => event.detail > 1 && event.preventDefault();
    // Unlike `disabled`, this keeps the focus on the button.
    const attributes = { onclick, "aria-disabled": isBusy && "true" };
    const label = this.isInDoubt ? "Try again" : verb;
    return h(
      "form",
      { onsubmit },
      h("fieldset.bare", { disabled: isBusy || this.isInDoubt }, fields),
      this.isInDoubt && !isBusy && this.#doubt(),
      !this.isInDoubt && this.#problem && h("p.problem.failed", { role: "alert" }, this.#problem),
      h(
        ".row.below",
        !(this.isInDoubt && ifLost) && h(isDangerous ? "button.danger" : "button.primary", attributes, label),
        draft && this.isInDoubt && !isBusy && button("Give up", () => this.#giveUp()),
        otherButtons,
        h("span.soft", { role: "status" }, this.#state === "sending" && "Waiting for the server…"),
      ),
    );
  }
}
