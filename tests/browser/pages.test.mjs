// Every page is used for what it is for, and is audited. Their pictures are left in target/screenshots.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { APPROVAL, REFUND_IN_DOUBT, STUMBLES, TWO_PAYMENTS } from "./flows.mjs";
import { api, countRuns, deploy, finish, flowText, operator, reaches, send, waiting } from "./harness.mjs";

const WITH_INTERFACE = `(component
  (core module $code (func (export "rate") (result i32) i32.const 1))
  (core instance $code (instantiate $code))
  (func $rate (result u32) (canon lift (core func $code "rate")))
  (instance $rates (export "rate" (func $rate)))
  (export "shop:prices/rates" (instance $rates)))`;

async function deployExample(name, folder = "flows") {
  const text = await readFile(`guest-examples/${folder}/${name}.yaml`, "utf8");
  for (const [, alias, file] of text.matchAll(/([\w-]+): \.\.\/(build\/\w+\.wasm)/g)) {
    await api(`PUT components/${alias}`, await readFile(`guest-examples/${file}`));
  }
  await api(`PUT flows/${name}`, text);
}

async function downloadOf(tab, button) {
  const download = tab.page.waitForEvent("download");
  await tab.press(button);
  return readFile(await (await download).path(), "utf8");
}

test("an empty tenant is told how to begin", async () => {
  const tab = await operator("", "other-admin");
  await tab.sees("Nothing does");
  await tab.audit("empty");
  const beginnings = {
    Runs: "No run yet",
    Flows: "No flow yet",
    Components: "No component yet",
    Queues: "No run is queued",
  };
  for (const [section, words] of Object.entries(beginnings)) {
    await tab.follow(section);
    await tab.sees(words);
  }
});

test("a saga's flow, its runs and what needs a person", async () => {
  await deployExample("order");
  await deployExample("checkout");
  await finish("checkout", { sku: "sampler", quantity: 2 });
  const unwound = await finish("order", { sku: "tea", quantity: 1, email: "ada@example.com" });
  await deploy("payments", TWO_PAYMENTS);
  await deploy("stumbles", STUMBLES);
  await deploy("refund", REFUND_IN_DOUBT);
  await Promise.all(["payments", "payments", "stumbles"].map((flow) => finish(flow)));
  const refund = await waiting("refund");
  await api(`POST runs/${refund.id}/cancel?wait=1m`);

  const tab = await operator("attention");
  await tab.sees("checkout › quote");
  await tab.audit("attention");
  await tab.follow("Runs");
  await tab.field("Choose all").check();
  await tab.audit("runs");
  await tab.press("Resume");
  await tab.page.getByText(/left out$/).click();
  await tab.audit("bulk");

  await tab.go(`runs/${refund.id}`);
  await tab.audit("run-parked");
  await tab.press("Resolve the compensation of charge");
  await tab.audit("verdict");
  await tab.go(`runs/${unwound.id}`);
  await tab.page.locator("summary", { hasText: "charge" }).click();
  await tab.sees(/http-write POST .* → 200/);
  await tab.audit("run-failed");

  await tab.follow("Flows");
  await tab.audit("flows");
  await tab.follow("order");
  await tab.sees("undone by: payments.refund");
  await tab.sees("1 failed or parked");
  await tab.page.getByRole("list", { name: "Legend" }).waitFor();
  await tab.audit("flow");
  await tab.go("flows/checkout");
  await tab.sees(/^fallback: /);
});

test("a pin leads to the pinned upload, and children and triggers are shown", async () => {
  await deployExample("fulfil-item");
  await deploy(
    "parent",
    `
    components: { pricing: pricing.wasm }
    flows: { fulfil-item: fulfil-item.yaml }
    triggers: [{ event: order-placed }]
    steps:
      - { id: price, uses: pricing.quote, with: { sku: tea, quantity: 1 } }
      - { id: child, flow: fulfil-item, with: { sku: tea, quantity: 1 } }`,
  );
  await api("PUT components/pricing", WITH_INTERFACE);
  const tab = await operator("flows/parent");
  await tab.sees("event order-placed");
  await tab.sees("fulfil-item version 1");
  await tab.follow("pricing version 1");
  await tab.sees("This is an earlier upload.");
  await tab.sees(/^quote\(sku: string/);
  await tab.audit("component");
  await tab.follow("Show version 2");
  await tab.sees(/rates#rate\(\) → u32/);
  await tab.press("Delete");
  await tab.press("Delete it");
  await tab.sees(/pinned by|pins/);
  await tab.go("components");
  await tab.audit("components");
  await tab.go(`runs/${(await finish("parent")).id}`);
  await tab.sees("in a child flow");
});

test("a flow is deployed from its text, rolled back, paused and deleted", async () => {
  const plain = flowText("typed", "\nsteps:\n  - { id: a, set: { n: 1 } }");
  const posting = `${plain}  - { id: pay, http: { method: POST, url: "{vars.api}/pay" } }\n`;
  const tab = await operator("flows");
  await tab.follow("Deploy a flow");
  await tab.field("The flow,").fill(plain.replace("set:", "sett:"));
  await tab.press("Check");
  await tab.button("Go to line 5").first().click();
  assert.equal(await tab.page.locator(".marked").innerText(), "5");
  assert.equal(
    await tab.page.evaluate(
      () => document.activeElement.value.slice(0, document.activeElement.selectionStart).split("\n").length,
    ),
    5,
  );
  await tab.audit("deploy");
  await tab.field("The flow,").fill(plain);
  await tab.press("Check");
  await tab.confirm("Deploy");
  await tab.sees("Deployed typed as version 1.");

  await tab.follow("Edit");
  await tab.field("The flow,").fill("abandoned");
  await tab.page.goBack();
  await tab.follow("Edit");
  await tab.press("Discard it");
  assert.equal(await tab.field("The flow,").inputValue(), plain);
  await tab.field("The flow,").fill(posting);
  await tab.press("Check");
  await tab.sees("Replace version 1 of typed");
  assert.match(
    await tab.dialog.innerText(),
    /new +- { id: pay.*Effects\s+new http-write.*Endings.*new parked; in doubt: pay.*gone completed/s,
  );
  await tab.audit("deploy-review");
  await api("PUT flows/typed", plain.replace("n: 1", "n: 2"));
  await tab.press("Deploy");
  await tab.sees("The newest version of `typed` is 2, and not 1.");
  await tab.press("Close");
  await tab.press("Check");
  await tab.sees("Your text did not begin as version 2 of typed");
  await tab.field("Replace version 2").check();
  await tab.confirm("Deploy");

  await tab.follow("Version 1");
  await tab.press("Roll back to this");
  await tab.sees(/gone http-write/);
  await tab.confirm("Roll back");
  await tab.press("Pause");
  await tab.confirm("Pause it");
  await tab.press("Start version 4");
  await tab.shows("queued");
  await tab.follow("queue");
  await tab.sees("its flow to be unpaused");
  await tab.audit("queues");
  await tab.go("flows/typed");
  await tab.press("Unpause");
  await tab.confirm("Unpause it");
  const [run] = (await api("GET runs?flow=typed")).runs;
  assert.deepEqual((await reaches(run.id, "completed")).record, { n: 1 });

  await tab.press("Delete");
  await tab.confirm("Delete it");
  await tab.sees("Deleted flow typed.");
  assert.equal((await send("GET flows/typed")).status, 404);
  await tab.go(`runs/${run.id}`);
  await tab.sees("Its flow has been deleted");
});

test("a script is uploaded from its text, and deleted", async () => {
  const tab = await operator("upload", "acme-author");
  await tab.field("I will type").check();
  await tab.field("Name").fill("double");
  await tab.field("The script").fill("export function double(n: number) {\n  return n * ;\n}");
  await tab.press("Check");
  await tab.button(/^Go to line 2/).waitFor();
  await tab.audit("upload");
  await tab.field("The script").fill("export function double(n: number): number {\n  return n * 2;\n}");
  await tab.press("Check");
  await tab.sees(/new double\(n: /);
  await tab.confirm("Upload");
  await tab.sees("Uploaded double as version 1.");

  const admin = await operator("components/double");
  await admin.press("Delete");
  await admin.confirm("Delete it");
  await tab.sees("No component `double` has been uploaded.");
});

test("an owner uploads and tries a plug-in, and an admin rolls it back and deletes it", async () => {
  await deployExample("checkout", "plugins");
  const admin = await operator("access");
  await admin.press("New token");
  await admin.field("Name").fill("customer 42");
  await admin.field("Role").selectOption("author");
  await admin.field("Only for").fill("discount/42");
  await admin.confirm("Make it");
  const token = await admin.page.locator(".notice pre").innerText();
  await admin.press("New secret");
  await admin.field("Name").fill("payments-key");
  await admin.field("Value").fill("hunter2");
  await admin.confirm("Save");
  await admin.button("Replace payments-key").waitFor();
  await admin.audit("access");

  const owner = await operator("", token);
  await owner.follow("discount");
  await owner.chooseFile("guest-examples/plugins/scripts/percent.ts");
  await owner.press("Check");
  await owner.confirm("Upload");
  await owner.field("Arguments").fill('{"cents": 2000}');
  await owner.press("Try it");
  await owner.sees(/^1900$/);

  await api("PUT plugins/discount/42", await readFile("guest-examples/build/standard_discount.wasm"));
  const run = await finish("checkout", { customer: 42, cents: 100 });
  await admin.follow("Plug-ins");
  await admin.audit("plugins");
  await admin.follow("discount");
  await admin.audit("plugin");
  await admin.follow("42");
  await admin.sees(run.id);
  await admin.audit("owner");
  await admin.press("Roll back to version 1");
  await admin.confirm("Roll back");
  assert.deepEqual((await finish("checkout", { customer: 42, cents: 2000 })).output, { total: 1900 });
  await admin.press("Delete");
  await admin.confirm("Delete it");
  await admin.sees("This owner has uploaded none");

  await admin.follow("Access");
  await admin.press("Revoke customer 42");
  await admin.confirm("Revoke it");
  await owner.sees("Your token no longer works.");
  await admin.follow("Audit");
  await admin.sees("plugins/discount/42");
  await admin.audit("audit");
  await admin.follow("Usage");
  await admin.field("By").selectOption("owner");
  await admin.press("Filter");
  await admin.page.getByRole("cell", { name: "42", exact: true }).waitFor();
  await admin.audit("usage");
});

test("a key is made, changed unless someone else has, and deleted", async () => {
  const key = "stock/tea & ../mugs?";
  const path = `keys/${encodeURIComponent(key)}`;
  const tab = await operator("keys");
  await tab.press("New key");
  await tab.field("Key").fill(key);
  await tab.field("Value").fill("100");
  await tab.confirm("Save");
  await tab.press("Change");
  await tab.field("Value").fill("90");
  await api(`PUT ${path}`, "99");
  await tab.press("Save");
  await tab.sees("The key no longer holds the value");
  await tab.press("Close");
  await tab.sees(/^99$/);
  await tab.press("Change");
  await tab.field("Value").fill("89");
  await tab.confirm("Save");
  assert.equal(await api(`GET ${path}`), 89);
  await tab.audit("key");
  await tab.follow("Keys");
  await tab.audit("keys");
  await tab.follow(key);
  await tab.press("Delete");
  await tab.confirm("Delete it");
  assert.equal((await send(`GET ${path}`)).status, 404);
});

test("an event is published once, and a schedule is made, paused and deleted", async () => {
  await deploy("paid", "\nsteps: [{ id: paid, wait: { event: payment, key: A-17 } }]");
  const { id } = await waiting("paid");
  const tab = await operator(`runs/${id}`, "acme-operator");
  await tab.follow("payment/A-17");
  await tab.press("Publish an event");
  await tab.field("Payload").fill('{"cents": 1.50}');
  await tab.loseNextAnswer(/^POST events/);
  await tab.press("Publish");
  await tab.confirm("Try again");
  await tab.sees('"cents": 1.50');
  await reaches(id, "completed");
  assert.equal((await api("GET events/payment")).events.length, 1);
  await tab.audit("events");

  await deploy("approve", APPROVAL);
  await tab.follow("Schedules");
  await tab.press("New schedule");
  for (const [label, text] of Object.entries({
    Name: "new-year",
    Flow: "approve",
    Cron: "0 0 1 1 *",
    Input: '{"customer": "all"}',
  })) {
    await tab.field(label).fill(text);
  }
  await tab.confirm("Save");
  await tab.sees(/next at/);
  await tab.press("Pause new-year");
  await tab.confirm("Pause it");
  await tab.button("Unpause new-year").waitFor();
  await tab.audit("schedules");
  await tab.press("Delete new-year");
  await tab.confirm("Delete it");
  await tab.sees("No stored schedule");
});

test("a file goes into a run as a blob, and comes out again", async () => {
  await deploy("import", `\ninput: { file: blob }\nsteps: [{ id: a, set: { size: "{input.file.size}" } }]`);
  const file = { name: "rows.html", mimeType: "text/html", buffer: Buffer.from("<b>rows</b>") };
  const tab = await operator("flows/import");
  await tab.chooseFile(file);
  await tab.sees("Uploaded rows.html, 11 bytes.");
  await tab.press("Start version 1");
  await tab.shows("completed");
  assert.equal(await downloadOf(tab, /^Download blob/), "<b>rows</b>");
  assert.equal(await countRuns("flow=import"), 1);

  await tab.follow("Blobs");
  await tab.chooseFile(file);
  await tab.press("Upload");
  const { blob } = JSON.parse(await tab.page.locator("main pre").innerText());
  await tab.field("Digest").fill(blob);
  assert.equal(await downloadOf(tab, "Download"), "<b>rows</b>");
  await tab.audit("blobs");
});
