// One operation on many runs. The runs are fixed before it is confirmed, and it can be stopped between any two.

import { hasStatus, messageOf } from "../lib/api.js";
import { Change } from "../lib/change.js";
import { closeButton, openDialog } from "../lib/dialog.js";
import { h, redraw } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { count, plural } from "../lib/format.js";
import { refreshAll } from "../lib/load.js";
import { read } from "../lib/read.js";
import { toast } from "../lib/toast.js";
import { button, joined, link, notice } from "../lib/widgets.js";
import { obstacleToResume, prepareOperation, sightingOf, upgradeChoice } from "./operations.js";
import { rerunOf } from "./words.js";

/** @import { Operation, Sighting } from "./operations.js" */
/** @typedef {{ id: string, why: string }} Exception */
/** @typedef {{ seen: Sighting, change?: Change }} Job */

const MAX_RUNS = 10_000;
/** It leaves some of the browser's six connections to other tabs. */
const AT_ONCE = 3;
const LISTED = 50;

/**
 * The ids of the runs that match now. A run that comes to match later is not among them.
 * @param {Query} filters
 */
export async function matchingIds(filters) {
  /** @type {string[]} */
  const ids = [];
  /** @type {string | null | undefined} */
  let cursor;
  do {
    /** @type {Api["RunPage"]} */
    const page = await read.runs({ ...filters, cursor, limit: 1000 });
    ids.push(...page.runs.map(({ id }) => id));
    cursor = page.cursor;
  } while (cursor && ids.length < MAX_RUNS);
  return ids;
}

/**
 * Takes items off `queue` until it is empty, or `shouldStop`.
 * @template T
 * @param {T[]} queue
 * @param {() => boolean} shouldStop
 * @param {(item: T) => Promise<void>} work It does not throw.
 */
async function workThrough(queue, shouldStop, work) {
  const worker = async () => {
    while (!shouldStop()) {
      const item = queue.shift();
      if (item === undefined) return;
      await work(item);
      redraw();
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, worker));
}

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

class BulkOperation {
  /** @type {"planning" | "ready" | "working" | "paused"} */
  #phase = "planning";
  #form = new Form();
  #candidates = 0;
  /** @type {Job[]} */
  #queue = [];
  #total = 0;
  /** @type {Exception[]} */
  #leftOut = [];
  /** @type {Exception[]} */
  #refused = [];
  /** Each has the request that got no answer. @type {Job[]} */
  #inDoubt = [];
  /** By their status just after it, how many runs took it. @type {Map<string, number>} */
  #accepted = new Map();
  #shouldStop = false;
  #problem = "";
  #operation;
  #closed;
  #onBegin;

  /**
   * @param {Operation} operation
   * @param {AbortSignal} closed
   * @param {() => void} onBegin
   */
  constructor(operation, closed, onBegin) {
    this.#onBegin = onBegin;
    this.#operation = operation;
    this.#closed = closed;
  }

  get #done() {
    return [...this.#accepted.values()].reduce((sum, number) => sum + number, 0);
  }

  /** @param {() => Promise<string[]>} findIds */
  async plan(findIds) {
    try {
      const ids = await findIds();
      this.#candidates = ids.length;
      await workThrough(
        [...ids],
        () => this.#closed.aborted || this.#problem !== "",
        (id) => this.#consider(id),
      );
    } catch (error) {
      this.#problem = messageOf(error);
    }
    this.#total = this.#queue.length;
    this.#phase = "ready";
    redraw();
  }

  /** @param {string} id */
  async #consider(id) {
    try {
      const run = await read.run(id);
      const why = await this.#whyNot(run);
      if (why) this.#leftOut.push({ id, why });
      else this.#queue.push({ seen: sightingOf(run) });
    } catch (error) {
      if (hasStatus(error, 404)) this.#leftOut.push({ id, why: "It has been deleted." });
      else this.#problem = messageOf(error);
    }
  }

  /** @param {Api["Run"]} run */
  async #whyNot(run) {
    const { name, suits } = this.#operation;
    const repeats = name === "resume" || name === "rerun";
    if ((repeats || name === "dismiss") && run.dismissedAt) return "It has been dismissed.";
    if (repeats && rerunOf(run)) return `It has been run again, as ${rerunOf(run)}.`;
    // Each of these needs someone to look at its write.
    if (name === "cancel" && run.status === "parked" && run.error?.inDoubt)
      return "It has a write in doubt. Open it to decide.";
    if ((name === "rerun" || name === "delete") && run.unsettled.length > 0)
      return "It has unsettled writes. Open it to decide.";
    if (!suits(run)) return `It is ${run.status}.`;
    const obstacle = name === "resume" && (await obstacleToResume(run.id));
    return obstacle ? messageOf(obstacle) : undefined;
  }

  async #work() {
    if (this.#phase === "working") return;
    this.#phase = "working";
    this.#onBegin();
    this.#shouldStop = false;
    this.#problem = "";
    this.#queue.unshift(...this.#inDoubt.splice(0));
    await workThrough(
      this.#queue,
      () => this.#shouldStop || this.#closed.aborted,
      (job) => this.#carryOut(job),
    );
    this.#phase = "paused";
    if (this.#closed.aborted) toast(`${this.#operation.label} was stopped. ${this.#tally()}`, true);
    refreshAll();
    redraw();
  }

  /** @param {Job} job */
  async #carryOut(job) {
    try {
      const upgrade = this.#form.isChecked("upgrade") || undefined;
      job.change ??= new Change(await prepareOperation(this.#operation, job.seen, { upgrade }));
      if (this.#shouldStop || this.#closed.aborted) {
        this.#putBack(job);
        return;
      }
      /** @type {Api["Run"] | null} */
      const after = await job.change.send();
      const status = after?.status ?? "deleted";
      this.#accepted.set(status, (this.#accepted.get(status) ?? 0) + 1);
    } catch (error) {
      const isPassing = hasStatus(error, 0, 429, 500, 502, 503, 504);
      if (isPassing) {
        // The others would most likely fare no better.
        this.#shouldStop = true;
        this.#problem = messageOf(error);
      }
      if (isPassing || job.change?.isInDoubt) this.#putBack(job);
      else this.#refused.push({ id: job.seen.id, why: messageOf(error) });
    }
  }

  /** @param {Job} job */
  #putBack(job) {
    if (job.change?.isInDoubt) this.#inDoubt.push(job);
    else this.#queue.unshift({ seen: job.seen });
  }

  #tally() {
    const statuses = [...this.#accepted].map(([status, number]) => `${count(number)} ${status}`).join(", ");
    const whose = this.#operation.name === "rerun" ? "new runs" : "just afterwards";
    const sentences = [
      `Accepted for ${count(this.#done)} of ${plural(this.#total, "run")}${statuses && ` (${whose}: ${statuses})`}.`,
      this.#refused.length > 0 && `Refused for ${count(this.#refused.length)}.`,
      this.#inDoubt.length > 0 && `Not known for ${count(this.#inDoubt.length)}.`,
      this.#phase === "paused" && this.#queue.length > 0 && `Not sent for ${count(this.#queue.length)}.`,
    ];
    return sentences.filter(Boolean).join(" ");
  }

  #stop() {
    this.#shouldStop = true;
  }

  #planView() {
    const { name, label, explanation, isDangerous } = this.#operation;
    if (this.#problem)
      return [notice("failed", "Nothing was done.", h("p", this.#problem)), h(".row.below", closeButton())];
    const flows = Map.groupBy(this.#queue, ({ seen }) => seen.flow);
    const onclick = (/** @type {MouseEvent} */ event) => event.detail > 1 || this.#work();
    return [
      h("p", explanation),
      h(
        "p",
        { role: "status" },
        this.#total === 0
          ? "It suits none of these runs."
          : [
              "It is for ",
              joined([...flows].map(([flow, jobs]) => `${plural(jobs.length, "run")} of ${flow}`)),
              ", and no other.",
            ],
      ),
      this.#candidates >= MAX_RUNS && h("p", `Only the newest ${count(MAX_RUNS)} that match were looked at.`),
      exceptionList(
        "Which runs",
        this.#queue.map(({ seen }) => ({ id: seen.id, why: "" })),
      ),
      exceptionList(`${count(this.#leftOut.length)} left out`, this.#leftOut),
      name === "resume" && this.#total > 0 && upgradeChoice(this.#form),
      h(
        ".row.below",
        this.#total > 0 &&
          h(
            isDangerous ? "button.danger" : "button.primary",
            { key: "go", onclick },
            `${label} ${plural(this.#total, "run")}`,
          ),
        closeButton(),
      ),
    ];
  }

  #progressView() {
    const isWorking = this.#phase === "working";
    const remaining = this.#queue.length + this.#inDoubt.length;
    return [
      h("progress", { max: this.#total, value: this.#done + this.#refused.length, "aria-label": "Progress" }),
      h("p", { role: "status", "aria-busy": String(isWorking) }, this.#tally()),
      this.#problem &&
        notice("parked", "It has stopped.", h("p", `${this.#problem} Going on is safe: no run takes it twice.`)),
      exceptionList("Why it was refused", this.#refused),
      exceptionList(
        "Where it is not known",
        this.#inDoubt.map(({ seen }) => ({ id: seen.id, why: "" })),
      ),
      h(
        ".row.below",
        closeButton(isWorking ? "Stop and close" : "Close"),
        isWorking && button("Stop", () => this.#stop()),
        !isWorking && remaining > 0 && button(`Go on with ${plural(remaining, "run")}`, () => this.#work()),
      ),
    ];
  }

  /** @returns {View} */
  view() {
    if (this.#phase === "ready") return h("div", { key: "plan" }, this.#planView());
    if (this.#phase !== "planning") return h("div", { key: "progress" }, this.#progressView());
    const looked = this.#queue.length + this.#leftOut.length;
    return [
      h("p", `Looking at each run: ${count(looked)} of ${count(this.#candidates)}. Nothing is changed yet.`),
      h(".row.below", closeButton()),
    ];
  }
}

/**
 * @param {Operation} operation
 * @param {() => Promise<string[]>} findIds
 * @param {() => void} [onBegin] Is told once it has been confirmed.
 */
export function confirmBulk(operation, findIds, onBegin = () => {}) {
  openDialog(`${operation.label} runs`, (closed) => {
    const bulk = new BulkOperation(operation, closed, onBegin);
    bulk.plan(findIds);
    return () => bulk.view();
  });
}
