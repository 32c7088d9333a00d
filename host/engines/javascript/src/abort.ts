// `AbortController`, which packages use with their timers. A request that the host has begun cannot be aborted.

import { Event, EventTarget } from "event-target-shim";

export class AbortSignal extends EventTarget {
  aborted = false;
  reason: unknown;
  onabort?: (event: Event) => void;

  static abort(reason?: unknown): AbortSignal {
    const controller = new AbortController();
    controller.abort(reason);
    return controller.signal;
  }

  static timeout(delay: number): AbortSignal {
    const controller = new AbortController();
    setTimeout(() => controller.abort(new DOMException("the time has run out", "TimeoutError")), delay);
    return controller.signal;
  }

  static any(signals: AbortSignal[]): AbortSignal {
    const controller = new AbortController();
    for (const signal of signals) {
      if (signal.aborted) controller.abort(signal.reason);
      signal.addEventListener("abort", () => controller.abort(signal.reason));
    }
    return controller.signal;
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }
}

export class AbortController {
  readonly signal = new AbortSignal();

  abort(reason: unknown = new DOMException("it was aborted", "AbortError")): void {
    if (this.signal.aborted) return;
    Object.assign(this.signal, { aborted: true, reason });
    const event = new Event("abort");
    this.signal.onabort?.(event);
    this.signal.dispatchEvent(event);
  }
}
