// Ways to fail: throw one of these.
import type { Failure } from "stepbox:host/types@1.1.0";

/** May pass by itself, so it is retried. */
export const temporary = (code: string, message: string): Failure => ({ kind: "temporary", code, message });

/** Someone must fix the code or its configuration. The run parks. */
export const defect = (code: string, message: string): Failure => ({ kind: "defect", code, message });

/** This input can never succeed, so it is not retried. */
export const permanent = (code: string, message: string): Failure => ({ kind: "permanent", code, message });

/**
 * Throws for a status of 400 or above: temporarily for 408, 409, 425, 429 and 5xx, honouring `Retry-After`.
 *
 * The host gives each write an `Idempotency-Key`, and a server answers 409 while an earlier request with that key is
 * still under way. Where 409 is your API's last word, test for it before you call this.
 */
export function checkStatus(status: number, headers: Headers | [string, string][]): void {
  if (status < 400) return;
  const code = `http-${status}`;
  const message = `the server answered ${status}`;
  if ([408, 409, 425, 429].includes(status) || status >= 500) {
    throw { ...temporary(code, message), retryAfterMs: retryAfterMs(headers) };
  }
  throw permanent(code, message);
}

/** The host gives `Retry-After` in seconds, even if the server sent a date. */
function retryAfterMs(headers: Headers | [string, string][]): number | undefined {
  const seconds = new Headers(headers).get("retry-after") ?? "";
  return /^\d+$/.test(seconds) ? Math.min(Number(seconds) * 1000, 2 ** 32 - 1) : undefined;
}

/** Replaces the lines of the bundle with those of your own files, which add-lines.js has listed. */
function inSources(stack: string): string {
  const places: string[] = Reflect.get(globalThis, "sourceLines") ?? [];
  return stack.replace(/[^\s@]*step\.js:(\d+):\d+/g, (inBundle, line) => places[line - 1] || inBundle);
}

/** Logs an exception unless it is a failure, which has a `kind`, or a host call's error, which has a `payload`. */
function logAndRethrow(thrown: unknown): never {
  const { kind, payload, stack } = Object(thrown);
  if (kind === undefined && payload === undefined) {
    // The host takes the last line that is not indented for the message.
    const message = String(thrown).replaceAll("\n", " ");
    const indentedStack = inSources(stack ?? "").replace(/^/gm, "  ");
    console.error(`Uncaught ${message}\n${indentedStack}`);
  }
  throw thrown;
}

/** Wrap each export in this. Without it, the text of an uncaught exception does not reach the run's error. */
export function step<A extends unknown[], R>(run: (...args: A) => R): (...args: A) => R {
  return (...args) => {
    try {
      const result = run(...args);
      return result instanceof Promise ? (result.catch(logAndRethrow) as R) : result;
    } catch (thrown) {
      return logAndRethrow(thrown);
    }
  };
}
