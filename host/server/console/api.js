// The HTTP API. The token lasts as long as the tab.

export const session = { tenant: "", role: "" };
export const canOperate = () => ["admin", "operator"].includes(session.role);
export const isAdmin = () => session.role === "admin";

export function setToken(token) {
  if (token) sessionStorage.setItem("token", token);
  else sessionStorage.removeItem("token");
}

/** A number that JavaScript would round or write otherwise keeps its digits. One like `3.0` stays a number. */
function exact(_key, value, context) {
  if (typeof value !== "number" || !context) return value;
  const isPlain = context.source === String(value) || context.source === `${value}.0`;
  return isPlain ? value : JSON.rawJSON(context.source);
}

export const parse = (text) => JSON.parse(text, exact);

async function send(method, path, { query = {}, body, signal } = {}) {
  const token = sessionStorage.getItem("token");
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const url = `../v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(given)}`;
  const response = await fetch(url, { method, body, signal, headers: token ? { authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(problem.detail), { status: response.status });
}

/** `path` is the segments after `/v1`. */
export const call = async (method, path, options) => parse(await (await send(method, path, options)).text());
export const get = (path, query) => call("GET", path, { query });
export const post = (path, value = {}, query = {}) => call("POST", path, { query, body: JSON.stringify(value) });
export const remove = (path) => send("DELETE", path);

/** Calls `changed` at each event of a run, until it has ended or `signal` aborts. */
export async function follow(id, changed, signal) {
  const events = (await send("GET", ["runs", id, "events"], { signal })).body.getReader();
  while (!(await events.read()).done) await changed();
}
