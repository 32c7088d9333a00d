// `console`, which writes to the attempt's log.

import inspect from "object-inspect";
import { perform } from "./host";

/** Far more than a log keeps, and less than the host takes in one call. */
const MAX_LINE = 80_000;

export function show(value: unknown): string {
  return typeof value === "string" ? value : inspect(value, { depth: 6 });
}

function log(...values: unknown[]): void {
  const [first, ...rest] = values;
  const fill = (mark: string): string => (rest.length === 0 ? mark : show(rest.shift()));
  const start = typeof first === "string" ? first.replace(/%[sdifoO]/g, fill) : show(first);
  perform("context.log", values.length === 0 ? "" : [start, ...rest.map(show)].join(" ").slice(0, MAX_LINE).toWellFormed());
}

const startedAt = new Map<string, number>();
const counts = new Map<string, number>();

export const console = {
  ...Object.fromEntries(["log", "info", "warn", "error", "debug", "trace", "dir", "table", "group"].map((name) => [name, log])),
  groupEnd(): void {},
  assert(holds: unknown, ...values: unknown[]): void {
    if (!holds) log("Assertion failed:", ...values);
  },
  count(label = "default"): void {
    counts.set(label, (counts.get(label) ?? 0) + 1);
    log(`${label}: ${counts.get(label)}`);
  },
  time(label = "default"): void {
    startedAt.set(label, Date.now());
  },
  timeEnd(label = "default"): void {
    log(`${label}: ${Date.now() - (startedAt.get(label) ?? Number.NaN)} ms`);
  },
};
