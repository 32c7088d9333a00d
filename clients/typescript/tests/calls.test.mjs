import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { openAsBlob, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { Client, ConflictError, NotFoundError, UnauthorizedError, WaitTimeoutError } from "../build/index.js";
import { fixture, newFolder, startHostWithFlows } from "./support.mjs";

const AWKWARD = "a/b?c=d&e#f %2F+é☃";
const host = await startHostWithFlows();
const { client } = host;
after(() => host.stop());

test("an integer is a bigint where a number would round", async () => {
  const value = [2n ** 64n - 1n, -(2n ** 63n), 2n ** 53n, 2 ** 53 - 1, 0.5, 1e300, "18446744073709551615"];
  const run = await client.startAndWait("echo", { value });
  assert.deepEqual(run.output, value);
  assert.deepEqual((await client.getRun(run.id)).output, value);
});

test("any key of an object is only data", async () => {
  const value = JSON.parse('{ "__proto__": { "admin": true }, "isLosslessNumber": true }');
  assert.deepEqual((await client.startAndWait("echo", { value })).output, value);
});

test("a wait times out or is aborted, and a signal ends the run", async () => {
  const error = await client.startAndWait("approval", {}, { timeoutMs: 50 }).catch((error) => error);
  assert.ok(error instanceof WaitTimeoutError);
  await assert.rejects(client.wait(error.run.id, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  await client.signal(error.run.id, "answer", { ok: true });
  assert.deepEqual((await client.wait(error.run.id)).output, { ok: true });
});

test("a start is put off and cancelled", async () => {
  const run = await client.start("approval", {}, { at: new Date(Date.now() + 3_600_000) });
  assert.equal(run.status, "queued");
  await client.cancel(run.id);
  assert.equal((await client.wait(run.id)).status, "cancelled");
});

test("runs are listed across pages", async () => {
  const labels = { batch: AWKWARD };
  const runs = await Promise.all([1, 2, 3, 4, 5].map((value) => client.startAndWait("echo", { value }, { labels })));
  assert.equal((await client.listRuns({ labels, limit: 2 })).runs.length, 2);
  const listed = [];
  for await (const run of client.iterRuns({ labels, status: ["completed", "failed"], since: "1h", pageSize: 2 })) {
    listed.push(run.id);
  }
  assert.deepEqual(listed.sort(), runs.map((run) => run.id).sort());
});

test("a caller's key arrives unchanged and names one run", async () => {
  const options = { idempotencyKey: AWKWARD };
  const run = await client.start("echo", { value: 1 }, options);
  assert.equal(run.key, AWKWARD);
  assert.equal((await client.start("echo", { value: 1 }, options)).id, run.id);
  assert.equal((await client.listRuns({ key: AWKWARD })).count, 1);
  await assert.rejects(client.start("echo", { value: 2 }, options), ConflictError);
});

test("text cannot change the route or add a header", async () => {
  const { id } = await client.start("approval");
  for (const suffix of ["?wait=1ms", "#", "/steps"]) {
    await assert.rejects(client.getRun(id + suffix), NotFoundError);
  }
  for (const name of ["", ".", ".."]) {
    await assert.rejects(client.signal(id, name), /not a name/);
  }
  for (const idempotencyKey of ["", " a", "a\r\nAccept: b"]) {
    await assert.rejects(client.cancel(id, { idempotencyKey }), /idempotency key/);
  }
  await assert.rejects(client.start("approval", {}, { labels: { "a=b": "c" } }), /equals sign/);
  await assert.rejects(client.start("echo", { value: NaN }), /JSON/);
});

test("blobs go up and down", async () => {
  const content = randomBytes(600_000);
  const path = join(newFolder(), "blob");
  const handle = await client.uploadBlob(content, { mediaType: "image/png" });
  assert.deepEqual([handle.size, handle.type], [content.length, "image/png"]);
  assert.ok(content.equals(await client.downloadBlob(handle.blob)));
  await client.saveBlob(handle, path);
  await assert.rejects(client.saveBlob(`sha256:${"0".repeat(64)}`, path), NotFoundError);
  assert.deepEqual(await client.uploadBlob(await openAsBlob(path, { type: "image/png" })), handle);
});

test("a script is uploaded, deployed and run", async () => {
  const code = readFileSync(fixture("predecessor.ts"));
  const details = await client.upload("numbers.ts", code);
  const text = readFileSync(fixture("predecessor.yaml"), "utf8");
  const flow = await client.deploy("predecessor", text, { "numbers.ts": code });
  assert.deepEqual(flow.components, { numbers: details.digest });
  assert.equal((await client.startAndWait("predecessor", { n: 2n ** 64n - 1n })).output, 2n ** 64n - 2n);
});

test("problems become typed errors", async () => {
  const refusal = await client.start("payment", { order: 1 }).catch((error) => error);
  assert.equal(refusal.name, "RefusedError");
  assert.ok(refusal.message.includes(refusal.diagnostics[0].code));
  await assert.rejects(client.start("absent"), { name: "NotFoundError", status: 404, detail: /absent/ });
  await assert.rejects(new Client({ url: host.url, token: "sbx_unknown" }).listRuns(), UnauthorizedError);
});
