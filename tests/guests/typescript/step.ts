import { get } from "stepbox:host/kv-read@1.1.0";
import type * as World from "test:conformance/step";
import { checkStatus, defect, permanent, step, temporary } from "./failures";

export const echo: typeof World.echo = (value) => value;

export const addOne: typeof World.addOne = (n) => n + 1;

export const act: typeof World.act = step((what) => {
  const fail = { temporary, defect, permanent }[what];
  if (fail) throw fail("asked", "as asked");
  if (what === "throw") throw new Error("the sky fell");
  if (what === "busy") checkStatus(429, [["Retry-After", "2"]]);
  if (what === "read") return new TextDecoder().decode(get("greeting"));
  const hoard = [];
  while (what === "spin" || what === "hog") {
    if (what === "hog") hoard.push(new Uint8Array(1 << 20));
  }
  console.log("a line for the log");
  return "done";
});
