// The list of runs, with its filters and with actions on those that are ticked.

import { buttons } from "./actions.js";
import { canOperate, get } from "./api.js";
import { badge, empty, h, link, list, plural, time, to } from "./dom.js";
import { labelled } from "./form.js";

const STATUSES = ["queued", "running", "waiting", "parked", "completed", "failed", "cancelled"];

function filters(query) {
  const text = (name, placeholder) => h("input", { name, value: query[name], placeholder, id: `filter-${name}` });
  const choice = (name, options) =>
    h("select", { name }, options.map(([value, label]) => h("option", { value, selected: value === query[name] }, label)));
  const submit = (event) => {
    event.preventDefault();
    location.hash = to("runs", Object.fromEntries(new FormData(event.target)));
  };
  return h(
    "form.filters",
    { submit },
    labelled("Status", choice("status", [["", "any"], ...STATUSES.map((status) => [status, status])])),
    labelled("Flow", text("flow")),
    labelled("Failed step", text("step")),
    labelled("Error code", text("code")),
    labelled("Since", text("since", "2h")),
    labelled("Writes", choice("unsettled", [["", "any"], ["true", "unsettled"]])),
    h("button", "Filter"),
  );
}

function table(runs) {
  const bar = h(".row.grow");
  const update = () => {
    const chosen = runs.filter((_, n) => boxes[n].checked);
    bar.replaceChildren(h("span.soft", chosen.length ? `${plural(chosen.length, "run")} chosen` : "Choose runs to act on them"), ...buttons(chosen));
  };
  const box = (label, change) => h("input", { type: "checkbox", "aria-label": label, change });
  const boxes = runs.map((run) => box(`Choose run ${run.id}`, update));
  const all = box("Choose all", () => {
    for (const each of boxes) each.checked = all.checked;
    update();
  });
  update();
  const row = ({ id, flow, status, startedAt, error }, n) =>
    h(
      ".pad.row",
      canOperate() && boxes[n],
      h(
        ".grow",
        h(".row", h("a", { href: to(`runs/${id}`), id }, h("code", id)), h("strong", flow), badge(status)),
        error && h("p.soft", error.step && `${error.step}: `, error.message.slice(0, 200)),
      ),
      h("span.soft", time(startedAt)),
    );
  return list([canOperate() && h(".pad.row", all, bar), runs.map(row)]);
}

export const runs = {
  isLive: true,
  load: async (_, query) => ({ query, ...(await get(["runs"], query)) }),
  draw({ query, runs, cursor }) {
    const none = Object.keys(query).length
      ? empty("No run matches", link("runs", "Clear the filters"))
      : empty("No run yet", "Start one from its ", link("flows", "flow"), ", or with ", h("code", "stepbox start FLOW"), ".");
    return [h("h1", "Runs"), filters(query), runs.length ? table(runs) : none, cursor && h("p.below", link("runs", "Older runs", { ...query, cursor }))];
  },
};
