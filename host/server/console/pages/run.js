// One run: what it needs, what has gone wrong in it, its path and its history.

import { graphView } from "../flow/graph.js";
import { messageOf, unlessMissing } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, shortDigest, time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { session } from "../lib/session.js";
import { valueView } from "../lib/values.js";
import {
  badge,
  button,
  empty,
  facts,
  failureBadge,
  heading,
  joined,
  link,
  list,
  notice,
  row,
  section,
} from "../lib/widgets.js";
import { parkedCard, unsettledCards, waitCard } from "../run/decisions.js";
import { History } from "../run/history.js";
import { confirmOperation, obstacleToResume, operationNamed, operationsFor } from "../run/operations.js";
import { entryName, hasEnded, outcomesOf, placeOf, rerunOf, writesLeftStanding } from "../run/words.js";

/**
 * @typedef {object} RunState
 * @property {Api["Run"]} run
 * @property {Api["RunOverview"]} overview
 * @property {Api["Shape"] | null} graph Null if its flow has been deleted.
 * @property {Api["FlowInfo"] | null} newest The version that a rerun would have.
 * @property {Api["Visit"][]} parked
 * @property {Api["Visit"][]} waits
 * @property {unknown} obstacle Why a resume would be refused.
 */

/** Of parked entries, and of waits. The next ones show as these are dealt with. */
const MAX_CARDS = 20;
const TROUBLES = ["failed", "not-undone", "timed-out", "degraded"];
const TROUBLES_AT_FIRST = 5;
const STEPS_AT_FIRST = 30;

/**
 * @param {Api["Run"]} run
 * @param {Api["RunOverview"]} overview
 * @param {"parked" | "waiting"} status
 */
async function readEntries(run, overview, status) {
  // An entry is parked too while its compensation is, which the overview calls `undo-parked`.
  const places = overview.notable.filter(({ outcome }) => outcome.endsWith(status)).map(({ place }) => place);
  const entries = [];
  for (const place of places.slice(0, MAX_CARDS)) {
    entries.push((await read.history(run.id, place, 1)).steps[0]);
  }
  // The run may have moved on between the reads.
  return entries.filter((entry) => entry?.status === status);
}

/**
 * It stays the same for as long as the run's history must, and is undefined while that can change by itself. Even a
 * parked run can have branches that go on.
 * @param {Api["Run"] | undefined} run
 */
function restingState(run) {
  return run && hasEnded(run) ? JSON.stringify([run.status, run.stepCount, run.error, run.actions.at(-1)]) : undefined;
}

/**
 * @param {Api["Run"]} run
 * @returns {Promise<Pick<RunState, "overview" | "parked" | "waits">>}
 */
async function readHistory(run) {
  const overview = await read.overview(run.id);
  return {
    overview,
    parked: hasEnded(run) ? [] : await readEntries(run, overview, "parked"),
    waits: run.awaiting.length > 0 ? await readEntries(run, overview, "waiting") : [],
  };
}

/**
 * @param {string} id
 * @param {RunState | undefined} last What cannot have changed is taken from it.
 * @returns {Promise<RunState>}
 */
async function readRun(id, last) {
  const run = await read.run(id);
  const isSame = restingState(run) !== undefined && restingState(run) === restingState(last?.run);
  const mayResume = session.canOperate && operationNamed("resume").suits(run);
  return {
    ...(last && isSame ? last : await readHistory(run)),
    run,
    graph: last?.graph ?? (await unlessMissing(read.graph(run.flow, run.version))),
    newest: hasEnded(run) ? await unlessMissing(read.flow(run.flow)) : null,
    obstacle: mayResume ? await obstacleToResume(id) : undefined,
  };
}

/** @param {RunState} state */
function buttons({ run, newest, obstacle, parked }) {
  /** @type {Record<string, boolean>} */
  const isRefused = {
    resume: obstacle !== undefined,
    rerun: !newest,
    // The error of a run that version 0.1 parked does not say that it is a compensation's.
    cancel: run.status === "parked" && parked.length > 0 && parked.every((entry) => entry.compensation),
  };
  const possible = operationsFor([run]).filter(({ name }) => !isRefused[name]);
  return possible.map((operation) =>
    button(operation.label, () => confirmOperation(operation, run, newest?.version), {
      style: operation.name === "resume" ? "primary" : undefined,
    }),
  );
}

/** @param {Api["Run"]} run */
function runFacts(run) {
  const rerun = rerunOf(run);
  const labels = Object.entries(run.labels ?? {}).map((pair) =>
    link(pair.join("="), ["runs"], { label: pair.join("=") }),
  );
  const plugins = (run.plugins ?? []).map(({ name, owner, version, digest }) =>
    digest
      ? [link(`${name}/${owner}`, ["plugins", name, owner]), ` version ${version} (${shortDigest(digest)})`]
      : `${name}/${owner} has none, so the default ran`,
  );
  return facts([
    ["Run", h("code", run.id)],
    ["Flow", link(`${run.flow}, version ${run.version}`, ["flows", run.flow], { version: run.version })],
    ["Started", time(run.startedAt)],
    ["Took", run.endedAt && duration(Date.parse(run.endedAt) - Date.parse(run.startedAt) || 1)],
    ["Key of its start", run.key && h("code", run.key)],
    ["Concurrency key", typeof run.concurrencyKey === "string" && h("code", run.concurrencyKey || '""')],
    ["Labels", labels.length > 0 && joined(labels)],
    ["Plug-ins", plugins.length > 0 && joined(plugins)],
    ["Comes from", run.origin && link(run.origin, ["runs", run.origin])],
    ["Run again as", rerun && link(rerun, ["runs", rerun])],
    ["Dismissed", run.dismissedAt && time(run.dismissedAt)],
  ]);
}

/** @param {RunState} state */
function causeNotice({ run: { status, error }, parked }) {
  if (!error || parked.length > 0) return undefined;
  const where = error.step ? ` at ${placeOf(error)}` : "";
  const titles = { parked: `Parked${where}`, failed: `Failed${where}` };
  const title = status === "parked" || status === "failed" ? titles[status] : `A failure${where} was handled`;
  return notice(status === "failed" ? "failed" : "parked", title, h("p", failureBadge(error), ` ${error.message}`));
}

/** @param {Api["Run"]} run */
function waitingNotices({ status, beginsAt, awaitingEvents = [] }) {
  const events = awaitingEvents.map((path) => {
    const [name, ...key] = path.split("/");
    return link(path, ["events"], { name, key: key.join("/") });
  });
  return [
    status === "queued" &&
      notice(
        "queued",
        "It has not begun",
        h(
          "p",
          beginsAt ? ["It is to begin at ", time(beginsAt), "."] : ["It is in a ", link("queue", ["queues"]), "."],
        ),
      ),
    events.length > 0 && notice("waiting", "It waits for an event", h("p", joined(events))),
  ];
}

/**
 * Entries that went wrong, also in a run that completed.
 * @param {Api["Run"]} run
 * @param {Api["RunOverview"]} overview
 * @param {History} history
 */
function troubleNotice(run, { steps, notable }, history) {
  const troubles = notable.filter(({ outcome }) => TROUBLES.includes(outcome));
  const isOnlyTheCause = troubles.length === 1 && run.status === "failed" && entryName(troubles[0]) === run.error?.step;
  if (troubles.length === 0 || isOnlyTheCause) return undefined;
  const total = steps
    .flatMap(outcomesOf)
    .reduce((sum, [outcome, entries]) => sum + (TROUBLES.includes(outcome) ? entries : 0), 0);
  const rows = troubles.map((entry) =>
    h(
      ".row.trouble",
      { key: entry.place },
      h("p.grow", h("strong", entryName(entry)), " ", badge(entry.outcome), entry.message && ` ${entry.message}`),
      button("Show", () => history.show(entry.place), { about: entryName(entry) }),
    ),
  );
  const others = rows.slice(TROUBLES_AT_FIRST);
  return notice(
    troubles.some(({ outcome }) => outcome === "failed") ? "failed" : "parked",
    `${count(total)} of its entries did not go as planned`,
    rows.slice(0, TROUBLES_AT_FIRST),
    others.length > 0 && h("details", h("summary", `${count(others.length)} more`), others),
    total > troubles.length && h("p.soft", `The history has the other ${count(total - troubles.length)}.`),
  );
}

/**
 * Unlike the graph, it has the steps of child flows, and those that were added.
 * @param {RunState} state
 * @param {History} history
 */
function stepList({ overview, graph }, history) {
  const rows = overview.steps.map((step) => {
    const outcomes = outcomesOf(step);
    const isOne = outcomes.length === 1 && outcomes[0][1] === 1;
    const isAdded = graph && !graph.nodes.some(({ id }) => id === step.id);
    const origin = step.id.includes("/") ? "in a child flow" : isAdded && "added by a step";
    const badges = outcomes.map(([outcome, entries]) =>
      badge(outcome, isOne ? undefined : `${count(entries)} ${outcome.replace("-", " ")}`),
    );
    const name = h("button.plain", { onclick: () => history.show(step.place) }, step.id);
    return row(step.id, [name, origin && h("span.soft", ` ${origin}`)], badges);
  });
  const others = rows.slice(STEPS_AT_FIRST);
  return [
    list(rows.slice(0, STEPS_AT_FIRST)),
    others.length > 0 && h("details.below", h("summary", `${count(others.length)} more`), list(others)),
  ];
}

/** @param {Api["Run"]} run */
function actionList({ actions }) {
  const rows = actions.map(({ action, by, at }, index) =>
    row(index, [action, by && ` by ${by}`], h("span.soft", time(at))),
  );
  return rows.length > 0 && section("What people did", list(rows));
}

/** @type {Page} */
export function runPage({ path: [, id] }) {
  /** @type {RunState | undefined} */
  let last;
  const resource = new Resource(async () => {
    last = await readRun(id, last);
    return last;
  });
  const history = new History(id, () => restingState(resource.data?.run));

  /** @param {RunState} state */
  const draw = (state) => {
    const { run, overview, graph, parked, waits, obstacle } = state;
    return [
      heading(run.flow, badge(run.status), buttons(state)),
      runFacts(run),
      writesLeftStanding(run).map((step) => notice("failed", `The write of ${step} took effect, and was not undone`)),
      causeNotice(state),
      parked.map((entry) => parkedCard(run, entry, graph)),
      obstacle ? h("p.soft.below", `It cannot be resumed. ${messageOf(obstacle)}`) : undefined,
      waits.map((wait) => waitCard(run, wait, graph)),
      waits.length === MAX_CARDS &&
        h("p.soft", `These are its first ${MAX_CARDS} waits. Any others show as these are answered.`),
      unsettledCards(run, parked),
      waitingNotices(run),
      troubleNotice(run, overview, history),
      h(
        ".columns",
        h(
          "div",
          section("Path", graph ? graphView(graph, { run, overview }) : empty("Its flow has been deleted")),
          overview.steps.length > 0 && section("Steps", stepList(state, history)),
        ),
        h(
          "div",
          section("History", history.view(run, graph)),
          section(
            "Data",
            h(
              ".card.pad",
              valueView("Input", run, "input", true),
              valueView("Record", run, "record"),
              valueView("Output", run, "output", true),
            ),
          ),
          actionList(run),
        ),
      ),
    ];
  };
  return () => [!resource.data && heading(`Run ${id}`), resource.view(draw)];
}
