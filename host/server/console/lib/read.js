// Every request that changes nothing, with the type of its answer. Changes go through `action.js`.

import { call, exchange, get, UPLOAD_SECONDS } from "./api.js";
import { pageSignal } from "./route.js";

/** @typedef {number | string | null} Version */
/** @typedef {string | undefined} Cursor */

/**
 * @param {string[]} path
 * @param {Pick<ApiRequest, "query" | "body" | "seconds">} parts
 */
function dryRun(path, parts) {
  return call({ method: "POST", path, ...parts }, pageSignal());
}

export const read = {
  /** @type {() => Promise<Api["Identity"]>} */
  identity: () => call({ method: "GET", path: ["whoami"] }),
  /** @type {() => Promise<Api["Attention"]>} */
  attention: () => get(["attention"]),

  /** @type {(filters: Query) => Promise<Api["RunPage"]>} */
  runs: (filters) => get(["runs"], filters),
  /** Without its history. @type {(id: string) => Promise<Api["Run"]>} */
  run: (id) => get(["runs", id], { steps: 0 }),
  /** @type {(id: string) => Promise<Api["RunOverview"]>} */
  overview: (id) => get(["runs", id, "overview"]),
  /** @type {(id: string, place: number, limit: number) => Promise<Api["StepPage"]>} */
  history: (id, place, limit) => get(["runs", id, "steps"], { cursor: place, limit }),
  /** Fails as a resume would. @type {(id: string) => Promise<unknown>} */
  resumePreview: (id) => dryRun(["runs", id, "resume"], { query: { dryRun: true } }),
  /** @type {(filters: Query) => Promise<Api["Resumed"]>} */
  resumable: (filters) => dryRun(["runs", "resume"], { query: filters, body: '{"dryRun":true}' }),

  /** @type {() => Promise<Api["FlowList"]>} */
  flows: () => get(["flows"]),
  /** @type {(name: string, version?: Version) => Promise<Api["FlowInfo"]>} */
  flow: (name, version) => get(["flows", name], { version }),
  /** @type {(name: string, version: Version) => Promise<Api["Shape"]>} */
  graph: (name, version) => get(["flows", name, "graph"], { version }),
  /** @type {(name: string, version: Version) => Promise<Api["Exploration"]>} */
  endings: (name, version) => get(["flows", name, "endings"], { version }),
  /** @type {(name: string, since: string) => Promise<Api["Activity"]>} */
  activity: (name, since) => get(["flows", name, "activity"], { since }),
  /** @type {(text: string, pins?: string[]) => Promise<Api["FlowPreview"]>} */
  flowPreview: (text, pins) => dryRun(["previews", "flows"], { query: { pin: pins }, body: text }),

  /** @type {() => Promise<Api["ComponentList"]>} */
  components: () => get(["components"]),
  /** @type {(name: string, version?: Version) => Promise<Api["ComponentDetails"]>} */
  component: (name, version) => get(["components", name], { version }),
  /** @type {(file: string, code: string | Blob) => Promise<Api["ComponentInfo"]>} */
  componentPreview: (file, code) => dryRun(["previews", "components", file], { body: code, seconds: UPLOAD_SECONDS }),

  /** @type {() => Promise<Api["DeclaredPlugins"]>} */
  plugins: () => get(["plugins"]),
  /** @type {(name: string, cursor: Cursor) => Promise<Api["PluginPage"]>} */
  owners: (name, cursor) => get(["plugins", name], { cursor }),
  /** @type {(name: string, owner: string) => Promise<Api["PluginDetails"]>} */
  plugin: (name, owner) => get(["plugins", name, owner]),
  /** @type {(name: string, owner: string, filters: Query) => Promise<Api["PluginAttemptPage"]>} */
  pluginAttempts: (name, owner, filters) => get(["plugins", name, owner, "attempts"], filters),

  /** @type {(cursor: Cursor) => Promise<Api["SchedulePage"]>} */
  schedules: (cursor) => get(["schedules"], { cursor }),
  /** @type {(name: string) => Promise<Api["StoredSchedule"]>} */
  schedule: (name) => get(["schedules", name]),
  /** @type {(name: string, filters: Query) => Promise<Api["EventPage"]>} */
  events: (name, filters) => get(["events", name], filters),
  /** @type {(filters: Query) => Promise<Api["KeyPage"]>} */
  keys: (filters) => get(["keys"], filters),
  /** @type {(filters: Query) => Promise<Api["Usage"]>} */
  usage: (filters) => get(["usage"], filters),
  /** @type {(cursor: Cursor) => Promise<Api["TokenPage"]>} */
  tokens: (cursor) => get(["tokens"], { cursor }),
  /** @type {() => Promise<Api["SecretList"]>} */
  secrets: () => get(["secrets"]),
  /** @type {(cursor: Cursor) => Promise<Api["AuditPage"]>} */
  audit: (cursor) => get(["audit"], { cursor }),

  /** @type {(path: string[], query?: Query) => Promise<{ body: Blob, headers: Headers }>} */
  bytes: (path, query) => exchange({ method: "GET", path, query, seconds: UPLOAD_SECONDS }, pageSignal()),
};
