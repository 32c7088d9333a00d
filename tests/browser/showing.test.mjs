// The console shows what is so.

import assert from "node:assert/strict";
import { test } from "node:test";
import { FAILS, NESTED_INPUT, STUMBLES, TWO_PAYMENTS, UNWINDS } from "./flows.mjs";
import { api, deploy, finish, operator, reaches, send, until } from "./harness.mjs";

const MARKUP = `<script>window.ran = 1</script><img src=x onerror="window.ran = 1">`;

// It comes first, since it counts all of the tenant's runs.
test("the first page counts each run once, offers Resume only where that works, and can be cleared", async () => {
  const flows = { payments: TWO_PAYMENTS, stumbles: STUMBLES, unwinds: UNWINDS };
  const runs = {};
  for (const [name, text] of Object.entries(flows)) {
    await deploy(name, text);
    runs[name] = await finish(name);
  }
  const cancelled = await finish("payments");
  await api(`POST runs/${cancelled.id}/cancel?wait=1m`);

  const tab = await operator("attention");
  await tab.sees("unwinds › refuse");
  assert.deepEqual(await tab.page.locator(".count").allInnerTexts(), ["1", "1", "1", "1"]);
  assert.equal(await tab.button(/^Resume/).getAttribute("aria-label"), "Resume stumbles › stumble");

  await tab.press("Resume stumbles › stumble");
  await tab.press("Resume 1 run");
  await tab.sees("Accepted for 1 of 1 run");
  await tab.press("Close");
  await tab.press("Dismiss unwinds › refuse");
  await tab.press("Dismiss 1 run");
  await tab.sees("Accepted for 1 of 1 run");

  await tab.go(`runs/${runs.unwinds.id}`);
  await tab.sees("It cannot be resumed. A compensation");
  assert.equal(await tab.button("Resume").count(), 0);
  await tab.go(`runs/${cancelled.id}`);
  await tab.press("Settle deposit");
  await tab.field("It did not take effect").check();
  await tab.confirm("Settle it");
  await tab.go(`runs/${runs.payments.id}`);
  await tab.press("Resolve deposit");
  await tab.field("It did not take effect: fail the step").check();
  await tab.confirm("Give this verdict");
  await tab.press("Dismiss");
  await tab.confirm("Dismiss this run");
  await tab.follow("Attention");
  await tab.sees("Nothing does");
});

test("many runs whose writes were refused are dismissed and settled together", async () => {
  const ops = '[[post, "{vars.api}/pay", ""], [fail]]';
  await deploy(
    "refused",
    `\ncomponents: { outside: outside.wasm }\nsteps: [{ id: pay, uses: outside.run, with: { ops: ${ops} } }]`,
  );
  await Promise.all([0, 1, 2].map(() => finish("refused")));
  const tab = await operator("attention");
  await tab.sees("3 of these began a write that is not settled.");
  for (const operation of ["Dismiss", "Settle"]) {
    await tab.press(`${operation} refused › pay`);
    await tab.press(`${operation} 3 runs`);
    await tab.sees("Accepted for 3 of 3 runs");
    await tab.press("Close");
  }
  await tab.lacks("refused › pay");
  assert.equal((await api("GET runs?flow=refused&unsettled=true")).count, 0);
});

test("one failed item of 1,500 colours its step, and can be opened", async () => {
  await deploy(
    "many",
    `
    components: { keys: keys.wasm }
    input: { items: [json] }
    steps:
      - { id: each, forEach: "{input.items}", tolerate: 1, uses: keys.run, with: { ops: ["{item}"] } }`,
  );
  const items = Array.from({ length: 1500 }, (_, n) => (n === 42 ? ["fail", "permanent"] : ["value", n]));
  const run = await finish("many", { items });
  assert.ok(run.status === "completed" && !run.steps.some(({ item }) => item === 42));

  const tab = await operator(`runs/${run.id}`);
  await tab.sees("1 of 1,500 failed");
  assert.equal(await tab.page.locator(".node.failed").count(), 1);
  await tab.press("Last");
  await tab.sees("each, item 1499");
  await tab.press("Show each, item 42");
  await tab.page.locator("details[open]", { hasText: "each, item 42" }).getByText("failed as permanent").waitFor();
  await tab.audit("fan-out");
});

test("an approval that timed out, and mail that failed, say so at the top", async () => {
  await deploy(
    "quiet",
    `
    steps:
      - { id: nap, wait: { for: 1ms } }
      - { id: approval, wait: { signal: approval, timeout: 1ms, onTimeout: news } }
      - { id: news, forEach: [ada@example.com], notify: { to: "{item}", subject: News, body: None }, outcome: sends }`,
  );
  const { id } = await api("POST flows/quiet/runs", {});
  await reaches(id, "completed");
  const tab = await operator(`runs/${id}`);
  const notice = tab.page.locator(".notice", { hasText: "2 of its entries did not go as planned" });
  assert.match(await notice.innerText(), /approval timed out.*news, item 0 failed .*refused/s);
  assert.deepEqual(await tab.page.locator("summary .badge").allInnerTexts(), ["succeeded", "timed out", "failed"]);
  assert.equal(await tab.page.locator(".node.timed-out").count(), 1);
  assert.equal(await tab.page.locator(".graph .edge.timeout.taken").count(), 1);
});

test("endings that are not complete say so before they are listed", async () => {
  await deploy(
    "grows",
    "\ncomponents: { stages: stages.wasm }\nsteps: [{ id: plan, uses: stages.run, with: { ops: [[append, [{ id: extra, set: {} }]]] } }]",
  );
  const tab = await operator("flows/grows");
  const endings = tab.page.locator("section", { hasText: "Worst case" });
  assert.match(await endings.innerText(), /^Endings\s+This list is not complete.*At least/s);

  await tab.go(`runs/${(await finish("grows")).id}`);
  await tab.sees("added by a step");
});

test("the branches that go on in a parked run are seen to", async () => {
  await deploy(
    "partly",
    `
    components: { keys: keys.wasm }
    steps:
      - id: both
        parallel:
          join: all
          branches:
            stuck: [{ id: stumble, uses: keys.run, with: { ops: [[trap]] } }]
            going: [{ id: paid, wait: { event: partly-paid } }]`,
  );
  const { id } = await api("POST flows/partly/runs", {});
  const tab = await operator(`runs/${id}`);
  await tab.sees("Parked at stumble");
  await tab.afterRefresh(/steps=0/);
  await api("POST events/partly-paid", {});
  await tab.page.locator("summary", { hasText: "paid" }).locator(".badge.succeeded").waitFor();
});

test("a frozen server is noticed, and so is its return", async () => {
  await deploy("fails", FAILS);
  const tab = await operator(`runs/${(await finish("fails")).id}`);
  await tab.shows("failed");
  const server = Number(process.env.SERVER_PID);
  process.kill(server, "SIGSTOP");
  try {
    await tab.sees("The server is not answering. This page shows how things stood at");
    await tab.shows("failed");
  } finally {
    process.kill(server, "SIGCONT");
  }
  await tab.lacks("The server is not answering");
});

test("what is typed reaches the run exactly, comes back exactly, and stays text", async () => {
  await deploy("exact", NESTED_INPUT);
  const extra = '{"b":1.0,"2":1e400,"1":[12345678901234567890.10,"a,\\"1\\":"],"input":{}}';
  const tab = await operator("flows/exact");
  await tab.field("note").fill(`one\ntwo ${MARKUP}`);
  await tab.field("ratio").fill("0.5");
  await tab.field("extra").fill(extra);
  await tab.field("street").fill("High St");
  for (const sku of ["tea", "mug", "pot"]) {
    await tab.press("Add to lines");
    await tab.field("sku").last().fill(sku);
    await tab.field("quantity").last().fill("9007199254740993");
  }
  await tab.press("Remove lines 2");
  await tab.audit("nested-input");
  await tab.press("Start version 1");
  await tab.shows("completed");

  const lines = '[{"sku":"tea","quantity":9007199254740993},{"sku":"pot","quantity":9007199254740993}]';
  const input = `{"note":${JSON.stringify(`one\ntwo ${MARKUP}`)},"ratio":0.5,"extra":${extra},"address":{"street":"High St","floor":null},"lines":${lines},"gift":null}`;
  const id = tab.page.url().split("/").at(-1);
  const stored = await (await send(`GET runs/${id}`)).text();
  assert.ok(stored.includes(`"input":${input}`), stored);
  const shown = await tab.page.locator(".caption:text-is('Input') + pre").innerText();
  assert.equal(shown.replace(/\n */g, "").replaceAll('": ', '":'), input);
  assert.deepEqual(
    await tab.page.evaluate(() => [window.ran, document.querySelectorAll("main :is(script, img)").length]),
    [undefined, 0],
  );
});

test("a slow answer for one run is never drawn on the page of another", async () => {
  await deploy("fails", FAILS);
  await deploy("stumbles", STUMBLES);
  const [slow, quick] = [await finish("fails"), await finish("stumbles")];
  const tab = await operator("flows");
  const held = await tab.holdAnswers(new RegExp(`^GET runs/${slow.id}\\?`));
  await tab.go(`runs/${slow.id}`);
  await until("the slow run is asked for", () => held.count);
  await tab.go(`runs/${quick.id}`);
  await tab.shows("parked");
  held.release();
  await tab.afterRefresh(/steps=0/);
  await tab.lacks(slow.id);
});
