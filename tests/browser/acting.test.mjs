// The console acts once, and on what is on the screen.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { APPROVAL, FAILS, REFUND_IN_DOUBT, STUMBLES, TWO_PAYMENTS } from "./flows.mjs";
import { api, countRuns, deploy, finish, operator, reaches, send, until, waiting } from "./harness.mjs";

const SETS = "\nsteps: [{ id: a, set: { n: 1 } }]";

test("two clicks on Start begin one run, whether its answer is quick or slow", async () => {
  await deploy("twice", SETS);
  const tab = await operator("flows/twice");
  for (const [round, pause] of [0, 50, 150].entries()) {
    await tab.go("flows/twice");
    await tab.button("Start version 1").scrollIntoViewIfNeeded();
    const { x, y } = await tab.button("Start version 1").boundingBox();
    await tab.page.mouse.click(x + 5, y + 5);
    await sleep(pause);
    await tab.page.mouse.click(x + 5, y + 5);
    await tab.shows("completed");
    assert.equal(await countRuns("flow=twice"), round + 1);
  }

  const held = await tab.holdAnswers(/^POST flows/);
  await tab.go("flows/twice");
  await tab.press("Start version 1");
  await until("the start has arrived", () => held.count);
  await tab.button("Start version 1").press("Enter");
  held.release();
  await tab.shows("completed");
  assert.equal(await countRuns("flow=twice"), 4);
});

test("a start whose answer was lost is repeated under its key, also after a reload and a deploy", async () => {
  await deploy("lost", SETS);
  const tab = await operator("flows/lost");
  await tab.loseNextAnswer(/^POST flows/);
  await tab.press("Start version 1");
  await tab.sees("It is not known whether this was done.");
  assert.ok(await tab.field("Input").isDisabled());

  await deploy("lost", `input: { now: u8 }${SETS}`);
  await tab.page.reload();
  await tab.press("Try again");
  await tab.sees("lost, version 1");
  assert.equal(await countRuns("flow=lost"), 1);
});

test("a rerun is done once, after a lost answer and for two operators at once", async () => {
  await deploy("again", FAILS);
  const run = await finish("again");
  const [first, second] = [await operator(`runs/${run.id}`), await operator(`runs/${run.id}`, "acme-operator")];
  for (const tab of [first, second]) await tab.press("Rerun");

  await first.loseNextAnswer(/^POST .*rerun/);
  await second.loseNextRequest(/^POST .*rerun/);
  for (const tab of [second, first]) {
    await tab.press("Rerun this run");
    await tab.sees("It is not known whether this was done.");
  }
  await second.press("Try again");
  await second.sees(/Nothing was done, since the admin has acted on the run meanwhile \(rerun as/);
  await first.confirm("Try again");
  await first.sees("Comes from");
  assert.equal(await countRuns("flow=again"), 2);
});

test("a verdict names its step and its write, and a colleague's late one lands nowhere", async () => {
  await deploy("payments", TWO_PAYMENTS);
  const { id } = await finish("payments");
  const tabs = [await operator(`runs/${id}`), await operator(`runs/${id}`), await operator(`runs/${id}`)];
  for (const tab of tabs) {
    await tab.press("Resolve deposit");
    await tab.dialog
      .getByText(/http-write POST .*\/pay/)
      .first()
      .waitFor();
    await tab.field("It took effect:").check();
  }
  const [first, late, racing] = tabs;
  const held = [];
  await racing.intercept(/^POST .*resolve/, (route) => held.push(route));
  await racing.press("Give this verdict");
  await until("the racing verdict is on its way", () => held.length);

  await first.confirm("Give this verdict");
  await first.sees("Parked at balance");
  await late.press("Give this verdict");
  await late.sees("the admin has acted on the run meanwhile (resolve deposit succeeded)");
  await held[0].continue();
  await racing.sees("Nothing was done");

  const run = await api(`GET runs/${id}`);
  assert.deepEqual([run.status, run.error.step, run.actions.length], ["parked", "balance", 1]);
});

test("a cancel that parks says so, and the parked refund is not taken for its charge", async () => {
  await deploy("refund", REFUND_IN_DOUBT);
  const { id } = await waiting("refund");
  const tab = await operator(`runs/${id}`);
  await tab.press("Cancel");
  await tab.confirm("Cancel this run");
  await tab.sees("The cancel has begun, but is not done.");
  await tab.sees("Parked at the compensation of charge");
  await tab.shows("parked");
  await tab.sees("undo parked");
  assert.equal(await tab.button("Cancel").count(), 0);
  await tab.lacks(/cancel is done/);

  await tab.follow("Attention");
  await tab.sees("refund › the compensation of charge");
  await tab.page.goBack();
  await tab.press("Resolve the compensation of charge");
  await tab.sees("charge itself succeeded. This is about undoing it");
  await tab.dialog
    .getByText(/POST .*\/refund/)
    .first()
    .waitFor();
  await tab.field("It did not take effect, and is given up: charge stays done").check();
  await tab.confirm("Give this verdict");
  await tab.shows("cancelled");
  await tab.sees("The write of charge took effect, and was not undone");
  await tab.press("Rerun");
  await tab.sees("The new run makes it again.");
  await tab.go("runs?flow=refund");
  await tab.field("Choose all").check();
  await tab.press("Rerun");
  await tab.sees("It suits none of these runs.");
});

test("a list offers no verdict and no signal, and a run offers only the signal that it waits for", async () => {
  await deploy("approve", APPROVAL);
  const { id } = await waiting("approve", { customer: "Ada" });
  await api(`POST runs/${id}/signals/approval`, { approved: true });
  const tab = await operator("runs?status=waiting,parked");
  await tab.sees("waits for the signal countersign");
  await tab.field("Choose all").check();
  await tab.button("Cancel").waitFor();
  assert.equal(await tab.button(/Resolve|Signal|Send/).count(), 0);

  await tab.follow(id);
  await tab.press("Send countersign to director");
  assert.equal(await tab.page.getByRole("button", { name: /Send approval/ }).count(), 0);
  await tab.field("Payload").selectOption("false");
  await tab.loseNextAnswer(/^POST .*signals/);
  await tab.press("Send");
  await tab.confirm("Try again");
  await tab.shows("completed");
  assert.equal((await api(`GET runs/${id}`)).actions.length, 2);
});

test("a signal goes to its own item of a fan-out", async () => {
  await deploy(
    "one-vote",
    `\ninput: { n: u8 }\nsteps: [{ id: vote, wait: { signal: vote, prompt: "Item {input.n}?" } }]`,
  );
  await deploy(
    "votes",
    `\nflows: { one-vote: one-vote.yaml }\nsteps: [{ id: all, forEach: [0, 1], flow: one-vote, with: { n: "{item}" } }]`,
  );
  const { id } = await waiting("votes");
  const tab = await operator(`runs/${id}`);
  await tab.press(/^Send vote to all\/vote, item 1/);
  await tab.dialog.getByText("Item 1?").waitFor();
  await tab.confirm("Send");
  const votes = (await api(`GET runs/${id}`)).steps.filter((entry) => entry.id === "all/vote");
  assert.deepEqual(
    votes.map(({ item, status }) => [item, status]),
    [
      [0, "waiting"],
      [1, "succeeded"],
    ],
  );
});

test("a bulk resume takes just the runs that it counted, shows its progress, and stops when it is closed", async () => {
  await deploy("stumbles", STUMBLES);
  const park = (runs) => Promise.all(Array.from({ length: runs }, () => finish("stumbles")));
  await park(60);
  const tab = await operator("runs?flow=stumbles&status=parked");
  await tab.field("Choose all").check();
  await tab.press("Choose all that match");
  await tab.press("Resume");

  await tab.button("Resume 60 runs").waitFor();
  const held = await tab.holdAnswers(/^POST runs\/\w+\/resume$/);
  await tab.press("Resume 60 runs");
  await until("three are under way", () => held.count === 3);
  await tab.sees("Accepted for 0 of 60 runs");
  await tab.press("Stop and close");
  held.release();
  await tab.sees(/Resume was not done for all. Accepted for 3 of 60 runs.* Not sent for 57/);
  assert.equal(await countRuns("flow=stumbles&status=parked"), 57);

  await tab.follow("Attention");
  await tab.press("Resume stumbles › stumble");
  await tab.button("Resume 57 runs").waitFor();
  const late = await park(3);
  await tab.loseNextAnswer(/^POST runs\/\w+\/resume$/);
  await tab.press("Resume 57 runs");
  await tab.sees("Not known for 1.");
  await tab.press(/^Go on with/);
  await tab.sees("Accepted for 57 of 57 runs");
  const { runs } = await api("GET runs?flow=stumbles&status=parked");
  assert.deepEqual(runs.map(({ id }) => id).sort(), late.map(({ id }) => id).sort());
});

test("a dialog closes with its page, and a late answer takes nobody elsewhere", async () => {
  await deploy("back", APPROVAL);
  const runs = [await waiting("back", { customer: "a" }), await waiting("back", { customer: "b" })];
  const tab = await operator(`runs/${runs[0].id}`);
  await tab.go(`runs/${runs[1].id}`);
  await tab.sees("Refund b?");
  await tab.press("Cancel");
  await tab.dialog.getByText(`Cancel run ${runs[1].id}`).waitFor();
  await tab.page.goBack();
  await tab.sees("Refund a?");
  assert.equal(await tab.dialog.count(), 0);
  assert.equal(await countRuns("flow=back&status=waiting"), 2);

  const held = await tab.holdAnswers(/^POST flows/);
  await tab.go("flows/back");
  await tab.field("customer").fill("c");
  await tab.press("Start version 1");
  await until("the start has arrived", () => held.count);
  await tab.follow("Usage");
  held.release();
  await tab.sees("This start has led to run");
  assert.match(tab.page.url(), /#\/usage$/);
});

test("a cancel is refused if the run has parked in doubt since its dialog opened", async () => {
  await deploy("surprise", TWO_PAYMENTS.replace("steps:", "steps:\n    - { id: hold, wait: { signal: go } }"));
  const { id } = await waiting("surprise");
  const tab = await operator(`runs/${id}`);
  await tab.press("Cancel");
  await tab.loseNextRequest(/^POST .*cancel/);
  await tab.press("Cancel this run");
  await tab.sees("It is not known whether this was done.");
  await api(`POST runs/${id}/signals/go`, null);
  await reaches(id, "parked");
  await tab.press("Try again");
  await tab.sees("Nothing was done, since the run was waiting and is now parked.");
  assert.equal((await api(`GET runs/${id}`)).status, "parked");
});

test("Start never runs another version than the one on the screen", async () => {
  await deploy("versions", SETS);
  const tab = await operator("flows/versions");
  await tab.intercept(/^POST flows/, async (route) => {
    await deploy("versions", SETS.replace("1", "2"));
    await route.continue();
  });
  await tab.press("Start version 1");
  await tab.sees("This is version 1. Only the newest can be started.");
  await tab.sees("No run was started.");
  assert.equal(await tab.button(/^Start/).count(), 0);
  assert.equal(await countRuns("flow=versions"), 0);
});

test("a second file brings its own name, and an upload says what it replaces", async () => {
  const tab = await operator("upload");
  await tab.chooseFile("target/guests/keys.wasm");
  await tab.press("Check");
  await tab.sees("Replace version 1 of keys");
  await tab.press("Close");

  await tab.chooseFile("guest-examples/build/pricing.wasm");
  assert.equal(await tab.field("Name").inputValue(), "pricing");
  await tab.press("Check");
  await tab.sees("Upload the new component pricing");
  await tab.confirm("Upload");
  await tab.sees("Uploaded pricing as version 1.");
  assert.equal((await api("GET components/keys")).version, 1);
});

test("a lost answer neither fails a delete nor makes a second token", async () => {
  await deploy("gone", SETS);
  const { id } = await finish("gone");
  const tab = await operator(`runs/${id}`);
  await tab.loseNextAnswer(/^DELETE/);
  await tab.press("Delete");
  await tab.press("Delete this run");
  await tab.confirm("Try again");
  await tab.sees(`Deleted run ${id}.`);
  assert.equal((await send(`GET runs/${id}`)).status, 404);

  await tab.follow("Access");
  await tab.loseNextAnswer(/^POST tokens/);
  await tab.press("New token");
  await tab.field("Name").fill("night shift");
  await tab.press("Make it");
  await tab.sees("If it shows in the list, revoke it");
  assert.deepEqual(await tab.dialog.getByRole("button").allInnerTexts(), ["Close"]);
});

test("a bulk cancel leaves out a run that has changed since it was ticked, and one with a write in doubt", async () => {
  const steps = `
  components: { keys: keys.wasm, outside: outside.wasm }
  input: { pays: bool }
  steps:
    - id: both
      parallel:
        join: all
        branches:
          one: [{ id: stumble, uses: keys.run, with: { ops: [[before, 2, [trap]]] } }]
          two: [{ id: pay, if: input.pays, uses: outside.run, with: { ops: [[post, "{vars.api}/pay", ""], [trap]] } }]
    - { id: hold, wait: { signal: go } }`;
  await deploy("branches", steps);
  const [mended, paying] = [await finish("branches", { pays: false }), await finish("branches", { pays: true })];
  const tab = await operator("runs?flow=branches&status=parked");
  await tab.field("Choose all").check();
  await api(`POST runs/${mended.id}/resume`);
  await tab.sees("was parked; no longer on this page");
  await tab.press("Cancel");
  await tab.sees("It suits none of these runs.");
  const reasons = await tab.dialog.locator("details").textContent();
  assert.match(reasons, new RegExp(`${mended.id} It has changed since it was listed`));
  assert.match(reasons, new RegExp(`${paying.id} The write of pay is in doubt`));
});

test("a bulk rerun keeps to the version that it named, and a double click on Stop does not go on", async () => {
  await deploy("many", FAILS);
  await Promise.all(Array.from({ length: 9 }, () => finish("many")));
  const tab = await operator("runs?flow=many");
  await tab.field("Choose all").check();
  await tab.press("Rerun");
  await tab.sees("9 runs of many, on version 1");
  await deploy("many", SETS);
  const held = await tab.holdAnswers(/^POST .*rerun/);
  await tab.press("Rerun 9 runs");
  await until("three are under way", () => held.count === 3);
  await tab.press("Stop");
  held.release();
  await tab.button("Go on with 6 runs").dispatchEvent("click", { detail: 2 });
  await tab.sees("Refused for 3. Not sent for 6.");
  assert.deepEqual([held.count, await countRuns("flow=many")], [3, 9]);
});

test("a dialog that is closed in doubt says so, and an event is then not published again by mistake", async () => {
  const tab = await operator("events?name=ping");
  await tab.loseNextAnswer(/^POST events/);
  await tab.press("Publish an event");
  await tab.press("Publish");
  await tab.sees("It is not known whether this was done.");
  await tab.press("Close");
  await tab.sees('"Publish" may or may not have been done.');
  await tab.press("Publish an event");
  await tab.sees("This was sent earlier");
  await tab.confirm("Try again");
  assert.equal((await api("GET events/ping")).events.length, 1);
});

test("a schedule is not saved with the mask of a secret in its input", async () => {
  await deploy("nightly", SETS);
  await api("PUT schedules/nightly", { flow: "nightly", cron: "0 0 1 1 *", input: { key: process.env.POLICY_SECRET } });
  const tab = await operator("schedules");
  await tab.press("Edit nightly");
  await tab.field("Cron").fill("0 0 2 1 *");
  await tab.press("Save");
  await tab.sees("Its input has a secret, which is shown as [secret].");
  assert.equal((await api("GET schedules/nightly")).cron, "0 0 1 1 *");
});

test("items that go into doubt beside a waiting branch stop a cancel, and get their verdicts one by one", async () => {
  await deploy(
    "beside",
    `
    components: { outside: outside.wasm }
    steps:
      - id: both
        parallel:
          join: all
          branches:
            slow: [{ id: hold, wait: { signal: ship } }]
            paying:
              - { id: gate, wait: { signal: pay } }
              - { id: pay, forEach: [0, 1], uses: outside.run, with: { ops: [[post, "{vars.api}/pay", ""], [trap]] } }`,
  );
  const { id } = await waiting("beside");
  const tab = await operator(`runs/${id}`);
  await tab.press("Cancel");
  await api(`POST runs/${id}/signals/pay`, null);
  await until("both are in doubt", async () => (await api(`GET runs/${id}`)).unsettled.length === 2);
  await tab.press("Cancel this run");
  await tab.sees("Nothing was done, since");
  await tab.press("Close");

  await tab.sees("Unsettled write of pay, item 1");
  assert.equal(await tab.button(/^Settle/).count(), 0);
  await tab.press("Resolve pay, item 0");
  await tab.field("It did not take effect: fail").check();
  await tab.confirm("Give this verdict");
  await tab.sees("Parked at pay, item 1");
  await tab.lacks("Parked at pay, item 0");
  await tab.press("Resolve pay, item 1");
  await tab.field("It took effect:").check();
  await tab.confirm("Give this verdict");
  await api(`POST runs/${id}/signals/ship`, null);
  await tab.shows("failed");
  await tab.press("Rerun");
  await tab.sees("Someone has confirmed that pay took effect.");
});
