// The one way to load: each part of a page is a `Resource`, which keeps itself up to date and fails on its own.

import { ApiError, hasStatus, messageOf } from "./api.js";
import { h, redraw } from "./dom.js";
import { time } from "./format.js";
import { pageSignal } from "./route.js";

const REFRESH_MS = 2000;
/** After this long without an answer, what is shown counts as out of date. */
const OVERDUE_MS = 5000;
/** A read that took long is followed by a pause so many times as long, which bounds its cost to the server. */
const PAUSE_PER_WORK = 4;
const LONGEST_PAUSE_MS = 30_000;

/** @type {Set<Resource<unknown>>} */
const active = new Set();

/** @template T */
export class Resource {
  /** The last answer. It stays while later reads fail. @type {T | undefined} */
  data;
  /** Why the last read failed. @type {unknown} */
  error;
  isOverdue = false;
  loadedAt = new Date();
  #read;
  #everyMs;
  #turn = 0;
  #timer = 0;

  /**
   * @param {() => Promise<T>} read
   * @param {{ everyMs?: number | null }} [options] With null it is read until that succeeds, and then no more.
   */
  constructor(read, { everyMs = REFRESH_MS } = {}) {
    this.#read = read;
    this.#everyMs = everyMs;
    active.add(this);
    pageSignal().addEventListener("abort", () => this.stop());
    this.refresh();
  }

  get isLive() {
    return this.#everyMs !== null;
  }

  stop() {
    active.delete(this);
    clearTimeout(this.#timer);
    this.#turn += 1;
  }

  /** For when what it reads has become another thing. */
  reset() {
    this.data = undefined;
    this.error = undefined;
    return this.refresh();
  }

  /** The answer to a read that is still under way is dropped, since it may be older. */
  async refresh() {
    if (!active.has(this)) return;
    const turn = ++this.#turn;
    const began = new Date();
    this.#setTimer(OVERDUE_MS, () => {
      this.isOverdue = true;
      redraw();
    });
    const [outcome] = await Promise.allSettled([this.#read()]);
    if (turn !== this.#turn) return;

    clearTimeout(this.#timer);
    this.isOverdue = false;
    if (outcome.status === "fulfilled") {
      this.data = outcome.value;
      this.error = undefined;
      this.loadedAt = began;
    } else {
      this.error = outcome.reason;
      if (hasStatus(this.error, 403, 404)) this.data = undefined;
    }
    this.#scheduleNextRead(Date.now() - began.getTime());
    redraw();
  }

  /** @param {number} tookMs How long the last one took. */
  #scheduleNextRead(tookMs) {
    const isWanted = this.error ? !hasStatus(this.error, 400, 403, 422) : this.isLive;
    if (!isWanted) return;
    const rest = Math.min(PAUSE_PER_WORK * tookMs, LONGEST_PAUSE_MS);
    this.#setTimer(this.error ? REFRESH_MS : Math.max(this.#everyMs ?? 0, rest), () => {
      if (!document.hidden) this.refresh();
    });
  }

  /**
   * @param {number} ms
   * @param {() => void} then
   */
  #setTimer(ms, then) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(then, ms);
  }

  /**
   * Draws the data, or else says why there is none.
   * @param {(data: T) => View} draw
   * @returns {View}
   */
  view(draw) {
    if (this.data !== undefined) return draw(this.data);
    if (!this.error) return h("p.soft.loading", this.isOverdue ? "The server has not answered yet…" : "Loading…");
    const isPassing = this.error instanceof ApiError && (!this.error.isRefusal || this.error.status === 429);
    return h(".notice.failed", { role: "alert" }, messageOf(this.error), isPassing && " Trying again…");
  }
}

/** Reads again all that can have changed. */
export function refreshAll() {
  for (const resource of active) {
    if (resource.isLive || resource.error) resource.refresh();
  }
}

/** Says so if some of what the page shows could not be read again. */
export function staleWarning() {
  const stale = [...active].find(({ data, error, isOverdue }) => data !== undefined && (error || isOverdue));
  if (!stale) return undefined;
  const why = stale.error ? messageOf(stale.error) : "The server is not answering.";
  return h("p.stale", { role: "alert" }, `${why} This page shows how things stood at `, time(stale.loadedAt), ".");
}

// A hidden tab asks for nothing, so it catches up when it is shown.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refreshAll();
});
