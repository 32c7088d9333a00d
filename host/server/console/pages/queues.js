// The runs that have not begun, by what they wait for.

import { h } from "../lib/dom.js";
import { count, plural, time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { empty, heading, link, list, section, table } from "../lib/widgets.js";
import { blockerRow } from "./attention.js";

const LOOKED_AT = 1000;

/**
 * @param {Api["RunSummary"]} run
 * @param {string[]} pausedFlows
 */
function reasonFor({ flow, wakesAt, concurrencyKey }, pausedFlows) {
  if (pausedFlows.includes(flow)) return "its flow to be unpaused";
  if (wakesAt && Date.parse(wakesAt) > Date.now()) return "its time";
  if (typeof concurrencyKey !== "string") return "its turn";
  return concurrencyKey ? `a place under the key ${concurrencyKey}` : "a place";
}

/** @type {Page} */
export function queuesPage() {
  const resource = new Resource(() =>
    Promise.all([read.runs({ status: "queued", limit: LOOKED_AT }), read.flows(), read.attention()]),
  );

  /** @param {[Api["RunPage"], Api["FlowList"], Api["Attention"]]} data */
  const draw = ([page, { paused }, { blocking = [] }]) => {
    if (page.runs.length === 0)
      return empty(
        "No run is queued",
        "Runs wait here for a place under their flow's concurrency, for their time, or for an unpause.",
      );
    const queues = Map.groupBy(page.runs, (run) => `${run.flow} ${reasonFor(run, paused)}`);
    const rows = [...queues.values()].map((runs) => {
      const oldest = runs[runs.length - 1];
      const flow = link(oldest.flow, ["runs"], { status: "queued", flow: oldest.flow });
      return [flow, reasonFor(oldest, paused), count(runs.length), link(time(oldest.startedAt), ["runs", oldest.id])];
    });
    const total = `${page.countIsCapped ? "More than " : ""}${plural(page.count ?? 0, "run")} queued.`;
    return [
      h("p.soft.total", total, page.cursor && ` The table has only the newest ${count(LOOKED_AT)}.`),
      table("Queues", ["Flow", "Each waits for", "Runs", "Oldest"], rows),
      blocking.length > 0 && section("Held up by a parked run", list(blocking.map(blockerRow))),
    ];
  };
  return () => [heading("Queues"), resource.view(draw)];
}
