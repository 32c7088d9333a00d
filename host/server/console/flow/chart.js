// A flow's runs, failures and duration over time.

import { h } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { count, duration, plural, time, timeText } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { badge, section, table } from "../lib/widgets.js";

/** @typedef {Api["ActivityPeriod"]} Period */

const REFRESH_MS = 15_000;
/** @type {[string, string][]} */
const RANGES = [
  ["1h", "The last hour"],
  ["24h", "The last day"],
  ["7d", "The last week"],
  ["30d", "The last 30 days"],
];

/** @param {Period} period */
function runsIn({ runs, countIsCapped }) {
  return `${count(runs)}${countIsCapped ? "+" : ""}`;
}

/** @param {Period} period */
function medianOf({ medianMs }) {
  return typeof medianMs === "number" ? duration(medianMs) : "none";
}

/**
 * @param {View} title
 * @param {string} top What a bar of the full height stands for.
 * @param {Period[]} periods
 * @param {(period: Period) => [tone: string, share: number][]} barsOf They all stand on the axis, the last in front.
 */
function bars(title, top, periods, barsOf) {
  const columns = periods.map((period) => {
    const summary = `${timeText(period.from)}: ${runsIn(period)} runs, ${count(period.failures)} failed or parked, median ${medianOf(period)}`;
    const parts = barsOf(period).map(
      ([tone, share]) => share > 0 && h(`.bar.${tone}`, { style: { height: `${share * 100}%` } }),
    );
    return h("div", { title: summary }, parts);
  });
  return h(
    ".chart",
    h(".row", h("span.row.grow", title), h("span.soft", `top: ${top}`)),
    h(".bars", { "aria-hidden": "true" }, columns),
  );
}

/** @param {Api["Activity"]} activity */
function charts({ periods, periodSeconds }) {
  const total = (/** @type {"runs" | "failures"} */ field) => periods.reduce((sum, period) => sum + period[field], 0);
  if (total("runs") === 0) return h("p.soft", "No stored run started in this time.");
  const mostRuns = Math.max(...periods.map(({ runs }) => runs));
  const longest = Math.max(...periods.map(({ medianMs }) => medianMs ?? 0));
  const atLeast = periods.some(({ countIsCapped }) => countIsCapped) ? "more than " : "";
  const totals = [
    badge("running", atLeast + plural(total("runs"), "run")),
    badge("failed", `${count(total("failures"))} failed or parked`),
  ];
  const rows = periods
    .filter(({ runs }) => runs > 0)
    .map((period) => [time(period.from), runsIn(period), count(period.failures), medianOf(period)]);
  return [
    bars(totals, count(mostRuns), periods, ({ runs, failures }) => [
      ["running", runs / mostRuns],
      ["failed", failures / mostRuns],
    ]),
    longest > 0 &&
      bars(badge("compensated", "median duration"), duration(longest), periods, ({ medianMs }) => [
        ["compensated", (medianMs ?? 0) / longest],
      ]),
    h(".row.soft", h("span.fill", time(periods[0].from)), "now"),
    h(
      "p.soft",
      `A bar has the runs that started within ${duration(periodSeconds * 1000)}. Its duration is that of the newest 100 that completed.`,
    ),
    h(
      "details",
      h("summary.soft", "As a table"),
      table("Activity", ["From", "Runs", "Failed or parked", "Median"], rows),
    ),
  ];
}

/**
 * @param {string} flow
 * @returns {() => View}
 */
export function activityChart(flow) {
  const form = new Form({ since: "24h" });
  const activity = new Resource(() => read.activity(flow, form.get("since")), { everyMs: REFRESH_MS });
  return () =>
    section(
      "Activity",
      h(
        ".card.pad",
        form.select("since", "Period", RANGES, { onChange: () => activity.reset() }),
        activity.view(charts),
      ),
    );
}
