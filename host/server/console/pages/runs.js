// The list of runs, with its filters, and operations on those that are ticked or on all that match.

import { unlessMissing } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { Form, plainChoices } from "../lib/form.js";
import { count, plural, shortened, time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { cursorOf, filterBar, pager } from "../lib/paging.js";
import { read } from "../lib/read.js";
import { session } from "../lib/session.js";
import { badge, button, empty, heading, joined, link, list } from "../lib/widgets.js";
import { confirmBulk } from "../run/bulk.js";
import { operationsFor } from "../run/operations.js";
import { matchingRuns } from "../run/plan.js";
import { placeOf } from "../run/words.js";

const STATUSES = ["queued", "running", "waiting", "parked", "completed", "failed", "cancelled"];
const FILTERS = ["status", "flow", "key", "step", "code", "since", "unsettled"];
const PAGE = 50;
const RUN_ID = /^[0-9a-f]{16}$/;

/**
 * @param {Route} route
 * @returns {Query}
 */
function filtersOf({ query }) {
  return { ...Object.fromEntries(FILTERS.map((name) => [name, query.get(name)])), label: query.getAll("label") };
}

/**
 * @param {Route} route
 * @param {Form} form
 */
function filterView(route, form) {
  // An address can name several statuses at once.
  const statuses = [...new Set([...STATUSES, route.query.get("status") || STATUSES[0]])];
  const fields = [
    form.select("status", "Status", [["", "any"], ...plainChoices(statuses)]),
    form.line("flow", "Flow"),
    form.line("key", "Run id or idempotency key"),
    form.text("label", "Labels", { hint: "name=value" }),
    form.line("step", "Failed step"),
    form.line("code", "Error code"),
    form.line("since", "Since", { hint: "such as 2h" }),
    form.select("unsettled", "Writes", [
      ["", "any"],
      ["true", "unsettled"],
    ]),
  ];
  const typed = () =>
    Object.fromEntries(FILTERS.map((name) => [name, name === "key" ? form.get(name) : form.get(name).trim()]));
  return filterBar(route, fields, () => ({
    ...typed(),
    label: form
      .get("label")
      .split("\n")
      .map((line) => line.trim()),
  }));
}

/** @param {Api["RunSummary"]} run */
function remarksOn({ status, error, awaiting = [], awaitingEvents = [], wakesAt, labels = {}, dismissedAt }) {
  const isCause = status === "parked" || status === "failed";
  const remarks = [
    error && `${isCause ? "" : "handled: "}${error.step ? `${placeOf(error)}: ` : ""}${shortened(error.message, 200)}`,
    awaiting.length > 0 && `waits for the signal ${[...new Set(awaiting)].join(", ")}`,
    awaitingEvents.length > 0 && `waits for the event ${awaitingEvents.join(", ")}`,
    wakesAt && ["due at ", time(wakesAt)],
    dismissedAt && "dismissed",
    ...Object.entries(labels).map((pair) => pair.join("=")),
  ];
  return h("p.soft", joined(remarks, " · "));
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @param {() => void} onchange
 */
function tickBox(label, checked, onchange) {
  return session.canOperate && h("input", { type: "checkbox", "aria-label": label, checked, onchange });
}

/**
 * What looks like a run's id, and is no run's key, is taken as one.
 * @param {Route} route
 * @returns {Promise<Api["RunPage"]>}
 */
async function readPage(route) {
  const page = await read.runs({ ...filtersOf(route), cursor: cursorOf(route), limit: PAGE });
  const id = route.query.get("key")?.trim() ?? "";
  const run = page.runs.length === 0 && RUN_ID.test(id) && (await unlessMissing(read.run(id)));
  return run ? { runs: [run], count: 1 } : page;
}

/** @type {Page} */
export function runsPage(route) {
  const filters = filtersOf(route);
  const isFiltered = Object.values(filters).flat().some(Boolean);
  const form = new Form({ ...Object.fromEntries(route.query), label: route.query.getAll("label").join("\n") });
  const resource = new Resource(() => readPage(route));
  /** @type {Set<string>} */
  const ticked = new Set();
  /** While any is ticked the rows stand still, so that none moves from under the pointer. @type {Api["RunSummary"][]} */
  let rows = [];
  let isAllMatching = false;

  /**
   * @param {Api["RunSummary"][]} runs
   * @param {boolean} isTicked
   */
  const tick = (runs, isTicked) => {
    isAllMatching = false;
    for (const { id } of runs) {
      if (isTicked) ticked.add(id);
      else ticked.delete(id);
    }
  };

  /** @param {Api["RunPage"]} page */
  const toolbar = (page) => {
    const chosen = rows.filter(({ id }) => ticked.has(id));
    const isWholePage = chosen.length === rows.length;
    const findRuns = isAllMatching ? () => matchingRuns(filters) : async () => chosen;
    const chooseAll = () => {
      isAllMatching = true;
    };
    const choice = isAllMatching ? "All that match are chosen" : `${plural(chosen.length, "run")} chosen`;
    return h(
      ".pad.row.toolbar",
      { key: "toolbar" },
      tickBox("Choose all on this page", isWholePage, () => tick(rows, !isWholePage)),
      h(
        "span.soft.grow",
        chosen.length > 0 ? choice : "Tick runs to act on them. Open a run to resolve it or to send a signal.",
      ),
      isWholePage &&
        !isAllMatching &&
        isFiltered &&
        (page.count ?? 0) > rows.length &&
        button("Choose all that match", chooseAll),
      operationsFor(chosen).map((operation) =>
        button(operation.label, () => confirmBulk(operation, findRuns, () => tick(rows, false))),
      ),
    );
  };

  /**
   * @param {Api["RunSummary"]} run
   * @param {boolean} isCurrent Whether it is still on this page, so that its status is known.
   */
  const runRow = (run, isCurrent) =>
    h(
      ".pad.row",
      { key: run.id },
      tickBox(`Choose run ${run.id}`, ticked.has(run.id), () => tick([run], !ticked.has(run.id))),
      h(
        ".grow",
        h(
          ".row",
          link(h("code", run.id), ["runs", run.id]),
          h("strong", run.flow),
          isCurrent ? badge(run.status) : badge("plain", `was ${run.status}; no longer on this page`),
        ),
        remarksOn(run),
      ),
      h("span.soft", time(run.startedAt)),
    );

  /** @param {Api["RunPage"]} page */
  const draw = (page) => {
    rows = ticked.size > 0 ? rows.map((run) => page.runs.find(({ id }) => id === run.id) ?? run) : page.runs;
    const none = isFiltered
      ? empty("No run matches", link("Clear the filters", ["runs"]))
      : empty(
          "No run yet",
          "Start one from its ",
          link("flow", ["flows"]),
          ", or with ",
          h("code", "stepbox start FLOW"),
          ".",
        );
    const total = page.countIsCapped ? `More than ${count(page.count ?? 0)} runs` : plural(page.count ?? 0, "run");
    return [
      h(
        "p.soft.total",
        total,
        isFiltered && (page.count === 1 ? " matches" : " match"),
        ticked.size > 0 && ". The list stands still while runs are ticked.",
      ),
      rows.length > 0
        ? list([session.canOperate && toolbar(page), ...rows.map((run) => runRow(run, page.runs.includes(run)))])
        : none,
      pager(route, page.cursor),
    ];
  };
  return () => [heading("Runs"), filterView(route, form), resource.view(draw)];
}
