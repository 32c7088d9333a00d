// The first page: what needs a person, grouped by cause.

import { resumeAll } from "./actions.js";
import { canOperate, get } from "./api.js";
import { badge, empty, h, link, list, time } from "./dom.js";

function cause({ count, newest: { id, flow, error, startedAt } }, tone, which, canResume) {
  const filters = { ...which, flow, step: error?.step, code: error?.code };
  return h(
    ".pad.row",
    h(`span.count.${tone}`, count.toLocaleString()),
    h(
      ".grow",
      h(".row", h("strong", flow, error?.step && ` › ${error.step}`), error && badge(error.class, error.code)),
      h("p", error?.message.slice(0, 300)),
      h("p.soft", "Newest started ", time(startedAt)),
    ),
    count === 1 ? link(`runs/${id}`, "Open the run") : link("runs", "List the runs", filters),
    canResume && canOperate() && h("button", { click: () => resumeAll(filters, count) }, count === 1 ? "Resume" : "Resume all"),
  );
}

const fallingBack = ({ flow, step, count, run, at }) =>
  h(
    ".pad.row",
    h("span.count.degraded", count.toLocaleString()),
    h(".grow", h("strong", `${flow} › ${step}`), h("p.soft", "Last ", time(at))),
    link(`runs/${run}`, "Open the latest run"),
  );

export const attention = {
  isLive: true,
  load: () => get(["attention"]),
  draw({ parked, failed, unsettled, degraded }) {
    const inDoubt = ({ newest }) => newest.error?.inDoubt === true;
    const rows = (causes, ...how) => causes.map((group) => cause(group, ...how));
    const sections = [
      ["In doubt", "A write was cut short. Find out what happened, then resolve the run.", rows(parked.filter(inDoubt), "failed", { status: "parked" })],
      ["Parked", "Fix the cause, then resume.", rows(parked.filter((group) => !inDoubt(group)), "parked", { status: "parked" }, true)],
      ["Failed", "Resume those that undid nothing, and rerun the others.", rows(failed, "failed", { status: "failed" }, true)],
      ["Unsettled", "A step began an outside write and did not succeed.", rows(unsettled, "parked", { unsettled: true })],
      ["Running degraded", "Fallbacks that answered on this host in the last hour.", degraded.map(fallingBack)],
    ].filter(([, , rows]) => rows.length);
    return [
      h("h1", "What needs a person"),
      sections.map(([title, help, rows]) => h("section", h("h2", title, h("span.soft", ` · ${help}`)), list(rows))),
      !sections.length && h("section.below", empty("Nothing does", "No run is parked or failed, and no step is degraded. ", link("runs", "See all runs"))),
    ];
  },
};
