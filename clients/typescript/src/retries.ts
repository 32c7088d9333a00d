// Decides whether a failed request is sent again, and when.

import { ApiError, type RequestError } from "./errors.js";

/** A request is sent up to `attempts` times. The delay doubles from `firstDelayMs` up to `longestDelayMs`. */
export interface Retries {
  attempts?: number;
  firstDelayMs?: number;
  longestDelayMs?: number;
}

const TEMPORARY_STATUSES = [408, 429, 502, 503, 504];

/** The milliseconds to wait after that attempt, which counts from 1, or undefined to give up. */
export function delayAfter(error: RequestError, attempt: number, retries: Retries = {}): number | undefined {
  const { attempts = 8, firstDelayMs = 200, longestDelayMs = 30_000 } = retries;
  if (attempt >= attempts) {
    return undefined;
  }
  let shortest = 0;
  if (error instanceof ApiError) {
    shortest = error.retryAfterMs ?? 0;
    if (!TEMPORARY_STATUSES.includes(error.status) || shortest > longestDelayMs) {
      return undefined;
    }
  }
  const backoff = Math.min(firstDelayMs * 2 ** (attempt - 1), longestDelayMs);
  return Math.max(shortest, backoff * (0.5 + Math.random() / 2));
}
