// One run: its cause, its path, and the timeline of its attempts.

import { buttons } from "./actions.js";
import { follow, get } from "./api.js";
import { badge, compact, duration, empty, gauge, h, json, link, list, plural, time } from "./dom.js";
import { graph } from "./graph.js";

const part = (title, value) => value != null && [h("h3", title), json(value)];
const text = (title, words) => !!words && [h("h3", title), h("pre", { tabindex: 0 }, words)];

function attempt(label, { ms, fuel, log, error }, limits) {
  const against = (used, limit, show, unit) =>
    h("div", show(used), limit && h("span.soft", ` of ${show(limit)}`), unit, limit && gauge(used / Number(limit.rawJSON ?? limit)));
  return [
    h(`.attempt.${error ? "failed" : "succeeded"}`, h("strong", label), against(ms, limits?.ms, duration), against(fuel, limits?.fuel, compact, " fuel")),
    error && h("p", badge(error.class, `${error.class} · ${error.code}`), " ", error.message),
    text("Log", log),
    error?.detail && h("details", h("summary.soft", "Detail"), h("pre", { tabindex: 0 }, error.detail)),
  ];
}

const work = (visit, limits, fallbackLimits) => [
  visit.nextAttemptAt && h("p.soft", "Waits until ", time(visit.nextAttemptAt)),
  visit.attempts.map((made, n) => attempt(`Attempt ${n + 1}`, made, limits)),
  visit.fallback && attempt("Fallback", visit.fallback, fallbackLimits),
  visit.error && visit.error.code !== visit.attempts.at(-1)?.error?.code && h("p.problem.error", visit.error.message),
  part("Arguments", visit.with),
  part("Output", visit.output),
];

function timeline(run, shape) {
  const spans = run.steps.map(({ attempts, fallback }) => {
    const last = fallback ?? attempts.at(-1);
    return last && [Date.parse((attempts[0] ?? last).startedAt), Date.parse(last.startedAt) + last.ms];
  });
  const start = Date.parse(run.startedAt);
  const whole = Math.max(1, ...spans.map((span) => (span ? span[1] - start : 0)));
  return run.steps.map((visit, n) => {
    const [id, span] = [`step-${run.stepCount - run.steps.length + n}`, spans[n]];
    const node = shape?.nodes.find((node) => node.id === visit.id);
    const notes = [visit.status === "skipped" && node?.condition && `if ${node.condition}`, visit.visit > 1 && `visit ${visit.visit}`, visit.cached && "from the cache", visit.attempts.length > 1 && plural(visit.attempts.length, "attempt")];
    const body = [
      work(visit, node?.limits, node?.fallbackLimits),
      visit.compensation && h(".notice.compensated", h(".row", h("strong", "Compensation"), badge(visit.compensation.status)), work(visit.compensation, node?.compensateLimits)),
    ];
    const summary = h(
      "summary.row",
      { id: `${id}-summary` },
      h("strong", visit.id, visit.item != null && `[${visit.item}]`),
      badge(visit.status),
      h("span.soft.fill", notes.filter(Boolean).join(" · ")),
      span && h(`.span.${visit.status}`, gauge((span[1] - span[0]) / whole, (span[0] - start) / whole)),
    );
    // The id has the status in it, so that a step which fails while it is watched opens by itself.
    return h("details.pad", { id: `${id}-${visit.status}`, open: ["parked", "failed", "degraded"].includes(visit.status) }, summary, body);
  });
}

function notices({ status, error, unsettled, awaiting }) {
  const verb = { parked: "Parked", failed: "Failed" }[status] ?? "A failure was routed";
  return [
    error && h(`.notice.${status === "failed" ? "failed" : "parked"}`, h(".row", h("strong", verb, error.step && ` at ${error.step}`), badge(error.class, `${error.class} · ${error.code}`)), h("p", error.message)),
    unsettled.length > 0 &&
      h(".notice.parked", h("strong", "Unsettled writes"), unsettled.map((write) => h("p", `${write.step} began ${write.effect} `, h("code", write.target), " on ", time(write.at)))),
    awaiting.length > 0 && h(".notice.waiting", `It waits for the signal ${awaiting.join(", ")}.`),
  ];
}

export const run = {
  isLive: true,
  async load(id) {
    const run = await get(["runs", id]);
    // Its flow may have been deleted since.
    const gone = (error) => (error.status === 404 ? null : Promise.reject(error));
    return { run, shape: await get(["flows", run.flow, "graph"], { version: run.version }).catch(gone) };
  },
  watch(id, refresh, signal) {
    const paced = () => refresh().then(() => new Promise((done) => setTimeout(done, 200)));
    // If the stream breaks, the page is still read again every few seconds.
    follow(id, paced, signal).catch(() => {});
  },
  draw({ run, shape }) {
    const earlier = run.stepCount - run.steps.length;
    return [
      h(".row", h(".row.grow", h("h1", run.flow), badge(run.status)), h(".row", buttons([run]))),
      h(
        "p.soft",
        h("code", run.id),
        [" · ", link(`flows/${run.flow}`, `version ${run.version}`, { version: run.version }), " · started ", time(run.startedAt)],
        run.endedAt && ` · took ${duration(Date.parse(run.endedAt) - Date.parse(run.startedAt) || 1)}`,
        run.key && [" · key ", h("code", run.key)],
        run.origin && [" · from ", link(`runs/${run.origin}`, run.origin)],
      ),
      notices(run),
      h(
        ".columns",
        h("section", h("h2", "Path"), shape ? graph(shape, run) : empty("The flow was deleted")),
        h(
          "section",
          h("h2", "Timeline", earlier > 0 && h("span.soft", ` · the API has the ${earlier.toLocaleString()} entries before these`)),
          run.steps.length ? list(timeline(run, shape)) : empty("No step has begun"),
          [h("h2", "Data"), h(".card.pad", part("Input", run.input), part("Record", run.record), part("Output", run.output))],
          run.actions.length > 0 && [
            h("h2", "What people did"),
            list(run.actions.map(({ action, by, at }) => h(".pad.row", h(".grow", action, by && ` by ${by}`), h("span.soft", time(at))))),
          ],
        ),
      ),
    ];
  },
};
