import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Client, OverQuotaError, RefusedError, startHost, UnauthorizedError } from "../build/index.js";
import { fixture, newFolder } from "./support.mjs";

function runProgram(data, ending, env = process.env) {
  const program = `
    import { startHost } from ${JSON.stringify(new URL("../build/index.js", import.meta.url))};
    const host = await startHost(${JSON.stringify(data)});
    console.log(host.url);
    ${ending}`;
  return spawnSync(process.execPath, ["--input-type=module"], {
    input: program,
    env,
    encoding: "utf8",
    timeout: 30_000,
  });
}

test("the next host continues the runs under a new token", async () => {
  const data = newFolder();
  const first = await startHost(data);
  await first.deploy(fixture("approval.yaml"));
  const { id } = await first.client.start("approval");
  await first.stop();
  const second = await startHost(data);
  await second.client.signal(id, "answer", 1);
  assert.equal((await second.client.wait(id)).output, 1);
  await assert.rejects(new Client({ url: second.url, token: first.token }).getRun(id), UnauthorizedError);
  await second.stop();
});

test("a host waits for the one before it to stop", async () => {
  const data = newFolder();
  const first = await startHost(data);
  setTimeout(() => first.stop(), 1000);
  const second = await startHost(data);
  assert.deepEqual((await second.client.listRuns()).runs, []);
  await second.stop();
});

test("the policy applies", async () => {
  const host = await startHost(newFolder(), { policy: "[limits]\nunfinished = 1" });
  await host.deploy(fixture("approval.yaml"));
  const client = new Client({ url: host.url, token: host.token, retries: { attempts: 1 } });
  await client.start("approval");
  await assert.rejects(client.start("approval"), OverQuotaError);
  await host.stop();
});

test("a host that cannot start says why", async () => {
  const data = newFolder();
  await assert.rejects(startHost(data, { policy: "efects = []" }), { name: "HostError", message: /efects/ });
  const { stderr } = runProgram(data, "", { ...process.env, STEPBOX_BINARY: join(data, "absent") });
  assert.match(stderr, /HostError: .*STEPBOX_BINARY/);
});

test("a refused flow file has diagnostics", async () => {
  const host = await startHost(newFolder());
  const path = join(newFolder(), "flow.yaml");
  writeFileSync(path, "format: 2\nname: broken\nsteps: [{ id: a, uses: absent.f }]");
  await assert.rejects(host.deploy(path), (error) => error instanceof RefusedError && error.diagnostics.length > 0);
  await host.stop();
});

for (const ending of ["", 'process.kill(process.pid, "SIGKILL")']) {
  test(`the host stops with a program that ${ending ? "is killed" : "ends"}`, async () => {
    const data = newFolder();
    const { stdout, error } = runProgram(data, ending);
    assert.ifError(error);
    assert.match(stdout, /^http:\/\/127\.0\.0\.1:/);
    // A data folder takes one host at a time.
    await (await startHost(data)).stop();
  });
}
