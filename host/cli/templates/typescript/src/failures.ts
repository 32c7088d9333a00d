// Ways to fail: throw one of these.
import type { Failure } from "stepbox:host/types@1.0.0";

/** May pass by itself, so it is retried. */
export const temporary = (code: string, message: string): Failure => ({ kind: "temporary", code, message });

/** Someone must fix the code or its configuration. The run parks. */
export const defect = (code: string, message: string): Failure => ({ kind: "defect", code, message });

/** This input can never succeed, so it is not retried. */
export const permanent = (code: string, message: string): Failure => ({ kind: "permanent", code, message });

/** Throws for a status of 400 or above: temporarily for 408, 425, 429 and 5xx, honouring `Retry-After` in seconds. */
export function checkStatus(status: number, headers: Headers | [string, string][]): void {
  const [code, message] = [`http-${status}`, `the server answered ${status}`];
  if ([408, 425, 429].includes(status) || status >= 500) {
    const wait = new Headers(headers).get("retry-after") ?? "";
    const retryAfterMs = /^\d+$/.test(wait) ? Math.min(Number(wait) * 1000, 2 ** 32 - 1) : undefined;
    throw { ...temporary(code, message), retryAfterMs };
  }
  if (status >= 400) throw permanent(code, message);
}

/** Wrap each export in this. Without it, the text of an uncaught exception does not reach the run's error. */
export function step<A extends unknown[], R>(run: (...args: A) => R): (...args: A) => R {
  const report = (thrown: unknown): never => {
    if (Object(thrown).kind === undefined && Object(thrown).payload === undefined) {
      console.error(`Uncaught ${String(thrown).replaceAll("\n", " ")}\n${(Object(thrown).stack ?? "").replace(/^/gm, "  ")}`);
    }
    throw thrown;
  };
  return (...args) => {
    try {
      const result = run(...args);
      return result instanceof Promise ? (result.catch(report) as R) : result;
    } catch (thrown) {
      return report(thrown);
    }
  };
}
