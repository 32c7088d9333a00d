// The list of flows.

import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { session } from "../lib/session.js";
import { badge, empty, heading, link, linkButton, list, row } from "../lib/widgets.js";

const REFRESH_MS = 5000;

/** @param {Api["FlowList"]} list */
function draw({ flows, paused }) {
  const rows = [...Map.groupBy(flows, ({ name }) => name)].map(([name, [newest]]) =>
    row(
      name,
      [
        h(".row", h("strong", link(name, ["flows", name])), paused.includes(name) && badge("parked", "paused")),
        h("p.soft", Object.keys(newest.components).join(", ")),
      ],
      h("span.soft", `version ${newest.version} · `, time(newest.deployedAt)),
    ),
  );
  return list(
    rows,
    empty("No flow yet", h("code", "stepbox deploy flow.yaml"), " uploads a flow's components and deploys it."),
  );
}

/** @type {Page} */
export function flowsPage() {
  const resource = new Resource(read.flows, { everyMs: REFRESH_MS });
  return () => [
    heading("Flows", undefined, session.isAdmin && linkButton("Deploy a flow", ["deploy"])),
    resource.view(draw),
  ];
}
