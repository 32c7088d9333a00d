// Flows: their versions, a start form, and every way that a run can end.

import { canOperate, get, post } from "./api.js";
import { badge, compact, duration, empty, h, link, list, plural, time, to } from "./dom.js";
import { fields, form } from "./form.js";
import { graph } from "./graph.js";

const SHOWN_ENDINGS = 100;

export const flows = {
  load: () => get(["flows"]),
  draw({ flows }) {
    const row = ([name, [newest]]) =>
      h(
        ".pad.row",
        h(".grow", h("strong", link(`flows/${name}`, name)), h("p.soft", Object.keys(newest.components).join(", ") || "no components")),
        h("span.soft", `version ${newest.version} · `, time(newest.deployedAt)),
      );
    const none = empty("No flow yet", h("code", "stepbox deploy flow.yaml"), " uploads a flow's components and deploys it.");
    return [h("h1", "Flows"), h(".below", flows.length ? list([...Map.groupBy(flows, ({ name }) => name)].map(row)) : none)];
  },
};

function ending({ status, standing, undone, inDoubt, path }) {
  const exposed = status === "failed" && standing.length > 0;
  const steps = (label, ids, tone = "soft") => ids.length > 0 && h(`span.${tone}`, `${label}: ${ids.join(", ")}`);
  const writes = [steps("standing", standing, exposed ? "problem.error" : "soft"), steps("undone", undone), steps("in doubt", inDoubt, "problem.parked")];
  const summary = h("summary.row", badge(status), writes.some(Boolean) ? writes : h("span.soft", "no writes"));
  return h("details.pad", { open: exposed }, summary, h("ol.ways", path.map((move) => h("li", move))));
}

function endings({ endings, bounds, worstCase: { seconds, fuel, perRound } }) {
  const longest = seconds == null ? "no limit on time" : duration(seconds * 1000);
  return [
    h("h2", plural(endings.length, "way"), " to end", endings.length > SHOWN_ENDINGS && h("span.soft", ` · the first ${SHOWN_ENDINGS}`)),
    list(endings.slice(0, SHOWN_ENDINGS).map(ending)),
    h("p.soft", `Worst case: ${longest}, and ${compact(fuel)} fuel`, perRound && ", counting each loop and fan-out once", "."),
    bounds.map((bound) => h("p.soft", `Not complete: ${bound}.`)),
  ];
}

function schedule({ cron, timezone, nextTick }) {
  return h(".pad.row", h(".grow", h("code", cron), h("span.soft", ` ${timezone}`)), h("span.soft", nextTick ? ["next ", time(nextTick)] : "off"));
}

function starter(name, input) {
  const [controls, read] = fields(input);
  const start = async () => {
    location.hash = to(`runs/${(await post(["flows", name, "runs"], read())).id}`);
  };
  return [h("h2", "Start a run"), h(".card.pad", form(controls, "Start", start))];
}

export const flow = {
  async load(name, { version }) {
    const parts = [[], ["graph"], ["endings"]].map((more) => get(["flows", name, ...more], { version }));
    const [info, shape, found, { flows }] = await Promise.all([...parts, get(["flows"])]);
    return { info, shape, found, versions: flows.filter((other) => other.name === name) };
  },
  draw({ info: { name, version, ...info }, shape, found, versions }) {
    const pin = ([component, digest]) => h(".pad.row", h(".grow", link(`components/${component}`, component)), h("code.soft", digest.slice(0, 19)));
    const other = ({ version: number, deployedAt }) =>
      h(".pad.row", h(".grow", number === version ? h("strong", `version ${number}`) : link(`flows/${name}`, `version ${number}`, { version: number })), h("span.soft", time(deployedAt)));
    const pins = Object.entries(info.components);
    const schedules = info.schedules.length > 0 && [h("h2", "Schedules"), list(info.schedules.map(schedule))];
    return [
      h(".row", h(".row.grow", h("h1", name), badge(info.class), h("span.soft", `version ${version}`)), link("runs", "Its runs", { flow: name })),
      info.diagnostics.map(({ code, message, help }) => h(".notice.parked", h("strong", code), h("p", message), h("p.soft", help))),
      h(
        ".columns",
        h("section", h("h2", "Steps"), graph(shape), schedules, pins.length > 0 && [h("h2", "Pinned components"), list(pins.map(pin))], h("h2", "Versions"), list(versions.map(other))),
        h("section", canOperate() && version === versions[0].version && starter(name, shape.input), endings(found), h("h2", "Source"), h(".card.pad", h("pre", { tabindex: 0 }, info.source))),
      ),
    ];
  },
};
