// What a run needs of a person: verdicts and signals. Each names the entry that it is for, on the screen and in its request.

import { confirmAction } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { Form, group } from "../lib/form.js";
import { time } from "../lib/format.js";
import { objectText } from "../lib/json.js";
import { session } from "../lib/session.js";
import { ANY_JSON, TypedValue } from "../lib/typed.js";
import { valueView } from "../lib/values.js";
import { button, failureBadge, notice } from "../lib/widgets.js";
import { callList } from "./attempt.js";
import { BRIEF_WAIT, identify, outcomeAfter, requestOn } from "./operations.js";
import { entryName, nameOf } from "./words.js";

/** @import { Target } from "./words.js" */

/**
 * What is parked in an entry: the step, or its compensation.
 * @typedef {{ target: Target, work: Api["Visit"], writes: Api["Unsettled"][] }} Parked
 */

/**
 * @param {Api["Run"]} run
 * @param {Api["Visit"]} entry
 * @returns {Parked}
 */
function parkedIn(run, entry) {
  const compensation = entry.compensation?.status === "parked" ? entry.compensation : undefined;
  const target = { step: entry.id, visit: entry.visit, item: entry.item, compensation: compensation !== undefined };
  // A write that version 0.1 listed names only its step.
  const writes = run.unsettled.filter((write) =>
    write.visit ? nameOf(write) === nameOf(target) : write.step === entry.id,
  );
  return { target, work: compensation ?? entry, writes };
}

/** @param {Api["Unsettled"]} write */
function writeLine(write) {
  const outcome = write.inDoubt
    ? "Nobody knows whether it took effect."
    : "It was answered, and the step still failed.";
  return h("p", "It began ", h("code", `${write.effect} ${write.target}`), " at ", time(write.at), `. ${outcome}`);
}

/**
 * @param {Api["Run"]} run
 * @param {Parked} parked
 */
function evidence(run, { work, writes }) {
  const calls = work.attempts.at(-1)?.calls ?? [];
  return [
    work.error && h("p", failureBadge(work.error), ` ${work.error.message}`),
    writes.map(writeLine),
    writes.some(({ effect }) => effect === "http-write") &&
      h("p", "Unless the step gave its own, the request's Idempotency-Key begins with ", h("code", run.id), "."),
    calls.length > 0 && callList(calls),
    valueView("Its arguments", work, "with"),
  ];
}

/**
 * @param {Target} target
 * @returns {[string, string][]}
 */
function verdictsOn({ step, compensation }) {
  if (compensation) {
    return [
      ["succeeded", `The compensation took effect: ${step} is undone`],
      ["failed", `It did not take effect, and is given up: ${step} stays done`],
      ["retry", "It did not take effect, or is safe to repeat: try it again"],
    ];
  }
  return [
    ["succeeded", "It took effect: go on with the next step"],
    ["failed", "It did not take effect: fail the step"],
    ["retry", "It did not take effect, or is safe to repeat: try it again"],
  ];
}

/**
 * @param {Api["Run"]} run
 * @param {Target & { attempt?: number }} target
 * @param {string} verdict
 * @param {string} [output] As JSON text.
 */
function verdictRequest(run, target, verdict, output) {
  /** @type {[string, string | undefined][]} */
  const fields = Object.entries({ verdict, ...target }).map(([name, value]) => [name, JSON.stringify(value)]);
  return requestOn(run, "resolve", { query: { wait: BRIEF_WAIT }, body: objectText([...fields, ["output", output]]) });
}

/**
 * @param {Api["Run"]} run
 * @param {Parked} parked
 * @param {Api["Shape"] | null} graph
 */
function confirmVerdict(run, parked, graph) {
  const { target, work } = parked;
  const form = new Form();
  const node = graph?.nodes.find(({ id }) => id === target.step);
  // The graph lacks added steps.
  const outputType = graph?.outputs[target.compensation ? `${target.step}.compensate` : target.step] ?? ANY_JSON;
  const output = new TypedValue(new Form(), "Output", outputType);
  const hasOutput = () => form.get("verdict") === "succeeded" && outputType.kind !== "unit";
  confirmAction({
    title: `Resolve ${nameOf(target)}`,
    verb: "Give this verdict",
    body: () => [
      identify(run),
      target.compensation &&
        notice(
          "compensated",
          `${target.step} itself succeeded. This is about undoing it${node?.compensate ? `, with ${node.compensate}` : ""}.`,
        ),
      evidence(run, parked),
      form.radios("verdict", `What became of ${nameOf(target)}?`, verdictsOn(target)),
      hasOutput() && group("What it gave back, which later steps will read", output.view()),
    ],
    prepare: () =>
      verdictRequest(
        run,
        { ...target, attempt: work.attempts.length },
        form.get("verdict"),
        hasOutput() ? output.json() : undefined,
      ),
    finish: (after) => outcomeAfter(`The verdict on ${nameOf(target)} is recorded.`, after),
  });
}

/**
 * @param {Api["Run"]} run
 * @param {Api["Unsettled"][]} writes Those of one entry.
 */
function confirmSettling(run, writes) {
  const { step, visit, item, compensation } = writes[0];
  const target = { step, visit, item, compensation };
  const form = new Form();
  confirmAction({
    title: `Settle ${nameOf(target)}`,
    verb: "Settle it",
    body: () => [
      identify(run),
      writes.map(writeLine),
      form.radios("verdict", "What became of the write?", [
        ["succeeded", "It took effect"],
        ["failed", "It did not take effect"],
      ]),
      h("p.soft", "This only records what you found. Nothing is undone or tried again."),
    ],
    prepare: () => verdictRequest(run, target, form.get("verdict")),
    finish: () => ({ message: `Settled ${nameOf(target)}.` }),
  });
}

/**
 * @param {Api["Run"]} run
 * @param {Api["Visit"]} wait
 * @param {string} signal
 * @param {Api["Shape"] | null} graph
 */
function confirmSignal(run, wait, signal, graph) {
  // The graph lacks the signals of added steps.
  const payload = new TypedValue(new Form(), "Payload", graph?.signals[signal]?.value ?? ANY_JSON);
  confirmAction({
    title: `Send ${signal} to ${entryName(wait)}`,
    verb: "Send",
    body: () => [identify(run), wait.prompt && h("p.prompt", wait.prompt), payload.view()],
    prepare: () => ({
      method: "POST",
      path: ["runs", run.id, "signals", signal],
      query: { step: wait.id, visit: wait.visit, item: wait.item, wait: BRIEF_WAIT },
      body: payload.json(),
      isRemembered: true,
    }),
    finish: (after) => outcomeAfter(`Sent ${signal} to ${entryName(wait)}.`, after),
  });
}

/**
 * @param {string} tone
 * @param {string} title
 * @param {View} buttons
 * @param {View[]} content
 */
function card(tone, title, buttons, ...content) {
  return h(
    `.notice.${tone}`,
    { key: title },
    h(".row", h("strong.grow", title), session.canOperate && buttons),
    content,
  );
}

/**
 * @param {Api["Run"]} run
 * @param {Api["Visit"]} entry
 * @param {Api["Shape"] | null} graph
 */
export function parkedCard(run, entry, graph) {
  const parked = parkedIn(run, entry);
  const name = nameOf(parked.target);
  const style = parked.work.error?.inDoubt ? "primary" : undefined;
  return card(
    "parked",
    `Parked at ${name}`,
    button("Resolve", () => confirmVerdict(run, parked, graph), { style, about: name }),
    evidence(run, parked),
  );
}

/**
 * @param {Api["Run"]} run
 * @param {Api["Visit"]} wait
 * @param {Api["Shape"] | null} graph
 */
export function waitCard(run, wait, graph) {
  // A wait that version 0.1 began does not name its signal. The server refuses any but the right one.
  const signals = wait.signal ? [wait.signal] : [...new Set(run.awaiting)];
  const buttons = signals.map((signal) =>
    button(`Send ${signal}`, () => confirmSignal(run, wait, signal, graph), {
      style: "primary",
      about: `to ${entryName(wait)}`,
    }),
  );
  return card(
    "waiting",
    `${entryName(wait)} waits for the signal ${signals.join(" or ")}`,
    buttons,
    wait.prompt && h("p.prompt", wait.prompt),
    wait.nextAttemptAt && h("p.soft", "It times out at ", time(wait.nextAttemptAt), "."),
  );
}

/**
 * The unsettled writes that no parked entry accounts for.
 * @param {Api["Run"]} run
 * @param {Api["Visit"][]} parkedEntries
 */
export function unsettledCards(run, parkedEntries) {
  const shown = new Set(parkedEntries.flatMap((entry) => parkedIn(run, entry).writes));
  const byEntry = Map.groupBy(
    run.unsettled.filter((write) => !shown.has(write)),
    nameOf,
  );
  return [...byEntry].map(([name, writes]) =>
    card(
      "parked",
      `Unsettled write of ${name}`,
      // While anything is parked, a verdict on it could move the run on, which this dialog does not say.
      run.status !== "parked" &&
        parkedEntries.length === 0 &&
        button("Settle", () => confirmSettling(run, writes), { about: name }),
      writes.map(writeLine),
    ),
  );
}
