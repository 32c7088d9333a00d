// What people do to a deployed flow.

import { Action } from "../lib/action.js";
import { closeButton, closeDialog, confirmAction, confirmDelete, openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { address } from "../lib/route.js";
import { pinsOf, previewView } from "./changes.js";

/**
 * @param {string} name
 * @param {boolean} isPaused
 */
export function confirmPause(name, isPaused) {
  const verb = isPaused ? "Unpause" : "Pause";
  const effect = isPaused
    ? "Its queued runs begin, and its triggers go on."
    : "Its schedules stop, and new starts are queued. Runs that have begun go on.";
  confirmAction({
    title: `${verb} ${name}`,
    verb: `${verb} it`,
    body: () => h("p", effect),
    prepare: () => ({ method: "POST", path: ["flows", name, verb.toLowerCase()] }),
    /** @param {Api["FlowInfo"]} flow */
    finish: ({ paused }) => ({ message: `${name} is now ${paused ? "paused" : "unpaused"}.` }),
  });
}

/**
 * @param {Api["FlowInfo"]} earlier
 */
export function confirmRollback(earlier) {
  const { name, version } = earlier;
  openDialog(`Roll ${name} back to version ${version}`, (closed) => {
    const readPreview = async () => {
      const preview = await read.flowPreview(earlier.source, pinsOf(earlier));
      return { preview, newest: await read.flow(name, preview.replaces) };
    };
    const resource = new Resource(readPreview, { everyMs: null });
    closed.addEventListener("abort", () => resource.stop());
    const options = {
      verb: "Roll back",
      /** @returns {ApiRequest} */
      prepare: () => ({
        method: "POST",
        path: ["flows", name, "rollback"],
        query: { version, ifVersion: resource.data?.newest.version },
      }),
      /** @param {Api["FlowInfo"]} flow */
      finish: (flow) => ({
        message: `Version ${flow.version} of ${name} is now what version ${version} was.`,
        next: address(["flows", name]),
      }),
    };
    const action = new Action(options, closed, closeDialog);
    return () => [
      resource.view(({ preview, newest }) =>
        action.view(
          [
            h(
              "p",
              `It is deployed again with its own pins, in place of version ${newest.version}. Runs under way keep theirs.`,
            ),
            previewView(preview, earlier.source, newest),
          ],
          closeButton(),
        ),
      ),
      !resource.data && h(".row.below", closeButton()),
    ];
  });
}

/** @param {string} name */
export function confirmDeleteFlow(name) {
  const consequence =
    "Every version is gone for good. Its runs stay, but cannot be resumed. This is refused while it has unfinished runs.";
  confirmDelete(`flow ${name}`, consequence, { path: ["flows", name] }, address(["flows"]));
}
