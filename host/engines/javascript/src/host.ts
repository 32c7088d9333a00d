// Calls to the host, and the failures that come of them.

import { native } from "./native";

type FailureClass = "temporary" | "permanent" | "defect";

interface FailureOptions {
  detail?: string;
  retryAfterMs?: number;
}

export class Failure extends Error {
  readonly class: FailureClass;
  readonly code: string;
  readonly detail?: string;
  readonly retryAfterMs?: number;

  constructor(failureClass: FailureClass, code: string, message: string, options?: FailureOptions) {
    super(message);
    this.name = "Failure";
    this.class = failureClass;
    this.code = String(code);
    this.detail = options?.detail ?? undefined;
    this.retryAfterMs = options?.retryAfterMs ?? undefined;
  }
}

const NO_BYTES = new Uint8Array();

export function performWithBytes<T>(operation: string, args: unknown[], bytes: Uint8Array = NO_BYTES): [T, Uint8Array] {
  const answer = native.perform(operation, JSON.stringify(args), bytes);
  if (typeof answer === "string") {
    const failure = JSON.parse(answer);
    throw new Failure(failure.class, failure.code, failure.message, failure);
  }
  return [JSON.parse(answer[0]), answer[1]];
}

export function perform<T = void>(operation: string, ...args: unknown[]): T {
  return performWithBytes<T>(operation, args)[0];
}

/** Text as UTF-8, and bytes as they are. */
export function toBytes(value: unknown): Uint8Array {
  if (typeof value === "string") return native.encode(value.toWellFormed());
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  throw new TypeError(`expected text or bytes, found ${value === null ? "null" : typeof value}`);
}
