// One request that changes something, under one idempotency key however often it is sent.

import { ApiError, call, hasStatus } from "./api.js";

/**
 * `isRemembered` says that its route remembers the key, and answers a repeat as it did the first. Other routes take a
 * repeat as a new request, which changes nothing unless someone else has come between.
 * @typedef {ApiRequest & { key?: string, isRemembered?: boolean }} ChangeRequest
 */

function randomKey() {
  // `crypto.randomUUID` is missing on a page without TLS.
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return `console-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

export class Change {
  /** Whether it is in doubt, and things have since changed so that no repeat can clear that up. */
  isOvertaken = false;

  /**
   * @param {ChangeRequest} request
   * @param {boolean} isInDoubt Whether it has been sent, and may have taken effect.
   */
  constructor(request, isInDoubt = false) {
    this.request = { ...request, key: request.key ?? randomKey() };
    this.isInDoubt = isInDoubt;
  }

  /** Returns the answer's JSON. If it throws, `isInDoubt` says whether the change may have been made. */
  async send() {
    const isRepeat = this.isInDoubt;
    const { key, isRemembered, headers, ...request } = this.request;
    this.isInDoubt = true;
    try {
      const answer = await call({ ...request, headers: { ...headers, "idempotency-key": key } });
      this.isInDoubt = false;
      return answer;
    } catch (error) {
      if (isRepeat && request.method === "DELETE" && hasStatus(error, 404)) {
        this.isInDoubt = false;
        return null;
      }
      // The refusal of a repeat says nothing of the first try, unless the key would have given that one's answer.
      const speaksForAll = !isRepeat || (isRemembered && hasStatus(error, 409));
      this.isInDoubt = !(speaksForAll && error instanceof ApiError && error.isRefusal);
      this.isOvertaken = this.isInDoubt && hasStatus(error, 404, 409, 412);
      throw error;
    }
  }
}
