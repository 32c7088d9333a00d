// One version of a flow. The page stays on that version, and says so when a newer one is deployed.

import { childrenOf, diagnosticsView } from "../flow/changes.js";
import { activityChart } from "../flow/chart.js";
import { endingsView } from "../flow/endings.js";
import { graphView } from "../flow/graph.js";
import { confirmDeleteFlow, confirmPause, confirmRollback } from "../flow/operations.js";
import { StartForm } from "../flow/start.js";
import { h } from "../lib/dom.js";
import { shortDigest, time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { session } from "../lib/session.js";
import { badge, button, heading, link, linkButton, list, notice, preformatted, row, section } from "../lib/widgets.js";

const REFRESH_MS = 5000;
const SHOWN_VERSIONS = 10;

/**
 * A flow's name for a component need not be the upload's, so the upload is found by its digest.
 * @param {Api["FlowInfo"]} flow
 * @param {Api["Component"][]} uploads
 */
function pinRows(flow, uploads) {
  const components = Object.entries(flow.components).map(([alias, digest]) => {
    const same = uploads.filter((upload) => upload.digest === digest);
    const upload = same.find(({ name }) => name === alias) ?? same.at(0);
    const target =
      upload &&
      link(`${upload.name} version ${upload.version}`, ["components", upload.name], { version: upload.version });
    return row(`component ${alias}`, [h("strong", alias), " is ", target], h("code.soft", shortDigest(digest)));
  });
  const children = childrenOf(flow).map(([alias, [name, version]]) =>
    row(`flow ${alias}`, [
      h("strong", alias),
      " is the flow ",
      link(`${name} version ${version}`, ["flows", name], { version }),
    ]),
  );
  const plugins = (flow.plugins ?? []).map((name) =>
    row(`plug-in ${name}`, [h("strong", name), " is each owner's ", link("plug-in", ["plugins", name])]),
  );
  return [...components, ...children, ...plugins];
}

/**
 * @param {Api["FlowInfo"]} flow
 * @param {Api["Shape"]} graph
 */
function triggerRows({ schedules = [] }, { triggers = [] }) {
  const crons = schedules.map(({ cron, timezone, nextTick }, index) =>
    row(
      index,
      [h("code", `cron ${cron}`), h("span.soft", ` ${timezone}`)],
      h("span.soft", nextTick ? ["next at ", time(nextTick)] : "off"),
    ),
  );
  const others = triggers.filter((trigger) => !trigger.startsWith("cron "));
  return [...crons, ...others.map((trigger, index) => row(crons.length + index, h("code", trigger)))];
}

/**
 * @param {Api["FlowVersion"][]} versions
 * @param {number} shown
 */
function versionList(versions, shown) {
  const rows = versions.map(({ name, version, deployedAt }) =>
    row(
      version,
      version === shown ? h("strong", `Version ${version}`) : link(`Version ${version}`, ["flows", name], { version }),
      h("span.soft", time(deployedAt)),
    ),
  );
  const older = rows.slice(SHOWN_VERSIONS);
  return [
    list(rows.slice(0, SHOWN_VERSIONS)),
    older.length > 0 && h("details.below", h("summary.soft", "Older versions"), list(older)),
  ];
}

/**
 * @param {Api["FlowInfo"]} flow
 * @param {boolean} isNewest
 */
function buttons(flow, isNewest) {
  const { name, version, paused = false } = flow;
  return [
    linkButton("Its runs", ["runs"], { flow: name }),
    session.canOperate && button(paused ? "Unpause" : "Pause", () => confirmPause(name, paused)),
    session.isAdmin && [
      linkButton("Edit", ["deploy"], { flow: name, version }),
      !isNewest && button("Roll back to this", () => confirmRollback(flow)),
      button("Delete", () => confirmDeleteFlow(name)),
    ],
  ];
}

/**
 * All that is read once for a version.
 * @param {Api["FlowInfo"]} flow
 */
async function readFixedParts(flow) {
  const [graph, { components }] = await Promise.all([read.graph(flow.name, flow.version), read.components()]);
  const endings = new Resource(() => read.endings(flow.name, flow.version), { everyMs: null });
  return {
    version: flow.version,
    graph,
    drawing: graphView(graph),
    uploads: components,
    endings,
    start: new StartForm(flow, graph.input.value),
  };
}

/** @type {Page} */
export function flowPage({ path: [, name], query }) {
  /** @type {Awaited<ReturnType<typeof readFixedParts>> | undefined} */
  let fixed;
  const readAll = async () => {
    const [flow, { flows }] = await Promise.all([
      read.flow(name, fixed?.version ?? query.get("version")),
      read.flows(),
    ]);
    const parts = fixed ?? (await readFixedParts(flow));
    fixed ??= parts;
    return { ...fixed, flow, versions: flows.filter((other) => other.name === name) };
  };
  const resource = new Resource(readAll, { everyMs: REFRESH_MS });
  const chart = activityChart(name);

  /** @param {Awaited<ReturnType<typeof readAll>>} state */
  const draw = ({ flow, versions, graph, drawing, uploads, endings, start }) => {
    const newest = versions[0]?.version ?? flow.version;
    const isNewest = flow.version === newest;
    const pins = pinRows(flow, uploads);
    const triggers = triggerRows(flow, graph);
    const canStart = session.canOperate && (isNewest || start.isInDoubt);
    return [
      heading(name, [badge(flow.class), h("span.soft", `version ${flow.version}`)], buttons(flow, isNewest)),
      !isNewest &&
        notice(
          "parked",
          `This is version ${flow.version}. Only the newest can be started. `,
          link(`Show version ${newest}`, ["flows", name], { version: newest }),
        ),
      !canStart && start.refusal && notice("failed", "No run was started. ", start.refusal),
      flow.paused &&
        notice(
          "parked",
          "It is paused. ",
          "Its schedules are off, and new starts are ",
          link("queued", ["queues"]),
          ".",
        ),
      diagnosticsView(flow.diagnostics, { text: flow.source }),
      h(
        ".columns",
        h(
          "div",
          section("Steps", drawing),
          triggers.length > 0 && section("Triggers", list(triggers)),
          pins.length > 0 && section("What it runs", list(pins)),
          section("Versions", versionList(versions, flow.version)),
        ),
        h(
          "div",
          canStart && section("Start a run", h(".card.pad", start.view())),
          chart(),
          section("Endings", endings.view(endingsView)),
          section("Source", h(".card.pad", preformatted(flow.source))),
        ),
      ),
    ];
  };
  return () => [!resource.data && heading(name), resource.view(draw)];
}
