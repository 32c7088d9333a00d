// One owner's plug-in: its versions, a trial, and its attempts.

import { CODE_DEFAULTS, chosenCode, codeChanges, codeFields, codeSections, uploadFacts } from "../flow/code.js";
import { Editor } from "../flow/editor.js";
import { Action } from "../lib/action.js";
import { UPLOAD_SECONDS, unlessMissing } from "../lib/api.js";
import { confirmAction } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { Form, plainChoices } from "../lib/form.js";
import { time } from "../lib/format.js";
import { checkedJson } from "../lib/json.js";
import { Resource } from "../lib/load.js";
import { cursorOf, pager } from "../lib/paging.js";
import { read } from "../lib/read.js";
import { session } from "../lib/session.js";
import { download, valueView } from "../lib/values.js";
import { button, empty, heading, link, linkButton, list, row, section } from "../lib/widgets.js";
import { attemptView } from "../run/attempt.js";
import { contractView } from "./plugins.js";

const REFRESH_MS = 10_000;

/**
 * @param {Form} form
 * @param {string} name
 * @param {string} owner
 */
async function checkUpload(form, name, owner) {
  const { body, extension } = await chosenCode(form);
  // An owner's own token may not preview. The upload itself is checked all the same.
  const preview = session.identity?.only ? undefined : await read.componentPreview(name + extension, body);
  const newest = await unlessMissing(read.plugin(name, owner));
  return () =>
    confirmAction({
      title: newest ? `Replace version ${newest.version} of ${name}/${owner}` : `Upload ${name}/${owner}`,
      verb: "Upload",
      body: () => [
        h("p", "If it fits the plug-in, runs take it from now on, with no deploy."),
        preview && codeChanges(newest, preview),
      ],
      prepare: () => ({
        method: "PUT",
        path: ["plugins", name, owner + extension],
        query: { ifVersion: newest?.version ?? 0 },
        body,
        seconds: UPLOAD_SECONDS,
      }),
      /** @param {Api["PluginDetails"]} plugin */
      finish: ({ version }) => ({ message: `Uploaded ${name}/${owner} as version ${version}.` }),
    });
}

/**
 * @param {Api["PluginDetails"]} plugin
 * @param {number} version
 */
function confirmRollback({ name, owner, version: newest }, version) {
  confirmAction({
    title: `Roll ${name}/${owner} back to version ${version}`,
    verb: "Roll back",
    body: () => h("p", `Runs take that code from now on, in place of version ${newest}.`),
    prepare: () => ({
      method: "POST",
      path: ["plugins", name, owner, "rollback"],
      query: { version, ifVersion: newest },
    }),
    /** @param {Api["PluginDetails"]} plugin */
    finish: (plugin) => ({
      message: `Version ${plugin.version} of ${name}/${owner} is now what version ${version} was.`,
    }),
  });
}

/** @param {Api["PluginDetails"]} plugin */
function confirmRemoval({ name, owner }) {
  const form = new Form();
  confirmAction({
    title: `Delete plug-in ${name}/${owner}`,
    verb: "Delete it",
    isDangerous: true,
    body: () => [
      h("p", "Every version is gone for good, and the default runs for this owner."),
      form.checkbox("erase", "Also erase its keys"),
    ],
    prepare: () => ({ method: "DELETE", path: ["plugins", name, owner], query: { erase: form.isChecked("erase") } }),
    finish: () => ({ message: `Deleted plug-in ${name}/${owner}.` }),
  });
}

/** @param {Api["PluginDetails"]} plugin */
function versionList(plugin) {
  const { name, owner } = plugin;
  const rows = plugin.versions.map((upload) => {
    const { version } = upload;
    const about = `version ${version}`;
    const canRollBack = session.canUpload && !session.identity?.only && version !== plugin.version;
    return row(
      version,
      `Version ${version}`,
      uploadFacts(upload),
      canRollBack && button("Roll back", () => confirmRollback(plugin, version), { about: `to ${about}` }),
      button("Download", () => download(`${name}-${version}`, ["plugins", name, owner, "code"], { version }), {
        about,
      }),
    );
  });
  return list(rows);
}

/**
 * @param {string} name
 * @param {string} owner
 * @returns {(functions: Api["FunctionInfo"][]) => View}
 */
function trialForm(name, owner) {
  const form = new Form({ arguments: "{}" }, `try ${name}`);
  /** @type {Api["Trial"] | undefined} */
  let trial;
  const action = new Action({
    verb: "Try it",
    isReusable: true,
    prepare() {
      trial = undefined;
      return {
        method: "POST",
        path: ["plugins", name, owner, "try"],
        query: { function: form.get("function") },
        body: checkedJson(form.get("arguments"), "Arguments"),
      };
    },
    /** @param {Api["Trial"]} answer */
    finish(answer) {
      trial = answer;
      return {};
    },
  });
  return (functions) => [
    action.view([
      h("p.soft", "Nothing is stored, and nothing is written outside."),
      functions.length > 1 &&
        form.select("function", "Function", plainChoices(["", ...functions.map((info) => info.name)]), {
          required: true,
        }),
      form.text("arguments", "Arguments", { hint: "a JSON object", required: true }),
    ]),
    h(
      "div",
      { role: "status" },
      trial && [attemptView(`Version ${trial.version}`, trial), valueView("Output", trial, "output", !trial.error)],
    ),
  ];
}

/**
 * @param {Route} route
 * @returns {() => View}
 */
function attemptList(route) {
  const [, name, owner] = route.path;
  const onlyFailed = route.query.has("failed");
  const resource = new Resource(
    () => read.pluginAttempts(name, owner, { failed: onlyFailed, cursor: cursorOf(route) }),
    { everyMs: REFRESH_MS },
  );
  /** @param {Api["PluginAttemptPage"]} page */
  const draw = ({ attempts, cursor }) => {
    const rows = attempts.map((attempt) => {
      const run = session.canRead ? link(attempt.run, ["runs", attempt.run]) : attempt.run;
      return h(
        ".pad",
        { key: `${attempt.run} ${attempt.step} ${attempt.startedAt}` },
        h("p.soft", "Run ", run, " · ", time(attempt.startedAt)),
        attemptView(attempt.step, attempt),
      );
    });
    return [list(rows, empty("None here")), pager(route, cursor)];
  };
  const other = onlyFailed ? link("Show all", route.path) : link("Show only failed ones", route.path, { failed: true });
  return () => section(onlyFailed ? "Failed attempts" : "Attempts", h("p", other), resource.view(draw));
}

/** @type {Page} */
export function ownerPage(route) {
  const [, name, owner] = route.path;
  const resource = new Resource(() => Promise.all([read.plugins(), unlessMissing(read.plugin(name, owner))]), {
    everyMs: REFRESH_MS,
  });
  const form = new Form(CODE_DEFAULTS, `plug-in ${name}/${owner}`);
  const editor = new Editor(form, () => checkUpload(form, name, owner));
  const trial = trialForm(name, owner);
  const attempts = session.canRead || session.identity?.only ? attemptList(route) : undefined;

  /** @param {[Api["DeclaredPlugins"], Api["PluginDetails"] | null]} data */
  const draw = ([{ plugins }, plugin]) => {
    const declared = plugins.find((other) => other.name === name);
    return [
      contractView(declared),
      h(
        ".columns",
        h(
          "div",
          plugin && codeSections(plugin),
          section(
            "Versions",
            plugin ? versionList(plugin) : empty("This owner has uploaded none", "The default runs for them."),
          ),
        ),
        h(
          "div",
          session.canUpload &&
            plugin &&
            section("Trial", h(".card.pad", trial(declared?.functions ?? plugin.functions))),
          session.canUpload && section("Upload", editor.view(codeFields(form, editor), form.get("source") === "text")),
          attempts?.(),
        ),
      ),
    ];
  };
  return () => {
    const plugin = resource.data?.[1];
    const buttons = [
      session.canRead && linkButton("Its keys", ["keys"], { plugin: `${name}/${owner}` }),
      session.isAdmin && plugin && button("Delete", () => confirmRemoval(plugin)),
    ];
    return [
      heading(`Plug-in ${name}/${owner}`, plugin && h("span.soft", `version ${plugin.version}`), buttons),
      resource.view(draw),
    ];
  };
}
