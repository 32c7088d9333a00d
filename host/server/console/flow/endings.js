// Every way that a run of a flow can end.

import { h } from "../lib/dom.js";
import { compact, duration, plural } from "../lib/format.js";
import { badge, list, notice } from "../lib/widgets.js";

const SHOWN_ENDINGS = 100;

/**
 * @param {string} fate
 * @param {string[]} steps
 * @param {string} style
 */
function writes(fate, steps, style) {
  return steps.length > 0 && h(`span.${style}`, `${fate}: ${steps.join(", ")}`);
}

/** @param {Api["Ending"]} ending */
function endingRow({ status, standing, undone, inDoubt, path }) {
  const leavesWrites = status === "failed" && standing.length > 0;
  const fates = [
    writes("standing", standing, leavesWrites ? "problem.failed" : "soft"),
    writes("undone", undone, "soft"),
    writes("in doubt", inDoubt, "problem.parked"),
  ];
  const summary = h("summary.row", badge(status), fates.some(Boolean) ? fates : h("span.soft", "no writes"));
  return h(
    "details.pad",
    summary,
    h(
      "ol.ways",
      path.map((move) => h("li", move)),
    ),
  );
}

/**
 * @param {Api["Exploration"]} exploration
 * @returns {View}
 */
export function endingsView({ endings, complete, bounds, worstCase: { seconds, fuel, perRound } }) {
  const longest = typeof seconds === "number" ? duration(seconds * 1000) : "no limit on time";
  const ways = `${complete ? "" : "At least "}${plural(endings.length, "way")} to end`;
  return [
    !complete &&
      notice(
        "parked",
        "This list is not complete: a run can end in other ways too.",
        h(
          "ul",
          bounds.map((bound) => h("li", bound)),
        ),
      ),
    h(
      "p.soft",
      ways,
      endings.length > SHOWN_ENDINGS && `, of which these are the first ${SHOWN_ENDINGS}`,
      `. Worst case: ${longest}, and ${compact(fuel)} fuel`,
      perRound && ", counting each loop and fan-out once",
      ".",
    ),
    endings.some(({ standing, inDoubt }) => inDoubt.some((step) => standing.includes(step))) &&
      h("p.soft", "Where a step is both standing and in doubt, it is its compensation that is in doubt."),
    list(endings.slice(0, SHOWN_ENDINGS).map(endingRow)),
  ];
}
