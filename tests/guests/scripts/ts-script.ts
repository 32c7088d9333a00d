// The functions of tests/guests/conformance/world.wit, as a script.

import { checkStatus, defect, permanent, type s8, temporary, type u32, type u64 } from "stepbox";
import { get } from "stepbox:kv-read";

interface Sample {
  big: u64;
  small: s8;
  text: string;
  bytes: Uint8Array;
  tags: string[];
  maybe?: boolean;
  colour: "red" | "dark-blue";
  shape: "point" | { circle: number };
  extra: unknown;
}

export function echo(value: Sample): Sample {
  return value;
}

export function addOne(n: u32): u32 {
  return n + 1;
}

export async function act(what: string): Promise<string | undefined> {
  const fail = { temporary, defect, permanent }[what];
  if (fail) throw fail("asked", "as asked");
  if (what === "throw") throw new Error("the sky fell");
  if (what === "busy") checkStatus(new Response(null, { status: 429, headers: { "Retry-After": "2" } }));
  if (what === "read") return get("greeting");
  const hoard = [];
  while (what === "spin" || what === "hog") {
    if (what === "hog") hoard.push(new Uint8Array(1 << 20));
  }
  console.log("a line for the log");
  return "done";
}
