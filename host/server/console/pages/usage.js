// What the tenant's attempts have cost.

import { h } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { count, duration, time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { filterBar } from "../lib/paging.js";
import { read } from "../lib/read.js";
import { empty, heading, table } from "../lib/widgets.js";

const REFRESH_MS = 15_000;
const GROUPS = /** @type {const} */ ([
  ["flow", "Flow"],
  ["component", "Component"],
  ["owner", "Owner"],
]);

/** @type {Page} */
export function usagePage(route) {
  const { query } = route;
  const filters = {
    by: query.get("by") ?? "flow",
    since: query.get("since") ?? "30d",
    until: query.get("until") ?? "",
  };
  const form = new Form(filters);
  const resource = new Resource(() => read.usage(filters), { everyMs: REFRESH_MS });
  const groups = GROUPS.filter(([name]) => filters.by.split(",").includes(name));

  /** @param {Api["Usage"]} usage */
  const draw = ({ rows, since, until }) => {
    const cells = rows
      .toSorted((a, b) => b.fuel - a.fuel)
      .map((row) => [
        ...groups.map(([name]) => row[name] || h("span.soft", "none")),
        count(row.attempts),
        count(row.fuel),
        duration(row.ms),
      ]);
    return [
      h("p.soft.total", since && ["From ", time(since)], until ? [" until ", time(until)] : " until now"),
      rows.length > 0
        ? table("Usage", [...groups.map(([, title]) => title), "Attempts", "Fuel", "Time"], cells)
        : empty("No attempt was made in this time"),
    ];
  };
  const fields = () => [
    form.select("by", "By", [
      ...GROUPS.map(([name]) => /** @type {[string, string]} */ ([name, name])),
      ["flow,component", "flow and component"],
    ]),
    form.line("since", "Since", { hint: "such as 30d", required: true }),
    form.line("until", "Until", { hint: "optional" }),
  ];
  return () => [heading("Usage"), filterBar(route, fields(), () => form.values), resource.view(draw)];
}
