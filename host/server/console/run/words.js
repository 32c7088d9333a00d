// What to call the entries of a history, and how they and their runs stand.

import { count } from "../lib/format.js";

/**
 * What a verdict or a signal is for.
 * @typedef {{ step: string, visit?: number | null, item?: number | null, compensation?: boolean }} Target
 */

/** From the one that most needs a look. A step with several is shown by its first. */
const OUTCOMES = [
  "parked",
  "undo-parked",
  "failed",
  "not-undone",
  "timed-out",
  "degraded",
  "running",
  "waiting",
  "cancelled",
  "compensated",
  "succeeded",
  "skipped",
];

/** @param {{ status: string }} run */
export function hasEnded({ status }) {
  return ["completed", "failed", "cancelled"].includes(status);
}

/**
 * As the API's overview has it.
 * @param {Api["Visit"]} entry
 */
export function outcomeOf(entry) {
  const needsAnswer = entry.waitingSince && (entry.signal || entry.with !== null);
  if (entry.status === "succeeded" && needsAnswer && !entry.answeredAt) return "timed-out";
  if (entry.compensation?.status === "parked") return "undo-parked";
  return entry.compensation?.status === "failed" ? "not-undone" : entry.status;
}

/**
 * The outcomes of a step's entries, the worst first.
 * @param {Api["StepOverview"]} step
 * @returns {[outcome: string, entries: number][]}
 */
export function outcomesOf({ outcomes }) {
  return Object.entries(outcomes).sort(([a], [b]) => OUTCOMES.indexOf(a) - OUTCOMES.indexOf(b));
}

/**
 * Such as `succeeded`, or `1 of 1,500 failed`.
 * @param {Api["StepOverview"]} step
 */
export function summaryOf(step) {
  const outcomes = outcomesOf(step);
  const [worst, entries] = outcomes[0];
  const total = outcomes.reduce((sum, [, number]) => sum + number, 0);
  const word = worst.replace("-", " ");
  if (total === 1) return word;
  return entries === total ? `all ${count(total)} ${word}` : `${count(entries)} of ${count(total)} ${word}`;
}

/**
 * Such as `the compensation of charge, item 3, visit 2`.
 * @param {Target} target
 */
export function nameOf({ step, visit, item, compensation }) {
  const parts = [compensation ? `the compensation of ${step}` : step];
  if (typeof item === "number") parts.push(`item ${item}`);
  if (visit && visit > 1) parts.push(`visit ${visit}`);
  return parts.join(", ");
}

/** @param {{ id: string, visit: number, item?: number | null }} entry */
export function entryName({ id, visit, item }) {
  return nameOf({ step: id, visit, item });
}

/** Where a run's error happened. @param {Api["Failure"]} failure */
export function placeOf({ step, compensation }) {
  return step ? nameOf({ step, compensation }) : "";
}

/**
 * The run that repeats `run`, if there is one.
 * @param {Api["Run"]} run
 */
export function rerunOf(run) {
  return run.actions.findLast(({ action }) => action.startsWith("rerun as "))?.action.slice("rerun as ".length);
}

/**
 * The steps of a run that did not complete on which there is a verdict with these words.
 * @param {Api["Run"]} run
 * @param {RegExp} words
 */
function stepsWithVerdict({ status, actions }, words) {
  if (status === "completed") return [];
  const verdicts = actions.map(({ action }) => action.split(" ")).filter(([verb]) => verb === "resolve");
  return [...new Set(verdicts.filter(([, , ...rest]) => words.test(rest.join(" "))).map(([, step]) => step))];
}

/**
 * The steps whose writes took effect and were not undone, as far as verdicts say.
 * @param {Api["Run"]} run
 */
export function writesLeftStanding(run) {
  return stepsWithVerdict(run, /^(succeeded, which settles its writes|failed, for the compensation of)/);
}

/**
 * The steps that succeeded by a verdict. They may have been compensated since.
 * @param {Api["Run"]} run
 */
export function writesConfirmed(run) {
  return stepsWithVerdict(run, /^succeeded(?!, for the compensation of)/);
}

/**
 * Whether a run has ended or parked.
 * @param {{ status: string }} run
 */
export function isAtRest(run) {
  return hasEnded(run) || run.status === "parked";
}

/**
 * Such as `Run 0c87… is now parked at charge: …`.
 * @param {Api["Run"]} run
 */
export function standingOf({ id, status, error }) {
  const cause = ["parked", "failed"].includes(status) && error?.step ? ` at ${placeOf(error)}` : "";
  return `Run ${id} is now ${status}${cause}.`;
}
