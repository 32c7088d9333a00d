// The first page: what needs a person, grouped by cause. Each run is counted once, and each row says what clears it.

import { h } from "../lib/dom.js";
import { count, plural, shortened, time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { session } from "../lib/session.js";
import { badge, button, empty, heading, link, list } from "../lib/widgets.js";
import { confirmBulk, matchingIds } from "../run/bulk.js";
import { operationNamed } from "../run/operations.js";
import { placeOf } from "../run/words.js";

/** @import { Operation } from "../run/operations.js" */

/** How many of a cause's newest runs are tried, to see whether Resume is worth offering. */
const TRIED_RUNS = 20;

/**
 * @param {Api["Cause"]} cause
 * @returns {Query}
 */
function filtersOf({ newest: { status, flow, error } }) {
  return { status, flow, step: error?.step, code: error?.code };
}

/** It changes whenever the runs of a cause do. @param {Api["Cause"]} cause */
function stateOf({ count, newest }) {
  return [newest.id, newest.status, newest.error?.step, newest.error?.code, count].join();
}

/** Whether the server would resume any run of a cause. It is asked once for each state of that. */
class Resumability {
  /** @type {Map<string, boolean>} */
  #known = new Map();

  /** @param {Api["Cause"][]} causes */
  async learn(causes) {
    const known = new Map();
    for (const cause of causes) {
      const ask = async () => (await read.resumable({ ...filtersOf(cause), limit: TRIED_RUNS })).resumed.length > 0;
      known.set(stateOf(cause), this.#known.get(stateOf(cause)) ?? (await ask()));
    }
    this.#known = known;
  }

  /** @param {Api["Cause"]} cause */
  of(cause) {
    return this.#known.get(stateOf(cause)) ?? false;
  }
}

/**
 * @param {Api["Cause"]} cause
 * @param {string} tone
 * @param {Operation["name"][]} operations
 * @param {Query} [moreFilters]
 */
function causeRow(cause, tone, operations, moreFilters = {}) {
  const { id, flow, status, error, startedAt, dismissedAt } = cause.newest;
  const filters = { ...filtersOf(cause), ...moreFilters };
  const title = error?.step ? `${flow} › ${placeOf(error)}` : flow;
  const buttons = operations
    .map(operationNamed)
    .map((operation) =>
      button(operation.label, () => confirmBulk(operation, () => matchingIds(filters)), { about: title }),
    );
  return h(
    ".pad.row",
    { key: JSON.stringify([filters, Boolean(dismissedAt)]) },
    h(`span.count.${tone}`, count(cause.count)),
    h(
      ".grow",
      h(".row", h("strong", title), error && badge(error.class, error.code)),
      h("p", shortened(error?.message ?? "", 300)),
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
    if (session.canOperate) await resumability.learn([...attention.parked, ...attention.failed]);
    return attention;
  });

  /** @param {Api["Attention"]} attention */
  const draw = ({ parked, failed, unsettled, degraded, blocking = [] }) => {
    /** @type {(cause: Api["Cause"]) => Operation["name"][]} */
    const resumeIfPossible = (cause) => (resumability.of(cause) ? ["resume"] : []);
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
        inDoubt.map((cause) => causeRow(cause, "failed", [])),
      ),
      group(
        "Parked",
        "Fix the cause, then resume. Or open a run to resolve or cancel it.",
        stuck.map((cause) => causeRow(cause, "parked", resumeIfPossible(cause))),
      ),
      group(
        "Failed",
        "Resume those that undid nothing. Rerun the others if need be, and then dismiss them.",
        failed.map((cause) => causeRow(cause, "failed", [...resumeIfPossible(cause), "dismiss"])),
      ),
      group(
        "Unsettled",
        "These runs need nothing else, but began a write in a step that did not succeed. Open each and settle it.",
        notListedAbove.map((cause) => causeRow(cause, "parked", [], { unsettled: true })),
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
