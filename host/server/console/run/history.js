// A run's history, a page at a time. Any entry can be reached, however long the history is.

import { h, redraw } from "../lib/dom.js";
import { count, plural, time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { textView, valueView } from "../lib/values.js";
import { badge, button, empty, failureBadge, gauge, joined, list } from "../lib/widgets.js";
import { attemptView } from "./attempt.js";
import { entryName, outcomeOf } from "./words.js";

/** @typedef {Api["Node"] | undefined} StepNode */

const PAGE = 50;
const OPEN_AT_FIRST = ["parked", "undo-parked", "failed", "degraded", "not-undone"];

/**
 * What a step or its compensation did.
 * @param {Api["Visit"]} work
 * @param {Api["AttemptLimits"] | null | undefined} limits
 * @param {Api["AttemptLimits"] | null} [fallbackLimits]
 * @returns {View}
 */
function workView(work, limits, fallbackLimits) {
  const lastError = work.attempts.at(-1)?.error;
  const isErrorShown = work.error?.code === lastError?.code && work.error?.message === lastError?.message;
  return [
    textView("Prompt", work.prompt),
    work.status === "waiting" && work.nextAttemptAt && h("p.soft", "It waits until ", time(work.nextAttemptAt), "."),
    work.answeredAt && h("p.soft", "It was answered at ", time(work.answeredAt), "."),
    outcomeOf(work) === "timed-out" && h("p", "No answer came in time, so the run went on by this step's onTimeout."),
    work.attempts.map((attempt, index) => attemptView(`Attempt ${index + 1}`, attempt, limits)),
    work.fallback && attemptView("Fallback", work.fallback, fallbackLimits),
    work.error && !isErrorShown && h("p", failureBadge(work.error), ` ${work.error.message}`),
    valueView("Arguments", work, "with"),
    valueView("Arguments of its fallback", work, "fallbackWith"),
    valueView("Output", work, "output"),
  ];
}

/**
 * When an entry's work began and ended, in milliseconds.
 * @param {Api["Visit"]} entry
 */
function spanOf({ attempts, fallback }) {
  const last = fallback ?? attempts.at(-1);
  return last && { from: Date.parse((attempts[0] ?? last).startedAt), to: Date.parse(last.startedAt) + last.ms };
}

/**
 * @param {Api["Visit"]} entry
 * @param {StepNode} node
 */
function remarksOn(entry, node) {
  const remarks = [
    entry.status === "skipped" && node?.condition && `if ${node.condition}`,
    entry.plugin && `plug-in ${entry.plugin}`,
    entry.cached && "from the cache",
    entry.attempts.length > 1 && plural(entry.attempts.length, "attempt"),
  ];
  return joined(remarks, " · ");
}

export class History {
  #from = 0;
  /** Where the pages before this one began. A page of large values has fewer entries. @type {number[]} */
  #earlier = [];
  /** The entry that was asked for. @type {number | undefined} */
  #chosen;
  #page;

  /**
   * @param {string} id
   * @param {() => string | undefined} restingState While this stays the same, so does the history.
   */
  constructor(id, restingState) {
    /** @type {{ state: string | undefined, from: number, page: Api["StepPage"] } | undefined} */
    let last;
    this.#page = new Resource(async () => {
      const state = restingState();
      const from = this.#from;
      if (state === undefined || last?.state !== state || last.from !== from) {
        last = { state, from, page: await read.history(id, from, PAGE) };
      }
      return last.page;
    });
  }

  /** Turns to the entry at `place`, and opens it. @param {number} place */
  async show(place) {
    const shown = this.#page.data?.steps.length ?? 0;
    this.#chosen = place;
    if (place < this.#from || place >= this.#from + shown) {
      this.#earlier = [];
      await this.#turnTo(place);
    }
    redraw();
    requestAnimationFrame(() => {
      const summary = document.getElementById(`entry-${place}`);
      summary?.parentElement?.setAttribute("open", "");
      summary?.focus();
    });
  }

  /** @param {number} place */
  #turnTo(place) {
    this.#from = place;
    return this.#page.reset();
  }

  /**
   * @param {Api["Visit"]} entry
   * @param {number} place
   * @param {StepNode} node
   * @param {View} bar
   */
  #entryView(entry, place, node, bar) {
    const outcome = outcomeOf(entry);
    const { compensation } = entry;
    return h(
      "details.pad",
      { key: place, open: OPEN_AT_FIRST.includes(outcome) || place === this.#chosen },
      h(
        "summary.row",
        { id: `entry-${place}` },
        h("strong", entryName(entry)),
        badge(outcome),
        h("span.soft.fill", remarksOn(entry, node)),
        h(`span.span.${outcome}`, bar),
      ),
      workView(entry, node?.limits, node?.fallbackLimits),
      compensation &&
        h(
          ".notice.compensated",
          h(".row", h("strong", "Compensation"), badge(compensation.status)),
          workView(compensation, node?.compensateLimits),
        ),
    );
  }

  /**
   * @param {number | null | undefined} next
   * @param {number} total
   */
  #pager(next, total) {
    const back = () => this.#turnTo(this.#earlier.pop() ?? Math.max(0, this.#from - PAGE));
    /** @param {number} place */
    const forward = (place) => {
      this.#earlier.push(this.#from);
      this.#turnTo(place);
    };
    const shown = this.#page.data?.steps.length ?? 0;
    return h(
      ".row.pager",
      h(
        "span.soft.grow",
        shown > 0 &&
          `Entries ${count(this.#from + 1)} to ${count(this.#from + shown)} of ${count(Math.max(total, this.#from + shown))}`,
      ),
      this.#from > 0 && button("Earlier", back),
      typeof next === "number" && [button("Later", () => forward(next)), button("Last", () => this.show(total - 1))],
    );
  }

  /**
   * @param {Api["Run"]} run
   * @param {Api["Shape"] | null} graph
   * @returns {View}
   */
  view(run, graph) {
    const next = this.#page.data?.cursor;
    const entries = this.#page.view(({ steps }) => {
      const spans = steps.map(spanOf);
      const known = spans.filter((span) => span !== undefined);
      const start = Math.min(...known.map(({ from }) => from));
      const length = Math.max(1, ...known.map(({ to }) => to - start));
      const rows = steps.map((entry, index) => {
        const span = spans[index];
        const bar = span && gauge((span.to - span.from) / length, (span.from - start) / length);
        return this.#entryView(
          entry,
          this.#from + index,
          graph?.nodes.find(({ id }) => id === entry.id),
          bar,
        );
      });
      return list(rows, empty("No step has begun"));
    });
    return [(this.#from > 0 || typeof next === "number") && this.#pager(next, run.stepCount), entries];
  }
}
