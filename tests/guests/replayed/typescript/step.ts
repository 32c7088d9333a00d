import { idempotencyKey } from "stepbox:host/context@1.1.0";
import { read } from "stepbox:host/files-read@1.1.0";
import { get } from "stepbox:host/kv-read@1.1.0";
import { add } from "stepbox:host/kv-write@1.1.0";
import { permanent, step } from "./failures";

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
    key: () => idempotencyKey(),
    sleep: () => new Promise((wake) => setTimeout(wake, 2)),
  };
  return (operations[op] as () => unknown)();
}

export const run = step(async (ops: string[], api: string): Promise<number> => {
  for (const op of ops) console.log(String(await perform(op, api)));
  return ops.length;
});
