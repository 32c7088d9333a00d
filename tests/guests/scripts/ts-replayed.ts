// The function of tests/guests/replayed/world.wit, as a script.

import { context, permanent, type u32 } from "stepbox";
import { read } from "stepbox:files-read";
import { fetch } from "stepbox:http-read";
import { get } from "stepbox:kv-read";
import { add } from "stepbox:kv-write";

const atTopLevel = [Date.now(), Math.random()];

async function perform(op: string, api: string): Promise<unknown> {
  if (op === "fail") throw permanent("asked", "as asked");
  while (op === "spin");
  const text = async () => (await fetch(api)).text();
  const operations: Record<string, () => unknown> = {
    get: () => get("count"),
    add: () => add("count", 1n),
    fetch: () => Promise.all([text(), text()]),
    read: () => read("data/file"),
    clock: () => [Date.now(), performance.now()],
    random: () => [Math.random(), crypto.randomUUID()],
    key: () => context.idempotencyKey(),
    sleep: () => new Promise((wake) => setTimeout(wake, 2)),
  };
  return (operations[op] as () => unknown)();
}

export async function run(ops: string[], api: string): Promise<u32> {
  for (const op of ops) console.log(String(await perform(op, api)), atTopLevel);
  return ops.length;
}
