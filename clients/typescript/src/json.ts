// JSON that keeps 64-bit integers exact.

import { isInteger, parse, stringify } from "lossless-json";

/** An integer that a number would round becomes a bigint. */
export function parseJson<T>(text: string): T {
  return parse(text, null, parseNumber) as T;
}

/** A bigint is written as an integer. */
export function printJson(value: unknown): string {
  return stringify(value, refuseNonFinite) ?? "null";
}

function parseNumber(text: string): number | bigint {
  const number = Number(text);
  return isInteger(text) && !Number.isSafeInteger(number) ? BigInt(text) : number;
}

function refuseNonFinite(_key: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError(`JSON has no ${value}`);
  }
  return value;
}
