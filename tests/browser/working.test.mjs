// The console stays out of the way.

import assert from "node:assert/strict";
import { test } from "node:test";
import { APPROVAL, FAILS, NESTED_INPUT, STUMBLES } from "./flows.mjs";
import { api, deploy, finish, operator, PHONE, reaches, Tab, url, visitor, waiting } from "./harness.mjs";

await deploy("approve", APPROVAL);

test("eight tabs on unfinished runs all work, each opened with Ctrl-click, and one sign-out ends them", async () => {
  const runs = [];
  for (let n = 0; n < 8; n += 1) runs.push(await waiting("approve", { customer: `tab ${n}` }));
  const first = await operator("runs");
  const tabs = [];
  for (const { id } of runs) {
    const opened = first.page.context().waitForEvent("page");
    await first.page.getByRole("link", { name: id }).click({ modifiers: ["Control"] });
    tabs.push(new Tab(await opened));
    await tabs.at(-1).shows("waiting");
  }
  await api(`POST runs/${runs[7].id}/cancel`);
  await tabs[7].shows("cancelled");
  assert.deepEqual(
    [await first.page.context().cookies(), await first.page.evaluate(() => localStorage.length)],
    [[], 0],
  );

  await first.press("Sign out");
  await tabs[0].sees("You have signed out in another tab.");
});

test("a bad filter, a busy explore and a 503 leave the page and the session as they are", async () => {
  const tab = await operator("runs");
  await tab.field("Since").fill("yesterday-ish");
  await tab.press("Filter");
  await tab.sees("nor a duration");
  assert.equal(await tab.field("Since").inputValue(), "yesterday-ish");

  const busy = {
    status: 429,
    contentType: "application/problem+json",
    json: { detail: "the tenant already has 2 explorations under way" },
  };
  const endBusy = await tab.intercept(/endings/, (route) => route.fulfill(busy));
  await tab.go("flows/approve");
  await tab.sees("The tenant already has 2 explorations under way. Trying again…");
  await tab.field("customer").fill("still here");
  await endBusy();
  await tab.sees("Worst case");

  const endOutage = await tab.intercept(/./, (route) => route.fulfill({ status: 503, body: "<h1>Bad gateway</h1>" }));
  await tab.sees("The server is not available (status 503). This page shows how things stood at");
  await tab.page.reload();
  await tab.sees("The server is not available (status 503). Trying again…");
  await endOutage();
  assert.equal(await tab.field("customer").inputValue(), "still here");

  await tab.intercept(/./, (route) => route.abort());
  await tab.sees("The connection to the server failed.");
  assert.doesNotMatch(await tab.page.locator("body").innerText(), /fetch|Bearer/);
});

test("a wrong or revoked token is told so in plain words", async () => {
  const { id, token } = await api("POST tokens", { role: "viewer" });
  const tab = await visitor();
  await tab.go("runs");
  await tab.signIn("wrong");
  await tab.sees("This token is not known.");
  await tab.audit("sign-in");
  await tab.signIn(token);
  await tab.sees("acme · viewer");
  await api(`DELETE tokens/${id}`);
  await tab.sees("Your token no longer works.");
});

test("a live redraw keeps scroll, selection, focus and ticks, and Back keeps a form", async () => {
  await deploy("long", APPROVAL.replace("{ customer: string }", "{ customer: string, lines: [u32] }"));
  const { id } = await waiting("long", { customer: "Ada", lines: [...Array(100).keys()] });
  await deploy("nested", NESTED_INPUT);
  const tab = await operator("flows/nested");
  await tab.field("note").fill("half a thought");
  await tab.go(`runs/${id}`);
  await tab.shows("waiting");
  await tab.page.setViewportSize({ width: 1280, height: 400 });
  await tab.page.locator("summary").first().click();
  await tab.page.locator(".caption:text-is('Input') + pre").selectText();
  const scroller = () => tab.page.locator(".caption:text-is('Input') + pre");
  await scroller().evaluate((box) => {
    box.scrollTop = 100;
  });
  const state = (box) => [
    getSelection().toString(),
    box.scrollTop,
    scrollY > 0,
    document.querySelector("details").open,
  ];
  const before = await scroller().evaluate(state);
  assert.deepEqual([before[0].includes('"customer": "Ada"'), ...before.slice(1)], [true, 100, true, true]);
  await api(`POST runs/${id}/signals/approval`, { approved: true });
  await tab.sees("director waits for the signal countersign");
  assert.deepEqual(await scroller().evaluate(state), before);

  await tab.page.goBack();
  assert.equal(await tab.field("note").inputValue(), "half a thought");

  await tab.go("runs");
  await tab.field(`Choose run ${id}`).check();
  const later = await waiting("approve", { customer: "later" });
  await tab.afterRefresh(/v1\/runs\?/);
  assert.ok(await tab.field(`Choose run ${id}`).isChecked());
  await tab.lacks(later.id);
  await tab.field(`Choose run ${id}`).uncheck();
  await tab.sees(later.id);
});

test("runs are found by key and by label, are counted, and page both ways", async () => {
  await deploy("pages", FAILS);
  await Promise.all(Array.from({ length: 110 }, () => finish("pages")));
  const tab = await operator("flows/pages");
  await tab.sees("110 failed or parked");
  await tab.page.getByText("Labels, a later time or your own key").click();
  await tab.field("Idempotency key").fill("order 17&b");
  await tab.field("Labels").fill("ticket=7");
  await tab.press("Start version 1");
  await tab.follow("ticket=7");
  await tab.sees("1 run matches");

  await tab.go("runs?flow=pages");
  await tab.sees("111 runs match");
  await tab.follow("Next page");
  await tab.sees("Page 2");
  const second = await tab.page.locator(".list code").allInnerTexts();
  await tab.follow("Next page");
  await tab.sees("Page 3");
  assert.equal(await tab.page.locator(".list code").count(), 11);
  await tab.follow("Previous page");
  await tab.sees("Page 2");
  assert.deepEqual(await tab.page.locator(".list code").allInnerTexts(), second);

  await tab.field("Run id or").fill("order 17&b");
  await tab.press("Filter");
  await tab.sees("1 run matches");
  await tab.field("Run id or").fill(second[0]);
  await tab.press("Filter");
  await tab.sees(second[0]);
});

test("with the keyboard alone, on a phone: sign in, start a run, answer it, and resume another", async () => {
  await deploy("stumbles", STUMBLES);
  const parked = await finish("stumbles");
  const tab = await visitor(PHONE);
  const { keyboard } = tab.page;
  const tabTo = async (target) => {
    await target.waitFor();
    for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses += 1) {
      assert.ok(presses < 100, `Tab does not reach ${target}`);
      const isBefore = (element) =>
        element.compareDocumentPosition(document.activeElement) === Node.DOCUMENT_POSITION_FOLLOWING;
      await keyboard.press((await target.evaluate(isBefore)) ? "Shift+Tab" : "Tab");
    }
  };
  const activate = async (target) => {
    await tabTo(target);
    await keyboard.press("Enter");
  };
  const link = (name) => tab.page.getByRole("link", { name, exact: true });

  await tab.go("flows");
  await tab.sees("Sign in to Stepbox");
  await keyboard.type("acme-operator\n");
  await activate(link("approve"));
  await tabTo(tab.field("customer"));
  await keyboard.type("Grace");
  await activate(tab.button("Start version 1"));

  await activate(tab.button("Send approval to lead"));
  await keyboard.press("Enter");
  await keyboard.press("Escape");
  assert.ok(await tab.button("Send approval to lead").evaluate((element) => element === document.activeElement));
  await keyboard.press("Enter");
  await tabTo(tab.field("approved"));
  await keyboard.type("t");
  await activate(tab.button("Send"));
  await tab.sees("director waits for the signal countersign");

  await activate(link("Runs"));
  await tabTo(tab.field(`Choose run ${parked.id}`));
  await keyboard.press("Space");
  await activate(tab.button("Resume"));
  await activate(tab.button("Resume 1 run"));
  await reaches(parked.id, "completed");
});

test("an approval page asks its prompt, has Yes and No, and keeps the answers after a mistake", async () => {
  await deploy(
    "expense",
    `
    input: { who: string }
    steps:
      - { id: link, set: { url: "{signals.expense-approval.url}" } }
      - id: ask
        wait:
          signal: expense-approval
          prompt: "{input.who} asks for 120 EUR.\\nIt is for a train ticket."
          type: { approved: bool, cost-centre: u16, comment: option<string> }`,
  );
  const run = await waiting("expense", { who: "<b>Ada</b>" });
  const tab = await visitor(PHONE);
  await tab.page.goto(`${url}/v1/signals/${run.record.url.split("/").at(-1)}`);
  await tab.sees("<b>Ada</b> asks for 120 EUR.");
  await tab.field("Comment").fill("\nFine,\nthis once");
  await tab.field("Cost centre").fill("1,200");
  await tab.press("No");
  await tab.sees("Enter a whole number from 0 to 65535");
  await tab.audit("approval");
  assert.equal(await tab.field("Cost centre").inputValue(), "1,200");

  // Enter must not stand for Yes.
  await tab.field("Cost centre").fill("1200");
  await tab.page.keyboard.press("Enter");
  await tab.press("No");
  await tab.sees("Your answer has been received. It was no.");
  const { steps } = await reaches(run.id, "completed");
  assert.deepEqual(steps[1].output, { approved: false, "cost-centre": 1200, comment: "\nFine,\nthis once" });
});

test("a viewer is offered nothing that changes anything", async () => {
  const { id } = await waiting("approve", { customer: "seen" });
  const tab = await operator(`runs/${id}`, "acme-viewer");
  await tab.sees("Refund seen?");
  assert.deepEqual(await tab.page.locator("main button:not(.plain)").allInnerTexts(), []);
  await tab.go("flows/approve");
  await tab.sees("Worst case");
  assert.deepEqual(await tab.page.locator("main button").allInnerTexts(), []);
  await tab.go("access");
  await tab.sees("There is nothing here, or not for your role");
});
