// What the client throws.

import type { Diagnostic, Problem, Run } from "./types.js";

export class StepboxError extends Error {
  override name = this.constructor.name;
}

/** A call failed. Repeating it under `idempotencyKey` is safe, whether or not it took effect. */
export class RequestError extends StepboxError {
  idempotencyKey?: string;
}

/** No whole answer came. The call may have taken effect. */
export class NoAnswerError extends RequestError {}

/** The server answered with a problem. */
export class ApiError extends RequestError {
  readonly status: number;
  readonly detail: string;
  readonly diagnostics: Diagnostic[];
  readonly retryAfterMs?: number;

  constructor(problem: Problem, retryAfterMs?: number) {
    const diagnostics = problem.diagnostics ?? [];
    const causes = diagnostics.map(({ code, message }) => `${code}: ${message}`);
    super([`${problem.status}: ${problem.detail}`, ...causes].join("\n"));
    this.status = problem.status;
    this.detail = problem.detail;
    this.diagnostics = diagnostics;
    this.retryAfterMs = retryAfterMs;
  }
}

/** 401: the token is not known. */
export class UnauthorizedError extends ApiError {}

/** 403: the token's role may not do this. */
export class ForbiddenError extends ApiError {}

/** 404: there is no such thing. */
export class NotFoundError extends ApiError {}

/** 409: things are in no state for it, or the idempotency key was used for another request. */
export class ConflictError extends ApiError {}

/** 422: the checker refused a flow, a component or an input. See `diagnostics`. */
export class RefusedError extends ApiError {}

/** 429: the tenant is over a quota. */
export class OverQuotaError extends ApiError {}

/** 503: the store is full or away, or the host is stopping. */
export class UnavailableError extends ApiError {}

/** The run had not ended or parked in time. It goes on, and `run` is how it was last seen. */
export class WaitTimeoutError extends StepboxError {
  constructor(readonly run: Run) {
    super(`run ${run.id} is still ${run.status}`);
  }
}

/** The `stepbox` binary is missing, or did not do what it was asked. */
export class HostError extends StepboxError {}
