// One attempt: what it cost, what it called, what it printed and how it failed.

import { h } from "../lib/dom.js";
import { compact, duration, plural } from "../lib/format.js";
import { textView } from "../lib/values.js";
import { failureBadge, gauge, preformatted } from "../lib/widgets.js";

/** The server keeps the first and the last half of so many. */
const KEPT_CALLS = 20;

/**
 * @param {string} used
 * @param {string | undefined} limit
 * @param {number} share
 */
function cost(used, limit, share) {
  return h("div", used, limit && [h("span.soft", ` of ${limit}`), gauge(share)]);
}

/** @param {Api["OutsideCall"][]} calls */
export function callList(calls) {
  const items = calls.map(({ effect, target, status, error, ms }) => {
    const hasFailed = Boolean(error) || (status ?? 0) >= 400;
    const answer = h(
      hasFailed ? "span.problem.failed" : "span",
      error === "unreachable" ? "no answer" : (error ?? String(status ?? "ok")),
    );
    return h("li", h("code", `${effect} ${target}`), " → ", answer, h("span.soft", ` in ${duration(ms)}`));
  });
  const title =
    calls.length < KEPT_CALLS
      ? "Calls"
      : `Calls (of more than ${KEPT_CALLS}, only the first and last ${KEPT_CALLS / 2} are kept)`;
  return h(".value", h("p.caption", title), h("ul.calls", items));
}

/**
 * @param {View} label
 * @param {Api["Attempt"]} attempt
 * @param {Api["AttemptLimits"] | null} [limits]
 * @returns {View}
 */
export function attemptView(label, { ms, fuel, log, error, calls = [], conflicts }, limits) {
  return [
    h(
      `.attempt.${error ? "failed" : "succeeded"}`,
      h("strong", label),
      cost(duration(ms), limits ? duration(limits.ms) : undefined, ms / (limits?.ms ?? 1)),
      cost(`${compact(fuel)} fuel`, limits ? compact(limits.fuel) : undefined, fuel / (limits?.fuel ?? 1)),
    ),
    error && h("p", failureBadge(error), ` ${error.message}`),
    conflicts ? h("p.soft", `It ran again after ${plural(conflicts, "conflict")} over keys.`) : undefined,
    calls.length > 0 && callList(calls),
    textView("Log", log),
    error?.detail && h("details", h("summary.soft", "Detail"), preformatted(error.detail)),
  ];
}
