// What an operator can do to a whole run. One run's dialog and the one for many both go by this table.

import { hasStatus } from "../lib/api.js";
import { confirmAction } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { time } from "../lib/format.js";
import { read } from "../lib/read.js";
import { address } from "../lib/route.js";
import { session } from "../lib/session.js";
import { badge, facts, joined, notice } from "../lib/widgets.js";
import { hasEnded, nameOf, rerunOf, standingOf, writesConfirmed, writesLeftStanding } from "./words.js";

/** @import { Outcome } from "../lib/action.js" */
/** @import { ChangeRequest } from "../lib/change.js" */

/**
 * @typedef {object} Operation
 * @property {"resume" | "rerun" | "dismiss" | "cancel" | "delete" | "resolve"} name
 * @property {string} label
 * @property {string} explanation
 * @property {(run: Api["RunSummary"] | Api["Run"]) => boolean} suits Whether a run's status allows it.
 * @property {boolean} [isDangerous]
 */

/** Long enough for a run that has little left to do, so that the answer says how it ended. */
export const BRIEF_WAIT = "2s";

/** @type {Operation[]} */
const OPERATIONS = [
  {
    name: "resume",
    label: "Resume",
    explanation: "The step is tried again, with all of its retries.",
    suits: (run) => ["parked", "failed"].includes(run.status),
  },
  {
    name: "rerun",
    label: "Rerun",
    explanation: "A new run of the flow's newest version starts with the same input. It makes all of its writes again.",
    suits: hasEnded,
  },
  {
    name: "dismiss",
    label: "Dismiss",
    explanation: "The failure no longer shows under Attention. The run is kept, and stays failed.",
    suits: (run) => run.status === "failed" && !run.dismissedAt,
  },
  {
    name: "cancel",
    label: "Cancel",
    explanation: "Waits and attempts stop, and the steps that succeeded are compensated.",
    // A run that is parked at a compensation is ending already.
    suits: (run) => !hasEnded(run) && !(run.status === "parked" && run.error?.compensation),
    isDangerous: true,
  },
  {
    name: "delete",
    label: "Delete",
    explanation: "The input, record and history are gone for good.",
    suits: (run) => session.isAdmin && hasEnded(run) && !("unsettled" in run && run.unsettled.length > 0),
    isDangerous: true,
  },
];

/**
 * Only for many runs of one cause. One run's page asks for a verdict on each of its writes.
 * @type {Operation}
 */
export const SETTLE = {
  name: "resolve",
  label: "Settle",
  explanation:
    "Each of these runs has one write that was answered, in a step that then failed. This records that none of those writes took effect. Do it only if you know that from the answer or from the other system.",
  suits: hasEnded,
  isDangerous: true,
};

/**
 * Those that the user's role allows, and that suit some of `runs`.
 * @param {(Api["RunSummary"] | Api["Run"])[]} runs
 */
export function operationsFor(runs) {
  return OPERATIONS.filter((operation) => session.canOperate && runs.some(operation.suits));
}

/** @param {Operation["name"]} name */
export function operationNamed(name) {
  return OPERATIONS.filter((operation) => operation.name === name)[0];
}

/**
 * A request that the server refuses unless the run is still as it was seen. So it does no harm if it comes late, or just
 * after a colleague's.
 * @param {Api["Run"]} seen
 * @param {string} operation
 * @param {Pick<ApiRequest, "query" | "body">} parts
 * @returns {ChangeRequest}
 */
export function requestOn(seen, operation, parts) {
  // The route deletes only a run that has ended and has nothing unsettled.
  if (operation === "delete") return { method: "DELETE", path: ["runs", seen.id] };
  const last = seen.actions.findLast(({ action }) => !action.startsWith("signal "));
  const writesInDoubt = seen.unsettled.filter((write) => write.inDoubt).length;
  const headers = { "stepbox-if-unchanged": `${seen.status} ${writesInDoubt} ${last?.at ?? ""}` };
  return { method: "POST", path: ["runs", seen.id, operation], headers, isRemembered: true, ...parts };
}

/**
 * Why the server would refuse to resume a run, if it would.
 * @param {string} id
 */
export async function obstacleToResume(id) {
  try {
    await read.resumePreview(id);
    return undefined;
  } catch (error) {
    if (hasStatus(error, 404, 409, 422)) return error;
    throw error;
  }
}

/** @param {Form} form */
export function upgradeChoice(form) {
  return form.checkbox("upgrade", "First take the newest upload of each component");
}

/**
 * Says which run a dialog is about.
 * @param {Api["Run"]} run
 */
export function identify(run) {
  return facts([
    ["Run", [h("code", run.id), ` of ${run.flow} `, badge(run.status)]],
    ["Started", time(run.startedAt)],
    [
      "Labels",
      Object.keys(run.labels ?? {}).length > 0 &&
        joined(Object.entries(run.labels ?? {}).map((pair) => pair.join("="))),
    ],
  ]);
}

/**
 * What an accepted operation has led to, which need not be what was wanted.
 * @param {string} what
 * @param {Api["Run"]} run
 * @returns {Outcome}
 */
export function outcomeAfter(what, run) {
  return { message: `${what} ${standingOf(run)}`, isTrouble: run.status === "parked" || run.status === "failed" };
}

/**
 * Why the operation needs a second thought, for this run. Such a run is never part of a bulk operation.
 * @param {Operation} operation
 * @param {Api["Run"]} run
 */
export function warningFor({ name }, run) {
  const rerun = rerunOf(run);
  if (rerun && (name === "rerun" || name === "resume")) {
    return `It has already been run again, as ${rerun}. This may repeat that run's writes.`;
  }
  if (name === "rerun" && run.unsettled.length > 0) {
    return "It has unsettled writes, which may have taken effect. The new run repeats them.";
  }
  const standing = writesLeftStanding(run);
  if (standing.length > 0 && ["rerun", "dismiss", "delete"].includes(name)) {
    const consequence = name === "rerun" ? "The new run makes it again." : "Someone may have to undo it by hand.";
    return `The write of ${standing.join(" and of ")} took effect, and was not undone. ${consequence}`;
  }
  const confirmed = writesConfirmed(run);
  if (name === "rerun" && confirmed.length > 0) {
    return `Someone has confirmed that ${confirmed.join(" and ")} took effect. Unless that was compensated, the new run does it a second time.`;
  }
  const inDoubt = run.unsettled.find((write) => write.inDoubt);
  if (name === "cancel" && inDoubt) {
    return `The write of ${nameOf(inDoubt)} is in doubt. It is not compensated, even if it took effect.`;
  }
  return undefined;
}

/**
 * @param {Operation} operation
 * @param {Api["Run"]} run As it is on the screen.
 * @param {number} [newestVersion] Likewise that of its flow.
 */
export function confirmOperation(operation, run, newestVersion) {
  const { name, label, explanation, isDangerous } = operation;
  const form = new Form();
  const warning = warningFor(operation, run);
  const isOtherVersion = name === "rerun" && newestVersion && newestVersion !== run.version;
  confirmAction({
    title: `${label} run ${run.id}`,
    verb: `${label} this run`,
    isDangerous,
    body: () => [
      identify(run),
      h(
        "p",
        explanation,
        isOtherVersion ? ` That is version ${newestVersion}; this run had version ${run.version}.` : "",
      ),
      warning && notice("parked", warning),
      name === "resume" && upgradeChoice(form),
    ],
    prepare() {
      const upgrade = form.isChecked("upgrade") || undefined;
      return requestOn(run, name, {
        query: name === "rerun" ? { ifVersion: newestVersion } : { wait: BRIEF_WAIT, upgrade },
      });
    },
    /** @param {Api["Run"]} after */
    finish(after) {
      if (name === "delete") return { message: `Deleted run ${run.id}.`, next: address(["runs"]) };
      if (name === "rerun") return { message: `Started run ${after.id}.`, next: address(["runs", after.id]) };
      if (name === "dismiss") return { message: `Dismissed run ${run.id}.` };
      if (name === "resume") return outcomeAfter("It was resumed.", after);
      return outcomeAfter(
        after.status === "cancelled" ? "The cancel is done." : "The cancel has begun, but is not done.",
        after,
      );
    },
  });
}
