// Sends requests to the HTTP API, and says in an operator's words why one failed.
//
// No request stays open. A browser has six connections to a server for all of its tabs, which streams would use up.

import { parseAnswer } from "./json.js";
import { pageSignal, queryString } from "./route.js";
import { session } from "./session.js";

const DEFAULT_SECONDS = 30;
/** For a request that sends a file, or compiles one. */
export const UPLOAD_SECONDS = 1800;

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if no answer came.
   * @param {Api["Diagnostic"][]} diagnostics
   */
  constructor(message, status, diagnostics = []) {
    super(message);
    this.status = status;
    this.diagnostics = diagnostics;
  }

  /** Whether the server has said that it did nothing. A proxy's 502, or a 503, can come after a commit. */
  get isRefusal() {
    return this.status >= 400 && this.status < 500;
  }
}

/**
 * @param {unknown} error
 * @param {number[]} statuses
 */
export function hasStatus(error, ...statuses) {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** As a sentence. @param {unknown} error */
export function messageOf(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase()).replace(/[^.)?]$/, "$&.");
}

/** @param {Response} response */
async function errorOf(response) {
  if (response.status === 401) {
    return new ApiError("This token is not known. It may be mistyped, or it may have been revoked.", 401);
  }
  if (!response.headers.get("content-type")?.startsWith("application/problem+json")) {
    return new ApiError(`The server is not available (status ${response.status}).`, response.status);
  }
  /** @type {Api["Problem"]} */
  const problem = await response.json();
  return new ApiError(problem.detail, response.status, problem.diagnostics ?? []);
}

/**
 * @param {ApiRequest} request
 * @param {AbortSignal[]} signals
 * @returns {Promise<{ body: Blob, headers: Headers }>}
 */
export async function exchange({ method, path, query = {}, body, headers, seconds = DEFAULT_SECONDS }, ...signals) {
  // A browser would resolve these, and so send the request to another route.
  const unusable = path.find((segment) => ["", ".", ".."].includes(segment));
  if (unusable !== undefined) throw new ApiError(`The console cannot use "${unusable}" as a name.`, 400);

  const { token } = session;
  const url = `../v1/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
  const timeout = AbortSignal.timeout(seconds * 1000);
  try {
    const response = await fetch(url, {
      method,
      body,
      headers: token ? { ...headers, authorization: `Bearer ${token}` } : headers,
      signal: AbortSignal.any([timeout, ...signals]),
      cache: "no-store",
    });
    if (response.status === 401) session.reject(token);
    if (!response.ok) throw await errorOf(response);
    return { body: await response.blob(), headers: response.headers };
  } catch (error) {
    if (error instanceof ApiError) throw error;
    throw new ApiError(
      timeout.aborted ? "The server did not answer in time." : "The connection to the server failed.",
      0,
    );
  }
}

/**
 * The answer's JSON, or null if it has none.
 * @param {ApiRequest} request
 * @param {AbortSignal[]} signals
 */
export async function call(request, ...signals) {
  const text = await (await exchange(request, ...signals)).body.text();
  return text ? parseAnswer(text) : null;
}

/**
 * @param {string[]} path
 * @param {Query} [query]
 */
export function get(path, query) {
  return call({ method: "GET", path, query }, pageSignal());
}

/**
 * Null if there is no such thing.
 * @template T
 * @param {Promise<T>} reading
 */
export async function unlessMissing(reading) {
  try {
    return await reading;
  } catch (error) {
    if (hasStatus(error, 404)) return null;
    throw error;
  }
}
