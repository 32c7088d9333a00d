// Works out which of many runs an operation is for, and the request for each. It changes nothing.

import { hasStatus, messageOf, unlessMissing } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { read } from "../lib/read.js";
import { obstacleToResume, requestOn, warningFor } from "./operations.js";
import { isAtRest } from "./words.js";

/** @import { Operation } from "./operations.js" */
/** @import { ChangeRequest } from "../lib/change.js" */
/** @typedef {{ id: string, why: string }} Exception */
/** @typedef {{ id: string, flow: string, request: ChangeRequest }} Job `flow` has the version too, for a rerun. */

export const MAX_RUNS = 10_000;
/** It leaves some of the browser's six connections to other tabs. */
const AT_ONCE = 3;

/**
 * The runs that match now. One that comes to match later is not among them.
 * @param {Query} filters
 */
export async function matchingRuns(filters) {
  /** @type {Api["RunSummary"][]} */
  const runs = [];
  /** @type {string | null | undefined} */
  let cursor;
  do {
    /** @type {Api["RunPage"]} */
    const page = await read.runs({ ...filters, cursor, limit: 1000 });
    runs.push(...page.runs);
    cursor = page.cursor;
  } while (cursor && runs.length < MAX_RUNS);
  return runs;
}

/**
 * Takes items off `queue` until it is empty, or `shouldStop`.
 * @template T
 * @param {T[]} queue
 * @param {() => boolean} shouldStop
 * @param {(item: T) => Promise<void>} work It does not throw.
 */
export async function workThrough(queue, shouldStop, work) {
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
 * What a list shows of a run that a choice can rest on.
 * @param {Api["RunSummary"] | Api["Run"]} run
 */
function standing(run) {
  return isAtRest(run) ? [run.status, run.error?.step, run.error?.code, run.error?.compensation].join() : "under way";
}

export class Plan {
  /** @type {Job[]} */
  jobs = [];
  /** @type {Exception[]} */
  leftOut = [];
  candidates = 0;
  /** Why it could not be made. */
  problem = "";
  /** By flow. @type {Map<string, Promise<Api["FlowInfo"] | null>>} */
  #newest = new Map();
  #operation;

  /** @param {Operation} operation */
  constructor(operation) {
    this.#operation = operation;
  }

  /**
   * @param {() => Promise<Api["RunSummary"][]>} findRuns Gives them as they were chosen.
   * @param {AbortSignal} closed
   */
  async make(findRuns, closed) {
    try {
      const runs = await findRuns();
      this.candidates = runs.length;
      await workThrough(
        [...runs],
        () => closed.aborted || this.problem !== "",
        (run) => this.#consider(run),
      );
    } catch (error) {
      this.problem = messageOf(error);
    }
  }

  /** @param {Api["RunSummary"]} listed */
  async #consider(listed) {
    const { id } = listed;
    try {
      const run = await read.run(id);
      const hasChanged = standing(run) !== standing(listed);
      const why = hasChanged
        ? `It has changed since it was listed, and is now ${run.status}.`
        : await this.#whyNot(run);
      if (why) this.leftOut.push({ id, why });
      else this.jobs.push(await this.#jobFor(run));
    } catch (error) {
      if (hasStatus(error, 404)) this.leftOut.push({ id, why: "It has been deleted." });
      else this.problem = messageOf(error);
    }
  }

  /** @param {Api["Run"]} run */
  async #whyNot(run) {
    const { name, suits } = this.#operation;
    const warning = warningFor(this.#operation, run);
    if (warning) return `${warning} Open it to decide.`;
    if (run.dismissedAt && ["resume", "rerun", "dismiss"].includes(name)) return "It has been dismissed.";
    if (name === "delete" && run.unsettled.length > 0) return "It has unsettled writes.";
    if (!suits(run)) return `It is ${run.status}${run.error?.compensation ? " at a compensation" : ""}.`;
    if (name === "resolve" && (run.unsettled.length !== 1 || run.unsettled[0].inDoubt)) {
      return "It does not have exactly one write that was answered. Open it to decide.";
    }
    if (name === "rerun" && !(await this.#newestOf(run.flow))) return "Its flow has been deleted.";
    const obstacle = name === "resume" && (await obstacleToResume(run.id));
    return obstacle ? messageOf(obstacle) : undefined;
  }

  /** @param {string} flow */
  #newestOf(flow) {
    if (!this.#newest.has(flow)) this.#newest.set(flow, unlessMissing(read.flow(flow)));
    return this.#newest.get(flow);
  }

  /**
   * @param {Api["Run"]} run
   * @returns {Promise<Job>}
   */
  async #jobFor(run) {
    const { name } = this.#operation;
    const { id, flow } = run;
    if (name === "rerun") {
      const version = (await this.#newestOf(flow))?.version;
      return {
        id,
        flow: `${flow}, on version ${version}`,
        request: requestOn(run, name, { query: { ifVersion: version } }),
      };
    }
    if (name === "resolve") {
      const { step, visit, item, compensation } = run.unsettled[0];
      const body = JSON.stringify({ verdict: "failed", step, visit, item, compensation });
      return { id, flow, request: requestOn(run, name, { body }) };
    }
    return { id, flow, request: requestOn(run, name, {}) };
  }
}
