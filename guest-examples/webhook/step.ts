import type * as World from "example:webhook/step";
import { checkStatus, step, temporary } from "./failures";

/** Each leaf of `value`, with the path that leads to it. */
function* leaves(value: unknown, path: string[]): Generator<{ name: string; value: string }> {
  if (value === null || typeof value !== "object") {
    yield { name: path.join("."), value: String(value) };
    return;
  }
  for (const [key, inner] of Object.entries(value)) yield* leaves(inner, [...path, key]);
}

// An export may be async, although its generated type does not say so.
export const forward = step(async (...[url, title, event]: Parameters<typeof World.forward>): Promise<string> => {
  const body = JSON.stringify({ title, fields: [...leaves(JSON.parse(event), [])] });
  const request = { method: "POST", headers: { "content-type": "application/json" }, body };
  const response = await fetch(url, request).catch((error) => {
    throw temporary("unreachable", `${url}: ${error}`);
  });
  checkStatus(response.status, response.headers);
  return body;
});
