import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { NoAnswerError, NotFoundError, UnavailableError } from "../build/index.js";
import { fixture, newFolder, startHostWithFlows, startProxy } from "./support.mjs";

const host = await startHostWithFlows();
after(() => host.stop());

test("a start whose answers are lost makes one run", async (context) => {
  const { proxy, client } = await startProxy(context, host);
  const labels = { case: "lost" };
  proxy.faults = ["lose", "cut"];
  assert.equal((await client.startAndWait("echo", { value: 7 }, { labels })).output, 7);
  assert.deepEqual(proxy.keys, Array(3).fill(proxy.keys[0]));
  assert.equal((await client.listRuns({ labels })).count, 1);
});

test("a start that arrives after its retry makes no second run", async (context) => {
  const { proxy, client } = await startProxy(context, host, { timeoutMs: 500 });
  const labels = { case: "late" };
  proxy.faults = ["hold"];
  await client.start("echo", { value: 7 }, { labels });
  assert.ok((await proxy.held[0]()).ok);
  assert.equal((await host.client.listRuns({ labels })).count, 1);
});

test("an event whose answer is lost is published once", async (context) => {
  const { proxy, client } = await startProxy(context, host);
  const run = await client.start("payment", { order: "A-17" });
  proxy.faults = ["lose"];
  await client.publish("paid", 1, { key: "A-17" });
  await client.publish("paid", 2, { key: "A-17" });
  assert.deepEqual((await client.wait(run.id, { timeoutMs: 30_000 })).output, [1, 2]);
});

test("a signal and a cancel whose answers are lost succeed once", async (context) => {
  const { proxy, client } = await startProxy(context, host);
  const signalled = await client.start("approval");
  const cancelled = await client.start("approval");
  proxy.faults = ["lose", undefined, "lose"];
  await client.signal(signalled.id, "answer", 1);
  await client.cancel(cancelled.id);
  assert.equal((await client.wait(signalled.id)).actions.length, 1);
  assert.equal((await client.wait(cancelled.id)).actions.length, 1);
});

test("a deploy whose answer is lost makes one version", async (context) => {
  const { proxy, client } = await startProxy(context, host);
  const text = readFileSync(fixture("echo.yaml"), "utf8").replace("echo", "again");
  proxy.faults = ["lose"];
  assert.equal((await client.deploy("again", text)).version, 1);
});

test("a transfer that breaks off begins again", async (context) => {
  const { proxy, client } = await startProxy(context, host);
  const content = randomBytes(600_000);
  const folder = newFolder();
  const path = join(folder, "blob");
  proxy.faults = ["lose", undefined, "cut", undefined, "cut", undefined, ...Array(4).fill("cut")];
  const handle = await client.uploadBlob(new Blob([content]));
  assert.ok(content.equals(await client.downloadBlob(handle)));
  await client.saveBlob(handle, path);
  await assert.rejects(client.saveBlob(handle, path), NoAnswerError);
  assert.deepEqual(readdirSync(folder), ["blob"]);
  assert.ok(content.equals(readFileSync(path)));
});

test("Retry-After is honoured unless it is too long", async (context) => {
  const { proxy, client } = await startProxy(context, host);
  proxy.faults = [[429, 1], [503, 0], undefined, [429, 3600]];
  await client.start("approval");
  assert.ok(proxy.times[1] - proxy.times[0] >= 990);
  await assert.rejects(client.start("approval"), { name: "OverQuotaError", retryAfterMs: 3_600_000 });
  assert.equal(proxy.times.length, 4);
});

test("retries are bounded, and the error has the key to go on with", async (context) => {
  const { proxy, client } = await startProxy(context, host);
  const labels = { case: "bounded" };
  proxy.faults = ["lose", ...Array(3).fill([503, 0])];
  const error = await client.start("approval", {}, { labels }).catch((error) => error);
  assert.ok(error instanceof UnavailableError);
  await client.start("approval", {}, { labels, idempotencyKey: error.idempotencyKey });
  assert.equal((await client.listRuns({ labels })).count, 1);
});

test("a refusal is not retried", async (context) => {
  const { proxy, client } = await startProxy(context, host);
  await assert.rejects(client.start("absent"), NotFoundError);
  assert.equal(proxy.keys.length, 1);
});
