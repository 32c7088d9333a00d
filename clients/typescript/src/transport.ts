// Sends calls over fetch, with retries. An answer that breaks off counts as lost.

import { setTimeout as sleep } from "node:timers/promises";
import * as errors from "./errors.js";
import { headerValue } from "./escaping.js";
import { parseJson } from "./json.js";
import { delayAfter, type Retries } from "./retries.js";
import type { Problem } from "./types.js";

/** A call is made once, so all its attempts are the same request. */
export interface Call {
  method: string;
  target: string;
  body?: string | Uint8Array | Blob;
  contentType?: string;
  idempotencyKey?: string;
  /** How long the call may take beyond the client's own timeout. With Infinity only fetch's idle limits apply. */
  extraMs?: number;
  signal?: AbortSignal;
}

const ERRORS_BY_STATUS: Record<number, typeof errors.ApiError | undefined> = {
  401: errors.UnauthorizedError,
  403: errors.ForbiddenError,
  404: errors.NotFoundError,
  409: errors.ConflictError,
  422: errors.RefusedError,
  429: errors.OverQuotaError,
  503: errors.UnavailableError,
};

export class Transport {
  readonly #url: string;
  readonly #authorization: string;
  readonly #timeoutMs: number;
  readonly #retries?: Retries;

  constructor(url: string, token: string, timeoutMs: number, retries?: Retries) {
    if (!/^https?:\/\//.test(url)) {
      throw new TypeError("the URL must begin with http:// or https://");
    }
    this.#url = new URL(url).href.replace(/\/+$/, "");
    this.#authorization = `Bearer ${headerValue("the token", token)}`;
    this.#timeoutMs = timeoutMs;
    this.#retries = retries;
  }

  async json<T>(call: Call): Promise<T> {
    return parseJson(await this.send(call, (response) => response.text()));
  }

  /** Gives what `read` makes of a successful response. `read` is called again if the body breaks off. */
  async send<T>(call: Call, read: (response: Response) => Promise<T>): Promise<T> {
    const headers = new Headers({ Authorization: this.#authorization });
    if (call.contentType !== undefined) {
      headers.set("Content-Type", headerValue("the media type", call.contentType));
    }
    if (call.idempotencyKey !== undefined) {
      headers.set("Idempotency-Key", headerValue("the idempotency key", call.idempotencyKey));
    }
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#sendOnce(call, headers, read);
      } catch (error) {
        call.signal?.throwIfAborted();
        if (!(error instanceof errors.RequestError)) {
          throw error;
        }
        error.idempotencyKey = call.idempotencyKey;
        const delay = delayAfter(error, attempt, this.#retries);
        if (delay === undefined) {
          throw error;
        }
        await sleep(delay, undefined, { signal: call.signal });
      }
    }
  }

  async #sendOnce<T>(call: Call, headers: Headers, read: (response: Response) => Promise<T>): Promise<T> {
    const timeout = new AbortController();
    const limitMs = this.#timeoutMs + (call.extraMs ?? 0);
    const timer = Number.isFinite(limitMs) ? setTimeout(() => timeout.abort(), limitMs) : undefined;
    const signal = call.signal ? AbortSignal.any([call.signal, timeout.signal]) : timeout.signal;
    try {
      const { method, body } = call;
      const response = await fetch(this.#url + call.target, { method, headers, body, signal, redirect: "manual" });
      if (!response.ok) {
        throw await errorOf(response);
      }
      return await read(response);
    } catch (cause) {
      // fetch reports each failure of the network as a TypeError.
      if (cause instanceof TypeError || timeout.signal.aborted) {
        throw new errors.NoAnswerError(`no answer to ${call.method} ${call.target}`, { cause });
      }
      throw cause;
    } finally {
      clearTimeout(timer);
    }
  }
}

/** An answer from a proxy may have no problem document. */
async function errorOf(response: Response): Promise<errors.ApiError> {
  const { status, statusText, headers } = response;
  const text = await response.text();
  const isProblem = headers.get("content-type")?.startsWith("application/problem+json");
  const problem = { status, title: statusText, detail: statusText, ...(isProblem ? parseJson<Problem>(text) : {}) };
  const seconds = headers.get("retry-after") ?? "";
  const ErrorClass = ERRORS_BY_STATUS[status] ?? errors.ApiError;
  return new ErrorClass(problem, /^\d+$/.test(seconds) ? Number(seconds) * 1000 : undefined);
}
