// The one way to act: a form whose button sends one `Change`, once, and says truthfully what came of it.

import { messageOf } from "./api.js";
import { Change } from "./change.js";
import { h, redraw } from "./dom.js";
import { readDraft, saveDraft } from "./drafts.js";
import { refreshAll } from "./load.js";
import { pageSignal } from "./route.js";
import { toast } from "./toast.js";
import { button, preformatted } from "./widgets.js";

/** @import { ChangeRequest } from "./change.js" */

/**
 * @typedef {object} Outcome
 * @property {string} [message] What to tell the user.
 * @property {boolean} [isTrouble] Whether that needs their attention. It then stays on the screen if they have gone elsewhere.
 * @property {string} [next] The address to go to, unless the user has gone elsewhere meanwhile.
 */

/**
 * @template T
 * @typedef {object} ActionOptions
 * @property {string} verb What its button says.
 * @property {() => ChangeRequest | Promise<ChangeRequest>} prepare Reads the form. What it throws is shown.
 * @property {(answer: T, request: ChangeRequest) => Outcome} finish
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
  /** One that an earlier form sent, so that the fields may not be what it has. @type {Change | undefined} */
  #restored;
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
    this.#restored = this.#inDoubt;
    signal.addEventListener("abort", () => {
      if (this.isInDoubt && this.#state === "ready")
        toast(`"${options.verb}" may or may not have been done. Look before you do it again.`, true);
    });
  }

  /** Why it was not done, if that is known. */
  get refusal() {
    return this.isInDoubt ? "" : this.#problem;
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
      if (this.#signal.aborted) throw new Error("It was closed before it was sent.");
      this.#saveSent(change);
      const answer = await change.send();
      this.#succeed(this.#options.finish(answer, change.request));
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
    if (message) toast(message, isTrouble && this.#signal.aborted);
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
    if (this.#signal.aborted) {
      const outcome = change?.isInDoubt ? "may or may not have been done" : "was not done";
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

  /** What to do in place of trying again, if that is of no use. */
  get #deadEnd() {
    if (this.#inDoubt?.isOvertaken)
      return "Things have changed since, through this request or through another. Look at how they stand.";
    return this.isInDoubt ? this.#options.ifLost : undefined;
  }

  #doubt() {
    const advice = this.#deadEnd ?? "Trying again is safe: it sends the same request, which takes effect only once.";
    const problem = this.#inDoubt?.isOvertaken ? "" : this.#problem;
    return h(
      ".notice.parked",
      { role: "alert" },
      h("strong", "It is not known whether this was done."),
      h("p", `${problem} ${advice}`),
    );
  }

  /** @param {View} fields */
  #fieldsOrRequest(fields) {
    const request = this.#inDoubt === this.#restored ? this.#restored?.request : undefined;
    if (!request) return fields;
    return [
      h("p", "This was sent earlier, to ", h("code", request.path.join("/")), ":"),
      preformatted(String(request.body)),
    ];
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
    const { verb, isDangerous, draft } = this.#options;
    const isBusy = this.#state !== "ready";
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      if (!this.#deadEnd) this.#submit();
    };
    // The second half of a double click may have been aimed at what was here before.
    const onclick = (/** @type {MouseEvent} */ event) => event.detail > 1 && event.preventDefault();
    // Unlike `disabled`, this keeps the focus on the button.
    const attributes = { onclick, "aria-disabled": isBusy && "true" };
    const label = this.isInDoubt ? "Try again" : verb;
    return h(
      "form",
      { onsubmit },
      h("fieldset.bare", { disabled: isBusy || this.isInDoubt }, this.#fieldsOrRequest(fields)),
      this.isInDoubt && !isBusy && this.#doubt(),
      !this.isInDoubt && this.#problem && h("p.problem.failed", { role: "alert" }, this.#problem),
      h(
        ".row.below",
        !this.#deadEnd && h(isDangerous ? "button.danger" : "button.primary", attributes, label),
        draft && this.isInDoubt && !isBusy && button("Give up", () => this.#giveUp()),
        otherButtons,
        h("span.soft", { role: "status" }, this.#state === "sending" && "Waiting for the server…"),
      ),
    );
  }
}
