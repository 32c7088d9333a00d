// The event loop: timers, and promises that nobody handles.

import { perform } from "./host";
import { native } from "./native";

interface Timer {
  dueAt: number;
  /** The interval of one that repeats. */
  every?: number;
  run: () => void;
}

const timers = new Map<number, Timer>();
let lastTimerId = 0;
const unhandled = new Map<Promise<unknown>, unknown>();

function scheduler(repeats: boolean) {
  return (run: (...args: unknown[]) => void, delay?: number, ...args: unknown[]): number => {
    const wait = Math.max(Number(delay) || 0, 0);
    timers.set(++lastTimerId, { dueAt: Date.now() + wait, every: repeats ? wait : undefined, run: () => run(...args) });
    return lastTimerId;
  };
}

const clearTimer = (id: number): void => void timers.delete(id);

export const TIMERS = {
  setTimeout: scheduler(false),
  setInterval: scheduler(true),
  clearTimeout: clearTimer,
  clearInterval: clearTimer,
};

export function trackRejection(promise: Promise<unknown>, reason: unknown, isHandled: boolean): void {
  if (isHandled) unhandled.delete(promise);
  else unhandled.set(promise, reason);
}

function runNextTimer(): void {
  if (timers.size === 0) throw new Error("it awaits a promise that nothing can settle");
  const [id, timer] = [...timers].reduce((first, other) => (other[1].dueAt < first[1].dueAt ? other : first));
  const wait = timer.dueAt - Date.now();
  if (wait > 0) perform("sleep", Math.min(Math.ceil(wait), 2 ** 32 - 1));
  if (timer.every === undefined) timers.delete(id);
  else timer.dueAt = Date.now() + timer.every;
  timer.run();
}

/** What `value` comes to, if it is a promise. A rejection that nobody handles is thrown too, so that no failure is lost. */
export function settle<T>(value: T | Promise<T>): T {
  // Most functions are not async, and each page that an attempt touches must be reset.
  if (typeof (value as Partial<Promise<T>> | undefined)?.then !== "function") {
    native.runJobs();
    if (unhandled.size === 0) return value as T;
  }
  let outcome: (() => T) | undefined;
  Promise.resolve(value).then(
    (result) => {
      outcome = () => result;
    },
    (reason) => {
      outcome = () => {
        throw reason;
      };
    },
  );
  for (;;) {
    native.runJobs();
    const result = outcome?.();
    if (unhandled.size > 0) throw unhandled.values().next().value;
    if (outcome) return result as T;
    runNextTimer();
  }
}

/** Timers that the top level has left would all be overdue in each attempt. */
export function dropTimers(): void {
  timers.clear();
}
