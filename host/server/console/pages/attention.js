// The first page: what needs a person, grouped by cause. Each run is counted once, and each row says what clears it.

import { h, redraw } from "../lib/dom.js";
import { count, plural, shortened, time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { session } from "../lib/session.js";
import { badge, button, empty, heading, link, list } from "../lib/widgets.js";
import { confirmBulk } from "../run/bulk.js";
import { operationNamed, SETTLE } from "../run/operations.js";
import { matchingRuns } from "../run/plan.js";
import { placeOf } from "../run/words.js";

/** @import { Operation } from "../run/operations.js" */

/** A dry run takes so many of a cause's runs at a time, and so many times at most. */
const TRIED_RUNS = 20;
const TRIED_PAGES = 25;

/**
 * They can match more runs than the cause has: dismissed ones, and those of a step as well as of its compensation.
 * @param {Api["Cause"]} cause
 * @returns {Query}
 */
function filtersOf({ newest: { status, flow, error } }) {
  return { status, flow, step: error?.step, code: error?.code };
}

/**
 * What the runs of one cause have in common.
 * @param {Api["RunSummary"]} run
 */
function causeOf({ status, flow, error, dismissedAt }) {
  return JSON.stringify([status, flow, error?.step, error?.code, error?.compensation, Boolean(dismissedAt)]);
}

/**
 * It changes whenever the runs of a cause do.
 * @param {Api["Cause"]} cause
 */
function stateOf({ count, newest }) {
  return `${causeOf(newest)} ${newest.id} ${count}`;
}

/**
 * Whether the server would resume any of a cause's newest runs. Dismissed ones may come before those.
 * @param {Api["Cause"]} cause
 */
async function canBeResumed(cause) {
  /** @type {string | null | undefined} */
  let cursor;
  for (let pages = 0; pages < TRIED_PAGES; pages += 1) {
    /** @type {Api["Resumed"]} */
    const page = await read.resumable({ ...filtersOf(cause), cursor, limit: TRIED_RUNS });
    cursor = page.cursor;
    if (page.resumed.length > 0) return true;
    if (!cursor || cause.newest.id in page.skipped) return false;
  }
  return false;
}

/** Finds out in the background which causes are worth a Resume button, once for each state of theirs. */
class Resumability {
  /** @type {Map<string, boolean>} */
  #known = new Map();
  #isLearning = false;

  /** @param {Api["Cause"][]} causes */
  async learn(causes) {
    if (this.#isLearning) return;
    this.#isLearning = true;
    const states = new Set(causes.map(stateOf));
    this.#known = new Map([...this.#known].filter(([state]) => states.has(state)));
    try {
      for (const cause of causes.filter((cause) => !this.#known.has(stateOf(cause)))) {
        this.#known.set(stateOf(cause), await canBeResumed(cause));
        redraw();
      }
    } catch {
      // The page's next read asks again. Until then a row only lacks its button.
    }
    this.#isLearning = false;
  }

  /**
   * @param {Api["Cause"]} cause
   * @returns {Operation[]}
   */
  operationsOf(cause) {
    return this.#known.get(stateOf(cause)) ? [operationNamed("resume")] : [];
  }
}

/**
 * @param {Api["Cause"]} cause
 * @param {object} how
 * @param {string} how.tone
 * @param {Operation[]} how.operations
 * @param {Api["Cause"][]} [how.unsettled] To say how many of its runs are among these too.
 * @param {Query} [how.moreFilters]
 */
function causeRow(cause, { tone, operations, unsettled = [], moreFilters = {} }) {
  const { id, flow, status, error, startedAt } = cause.newest;
  const filters = { ...filtersOf(cause), ...moreFilters };
  const isOfCause = (/** @type {Api["RunSummary"]} */ run) => causeOf(run) === causeOf(cause.newest);
  const findRuns = async () => (await matchingRuns(filters)).filter(isOfCause);
  const title = error?.step ? `${flow} › ${placeOf(error)}` : flow;
  const buttons = operations.map((operation) =>
    button(operation.label, () => confirmBulk(operation, findRuns), { about: title }),
  );
  const withWrites = unsettled.find(({ newest }) => isOfCause(newest))?.count;
  return h(
    ".pad.row",
    { key: causeOf(cause.newest) },
    h(`span.count.${tone}`, count(cause.count)),
    h(
      ".grow",
      h(".row", h("strong", title), error && badge(error.class, error.code)),
      h("p", shortened(error?.message ?? "", 300)),
      withWrites
        ? h("p.problem.parked", `${count(withWrites)} of these began a write that is not settled.`)
        : undefined,
      h("p.soft", `The newest is ${status}, and started at `, time(startedAt)),
    ),
    cause.count === 1 ? link("Open the run", ["runs", id]) : link("List the runs", ["runs"], filters),
    session.canOperate && buttons,
  );
}

/** @param {Api["Blocker"]} blocker */
export function blockerRow({ run, flow, key, queued }) {
  const title = h("strong", `${plural(queued, "run")} of ${flow} queued under the key `, h("code", key || '""'));
  return h(".pad.row", { key: run }, h(".grow", title), link("Open the parked run", ["runs", run]));
}

/** @param {Api["Degraded"]} degraded */
function degradedRow({ flow, step, count: times, run, at }) {
  const summary = h("p.soft", `Its fallback has answered ${plural(times, "time")}, last at `, time(at));
  return h(
    ".pad.row",
    { key: `${flow} ${step}` },
    h(".grow", h("strong", `${flow} › ${step}`), summary),
    link("Open the latest run", ["runs", run]),
  );
}

/**
 * @param {string} title
 * @param {string} help
 * @param {View[]} rows
 */
function group(title, help, rows) {
  return rows.length > 0 && h("section", h("h2", title), h("p.soft", help), list(rows));
}

/** @type {Page} */
export function attentionPage() {
  const resumability = new Resumability();
  const resource = new Resource(async () => {
    const attention = await read.attention();
    if (session.canOperate) resumability.learn([...attention.parked, ...attention.failed]);
    return attention;
  });

  /** @param {Api["Attention"]} attention */
  const draw = ({ parked, failed, unsettled, degraded, blocking = [] }) => {
    const inDoubt = parked.filter(({ newest }) => newest.error?.inDoubt);
    const stuck = parked.filter(({ newest }) => !newest.error?.inDoubt);
    const notListedAbove = unsettled.filter(
      ({ newest }) => newest.status !== "parked" && (newest.status !== "failed" || newest.dismissedAt),
    );
    const needsNobody = parked.length + failed.length + notListedAbove.length === 0;
    return [
      needsNobody &&
        empty(
          "Nothing does",
          "No run is parked or failed, and no write is unsettled. ",
          link("See all runs", ["runs"]),
        ),
      group(
        "In doubt",
        "Nobody knows whether a write took effect. Find out what happened, then open each run and resolve it.",
        inDoubt.map((cause) => causeRow(cause, { tone: "failed", operations: [] })),
      ),
      group(
        "Parked",
        "Fix the cause, then resume. Or open a run to resolve or cancel it.",
        stuck.map((cause) =>
          causeRow(cause, { tone: "parked", operations: resumability.operationsOf(cause), unsettled }),
        ),
      ),
      group(
        "Failed",
        "Resume those that undid nothing. Rerun the others if need be, and then dismiss them.",
        failed.map((cause) =>
          causeRow(cause, {
            tone: "failed",
            operations: [...resumability.operationsOf(cause), operationNamed("dismiss")],
            unsettled,
          }),
        ),
      ),
      group(
        "Unsettled",
        "These runs need nothing else, but began a write in a step that did not succeed. Find out whether it took effect, and settle it.",
        notListedAbove.map((cause) =>
          causeRow(cause, {
            tone: "parked",
            operations: cause.count > 1 && !cause.newest.error?.inDoubt ? [SETTLE] : [],
            moreFilters: { unsettled: true },
          }),
        ),
      ),
      group("Held up", "These queues move again once the parked run ahead of them does.", blocking.map(blockerRow)),
      group(
        "Running on a fallback",
        "Nothing is stuck. A row goes once its step has needed no fallback on this host for an hour.",
        degraded.map(degradedRow),
      ),
    ];
  };
  return () => [heading("What needs a person"), resource.view(draw)];
}
