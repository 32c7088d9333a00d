// One operation on many runs. The runs are fixed before it is confirmed, and it can be stopped between any two.

import { hasStatus, messageOf } from "../lib/api.js";
import { Change } from "../lib/change.js";
import { closeButton, openDialog } from "../lib/dialog.js";
import { h, redraw } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { count, plural } from "../lib/format.js";
import { refreshAll } from "../lib/load.js";
import { toast } from "../lib/toast.js";
import { button, joined, link, notice } from "../lib/widgets.js";
import { upgradeChoice } from "./operations.js";
import { MAX_RUNS, Plan, workThrough } from "./plan.js";

/** @import { Operation } from "./operations.js" */
/** @import { Exception } from "./plan.js" */
/** @typedef {{ id: string, change: Change }} Item */

const LISTED = 50;

/**
 * @param {string} summary
 * @param {Exception[]} exceptions
 */
function exceptionList(summary, exceptions) {
  if (exceptions.length === 0) return undefined;
  const items = exceptions
    .slice(0, LISTED)
    .map(({ id, why }) => h("li", link(h("code", id), ["runs", id]), why && ` ${why}`));
  return h(
    "details",
    h("summary", summary),
    h("ul", items),
    exceptions.length > LISTED && h("p.soft", `These are the first ${LISTED}.`),
  );
}

/** Sends the requests of a plan that has been confirmed. */
class Batch {
  /** @type {Exception[]} */
  #refused = [];
  /** Those that got no answer. @type {Item[]} */
  #inDoubt = [];
  /** By their status just after it, how many runs took it. @type {Map<string, number>} */
  #accepted = new Map();
  #isWorking = false;
  #shouldStop = false;
  #problem = "";
  #operation;
  #queue;
  #total;
  #closed;

  /**
   * @param {Operation} operation
   * @param {Item[]} items
   * @param {AbortSignal} closed
   */
  constructor(operation, items, closed) {
    this.#operation = operation;
    this.#queue = items;
    this.#total = items.length;
    this.#closed = closed;
    closed.addEventListener("abort", () => {
      if (!this.#isWorking) this.#reportIfUnfinished();
    });
  }

  get #done() {
    return [...this.#accepted.values()].reduce((sum, number) => sum + number, 0);
  }

  async work() {
    if (this.#isWorking) return;
    this.#isWorking = true;
    this.#shouldStop = false;
    this.#problem = "";
    this.#queue.unshift(...this.#inDoubt.splice(0));
    await workThrough(
      this.#queue,
      () => this.#shouldStop || this.#closed.aborted,
      (item) => this.#send(item),
    );
    this.#isWorking = false;
    if (this.#closed.aborted) this.#reportIfUnfinished();
    refreshAll();
    redraw();
  }

  /** @param {Item} item */
  async #send(item) {
    try {
      /** @type {Api["Run"] | null} */
      const after = await item.change.send();
      const status = after?.status ?? "deleted";
      this.#accepted.set(status, (this.#accepted.get(status) ?? 0) + 1);
    } catch (error) {
      if (!item.change.isInDoubt && !hasStatus(error, 429)) {
        this.#refused.push({ id: item.id, why: messageOf(error) });
        return;
      }
      (item.change.isInDoubt ? this.#inDoubt : this.#queue).push(item);
      // The others would most likely fare no better.
      this.#shouldStop = true;
      this.#problem = messageOf(error);
    }
  }

  #stop() {
    this.#shouldStop = true;
  }

  #reportIfUnfinished() {
    if (this.#done < this.#total) toast(`${this.#operation.label} was not done for all. ${this.#tally()}`, true);
  }

  #tally() {
    const statuses = [...this.#accepted].map(([status, number]) => `${count(number)} ${status}`).join(", ");
    const whose = this.#operation.name === "rerun" ? "new runs" : "just afterwards";
    const sentences = [
      `Accepted for ${count(this.#done)} of ${plural(this.#total, "run")}${statuses && ` (${whose}: ${statuses})`}.`,
      this.#refused.length > 0 && `Refused for ${count(this.#refused.length)}.`,
      this.#inDoubt.length > 0 && `Not known for ${count(this.#inDoubt.length)}.`,
      !this.#isWorking && this.#queue.length > 0 && `Not sent for ${count(this.#queue.length)}.`,
    ];
    return sentences.filter(Boolean).join(" ");
  }

  view() {
    const isWorking = this.#isWorking;
    const remaining = this.#queue.length + this.#inDoubt.length;
    const unknown = this.#inDoubt.map(({ id }) => ({ id, why: "" }));
    return [
      h("progress", { max: this.#total, value: this.#done + this.#refused.length, "aria-label": "Progress" }),
      h("p", { role: "status", "aria-busy": String(isWorking) }, this.#tally()),
      this.#problem &&
        notice("parked", "It has stopped.", h("p", `${this.#problem} Going on is safe: no run takes it twice.`)),
      exceptionList("Why it was refused", this.#refused),
      exceptionList("Where it is not known", unknown),
      h(
        ".row.below",
        closeButton(isWorking ? "Stop and close" : "Close"),
        isWorking && button("Stop", () => this.#stop()),
        h("span.fill"),
        !isWorking && remaining > 0 && button(`Go on with ${plural(remaining, "run")}`, () => this.work()),
      ),
    ];
  }
}

/**
 * @param {Operation} operation
 * @param {Plan} plan
 * @param {Form} form
 * @param {() => void} begin
 */
function planView({ name, label, explanation, isDangerous }, { jobs, leftOut, candidates, problem }, form, begin) {
  if (problem) return [notice("failed", "Nothing was done.", h("p", problem)), h(".row.below", closeButton())];
  const flows = [...Map.groupBy(jobs, ({ flow }) => flow)].map(
    ([flow, some]) => `${plural(some.length, "run")} of ${flow}`,
  );
  const scope =
    jobs.length > 0 ? ["It is for ", joined(flows, "; "), ", and no other."] : "It suits none of these runs.";
  const chosen = jobs.map(({ id }) => ({ id, why: "" }));
  const style = isDangerous ? "danger" : "primary";
  return [
    h("p", explanation),
    h("p", { role: "status" }, scope),
    candidates >= MAX_RUNS && h("p", `Only the newest ${count(MAX_RUNS)} that match were looked at.`),
    exceptionList("Which runs", chosen),
    exceptionList(`${count(leftOut.length)} left out`, leftOut),
    name === "resume" && jobs.length > 0 && upgradeChoice(form),
    h(
      ".row.below",
      jobs.length > 0 && button(`${label} ${plural(jobs.length, "run")}`, begin, { style }),
      closeButton(),
    ),
  ];
}

/** @param {Plan} plan */
function planningView({ jobs, leftOut, candidates }) {
  const progress = `Looking at each run: ${count(jobs.length + leftOut.length)} of ${count(candidates)}.`;
  return [h("p", `${progress} Nothing is changed yet.`), h(".row.below", closeButton())];
}

/**
 * @param {Operation} operation
 * @param {() => Promise<Api["RunSummary"][]>} findRuns
 * @param {() => void} [onBegin] Is told once it has been confirmed.
 */
export function confirmBulk(operation, findRuns, onBegin = () => {}) {
  openDialog(`${operation.label} runs`, (closed) => {
    const form = new Form();
    const plan = new Plan(operation);
    let isPlanned = false;
    plan.make(findRuns, closed).then(() => {
      isPlanned = true;
      redraw();
    });

    /** @type {Batch | undefined} */
    let batch;
    const begin = () => {
      const upgrade = form.isChecked("upgrade") || undefined;
      const items = plan.jobs.map(({ id, request }) => ({
        id,
        change: new Change({ ...request, query: { ...request.query, upgrade } }),
      }));
      batch ??= new Batch(operation, items, closed);
      batch.work();
      onBegin();
    };
    return () => {
      if (batch) return h("div", { key: "batch" }, batch.view());
      return isPlanned ? h("div", { key: "plan" }, planView(operation, plan, form, begin)) : planningView(plan);
    };
  });
}
