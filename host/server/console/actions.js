// What an operator can do to one run, or to several.

import { canOperate, get, isAdmin, post, remove } from "./api.js";
import { h, plural, to, toast } from "./dom.js";
import { ask, fields, jsonField, labelled } from "./form.js";

const hasEnded = (run) => ["completed", "failed", "cancelled"].includes(run.status);
const isUnwound = (run) => run.status === "failed" && run.steps?.some((visit) => visit.compensation);
const isInDoubt = (run) => run.status === "parked" && run.error?.inDoubt === true;

/** Acts on each run in `runs`. Those that refuse stay in it, so trying again repeats nothing. */
async function each(runs, done, act) {
  const [count, refusals] = [runs.length, []];
  for (const run of runs.splice(0)) {
    await act(run).catch((error) => {
      runs.push(run);
      refusals.push(count > 1 ? `${run.id}: ${error.message}` : error.message);
    });
  }
  if (refusals.length < count) toast(`${done} ${plural(count - refusals.length, "run")}.`);
  if (refusals.length) throw new Error(refusals.slice(0, 10).join("\n"));
}

function upgradeBox() {
  const box = h("input", { type: "checkbox" });
  return [h("p", h("label", box, " First take the newest upload of each component")), () => box.checked];
}

function resume(runs, what) {
  const [box, upgrade] = upgradeBox();
  const act = () => each(runs, "Resumed", (run) => post(["runs", run.id, "resume"], {}, { upgrade: upgrade() }));
  ask(`Resume ${what}`, [h("p", "The step is tried again, with all of its retries."), box], "Resume", act);
}

/** Names what a verdict on `run` is for, so that a stale page cannot put it on something else. */
function entryToResolve(run) {
  if (hasEnded(run)) {
    const { step, visit, item, compensation } = run.unsettled[0];
    return { step, visit, item, compensation };
  }
  for (const { id, visit, item, ...entry } of run.steps) {
    const compensation = entry.compensation?.status === "parked";
    const { status, attempts } = compensation ? entry.compensation : entry;
    if (status === "parked") return { step: id, visit, item, compensation, attempt: attempts.length };
  }
  return {};
}

/** Names the wait that a signal to `run` is for, if it shows only one. */
function waitToAnswer(run, signal) {
  const waits = run.steps?.filter((entry) => entry.status === "waiting" && entry.attempts.length === 0) ?? [];
  return waits.length === 1 && run.awaiting.includes(signal) ? { step: waits[0].id, visit: waits[0].visit } : {};
}

async function resolve(listed, what) {
  const runs = await Promise.all(listed.map((run) => (run.steps ? run : get(["runs", run.id]))));
  const words = {
    "": "Choose one",
    succeeded: "It took effect",
    failed: "It did not, and is not to be tried again",
    retry: "It is safe to try again",
  };
  const options = Object.entries(words).map(([value, text]) => h("option", { value }, text));
  const [verdict, [output, read]] = [h("select", { required: true }, options), jsonField("Output, if it took effect")];
  const act = () => {
    const body = { verdict: verdict.value, output: read() };
    return each(runs, "Resolved", (run) => post(["runs", run.id, "resolve"], { ...body, ...entryToResolve(run) }));
  };
  const question = hasEnded(runs[0]) ? "What became of its first unsettled write?" : "What became of the parked step?";
  ask(`Resolve ${what}`, [labelled(question, verdict), output], "Resolve", act);
}

function rerun(runs, what) {
  const isAlone = runs.length === 1;
  const again = async (run) => {
    const started = await post(["runs", run.id, "rerun"]);
    if (isAlone) location.hash = to(`runs/${started.id}`);
  };
  const note = h("p", "A new run of the flow's newest version starts with the same input, and makes its own writes.");
  ask(`Rerun ${what}`, note, "Rerun", () => each(runs, "Started", again));
}

function cancel(runs, what) {
  const note = h("p", "Waits and attempts stop, and the steps that succeeded are compensated.");
  ask(`Cancel ${what}`, note, "Cancel it", () => each(runs, "Cancelled", (run) => post(["runs", run.id, "cancel"])));
}

function deleteRuns(runs, what) {
  const isOnItsPage = runs.length === 1 && runs[0].steps !== undefined;
  const act = async () => {
    await each(runs, "Deleted", (run) => remove(["runs", run.id]));
    if (isOnItsPage) location.hash = to("runs");
  };
  ask(`Delete ${what}`, h("p", "The input, record and history are gone for good."), "Delete it", act);
}

async function signal(runs, what) {
  const { signals } = await get(["flows", runs[0].flow, "graph"], { version: runs[0].version });
  if (!Object.keys(signals).length) return toast(`The flow ${runs[0].flow} waits for no signal.`);
  const options = Object.keys(signals).map((name) => h("option", { selected: runs[0].awaiting?.[0] === name }, name));
  const [name, payload] = [h("select", { change: () => show() }, options), h("div")];
  let read;
  const show = () => {
    const made = fields(signals[name.value]);
    payload.replaceChildren(...made[0]);
    read = made[1];
  };
  show();
  const act = () => {
    const body = read();
    const send = (run) => post(["runs", run.id, "signals", name.value], body, waitToAnswer(run, name.value));
    return each(runs, "Signalled", send);
  };
  ask(`Signal ${what}`, [labelled("Signal", name), payload], "Send", act);
}

const ACTIONS = [
  ["Resume", resume, (run) => ["parked", "failed"].includes(run.status) && !isInDoubt(run) && !isUnwound(run)],
  ["Resolve", resolve, (run) => run.status === "parked" || (hasEnded(run) && run.unsettled?.length > 0)],
  ["Signal", signal, (run) => (run.awaiting ? run.awaiting.length > 0 : run.status === "waiting")],
  ["Rerun", rerun, hasEnded],
  ["Cancel", cancel, (run) => !hasEnded(run)],
  ["Delete", deleteRuns, (run) => isAdmin() && hasEnded(run) && !run.unsettled?.length],
];

/** A button for each action that suits some of `runs`. */
export function buttons(runs) {
  const suited = ACTIONS.filter(([, , suits]) => canOperate() && runs.some(suits));
  return suited.map(([label, open, suits], n) => {
    const click = async () => {
      const chosen = runs.filter(suits);
      try {
        await open(chosen, runs.length > 1 ? plural(chosen.length, "run") : "this run");
      } catch (error) {
        toast(error.message);
      }
    };
    return h(n === 0 && open !== cancel ? "button.primary" : "button", { click, id: `do-${label}` }, label);
  });
}

/** Resumes every run that `filters` match, page by page. */
export function resumeAll(filters, count) {
  const [box, upgrade] = upgradeBox();
  const act = async () => {
    let [cursor, resumed, skipped] = [null, 0, []];
    do {
      const page = await post(["runs", "resume"], { upgrade: upgrade() }, { ...filters, cursor, limit: 1000 });
      [cursor, resumed, skipped] = [page.cursor, resumed + page.resumed.length, skipped.concat(Object.values(page.skipped))];
    } while (cursor);
    toast(`Resumed ${plural(resumed, "run")}.`);
    if (skipped.length) throw new Error(`${plural(skipped.length, "run")} could not be resumed: ${skipped[0]}`);
  };
  ask(`Resume ${plural(count, "run")}`, [h("p", "Each tries its step again, with all of its retries."), box], "Resume", act);
}
