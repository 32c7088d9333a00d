// console.mjs URL: uses the console as an operator would, and leaves a picture of each page in target/screenshots.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

const { chromium } = createRequire(`${process.cwd()}/.tools/node/`)("playwright-core");
const [, , url] = process.argv;
const MARKUP = `<script>window.ran = 1</script><img src=x onerror="window.ran = 1">`;

const browser = await chromium.launch({ executablePath: ".tools/chromium", args: ["--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
page.setDefaultTimeout(60_000);
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));

const button = (name, within = page) => within.getByRole("button", { name, exact: true });
const open = (name) => page.getByRole("link", { name, exact: true }).first().click();
const sees = (text) => page.getByText(text).first().waitFor();
const status = (word) => page.locator(`h1 + .badge.${word}`).waitFor();
const confirm = async (name) => {
  await button(name, page.getByRole("dialog")).click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
};
const api = async (path, body) =>
  (await fetch(`${url}/v1/${path}`, { method: "POST", headers: { authorization: "Bearer acme-admin" }, body: JSON.stringify(body) })).json();

async function signIn(token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}

/** In light on a laptop, and in dark on a phone, where nothing may stick out. */
async function picture(name) {
  await page.evaluate(() => document.getElementById("toast").replaceChildren());
  for (const [width, colorScheme] of [[390, "dark"], [1280, "light"]]) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `target/screenshots/${name}-${colorScheme}.png`, fullPage: true });
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is wider than ${width}`);
  }
}

try {
  await page.goto(url);
  await signIn("wrong");
  await sees("No tenant's policy lists this token.");
  await picture("sign-in");
  await signIn("other-admin");
  await sees("Nothing does");
  await picture("empty");
  for (const [tab, words] of [["Runs", "No run yet"], ["Flows", "No flow yet"], ["Components", "No component yet"]]) {
    await open(tab);
    await sees(words);
  }
  await button("Sign out").click();
  await signIn("acme-admin");

  await button("Upload").click();
  await page.getByLabel("File").setInputFiles({ name: "junk.wasm", mimeType: "application/wasm", buffer: Buffer.from("junk") });
  await button("Upload", page.getByRole("dialog")).click();
  await sees("this is not WebAssembly");
  await page.getByLabel("File").setInputFiles("guest-examples/build/invoices.wasm");
  await page.getByLabel("Name").fill("invoices");
  await confirm("Upload");
  await status("writes");
  await sees("kv-write");
  await open("Components");
  await sees("inventory");
  await picture("components");
  await open("inventory");
  await sees("checkout v1");
  await picture("component");

  await open("Flows");
  await sees("hostile");
  await picture("flows");
  await open("order");
  await sees("undone: charge, reserve");
  await picture("flow");
  await open("Flows");
  await open("hostile");
  await page.getByLabel("text string").fill(MARKUP);
  await page.getByLabel("n u64").fill("9007199254740993");
  await button("Start").click();
  await status("waiting");
  await button("Signal").click();
  await page.getByLabel("ok bool").selectOption("true");
  await picture("dialog");
  await confirm("Send");
  await status("parked");
  await page.locator("summary", { hasText: "speak" }).press("Enter");
  const under = (title) => page.locator(`details:has-text("speak") h3:text("${title}") + pre`).first().innerText();
  assert.equal(await under("Log"), `${MARKUP}\n`);
  assert.match(await under("Output"), /"n": 9007199254740993.*<script>/s);
  await sees(`we do not sell \`${MARKUP}\``);
  await button("Resume").click();
  await confirm("Resume");
  await status("completed");
  await sees("resume by the admin");
  assert.deepEqual(await page.evaluate(() => [window.ran, document.querySelectorAll("main script, main img").length]), [undefined, 0]);

  // What another client does shows without a reload.
  const waiting = await api("flows/hostile/runs", { text: "tea", n: 1 });
  await page.goto(`${url}/console/#/runs/${waiting.id}`);
  await status("waiting");
  await api(`runs/${waiting.id}/signals/go`, { ok: true });
  await status("parked");

  const sampler = await api("flows/checkout/runs?wait=1m", { sku: "sampler", quantity: 2 });
  await api("flows/order/runs?wait=1m", { sku: "teapot", quantity: 1, email: "a@example.com" });
  const unwound = await api("flows/order/runs?wait=1m", { sku: "tea", quantity: 1, email: "a@example.com" });
  await Promise.all([0, 1, 2].map(() => api("flows/doubt/runs?wait=1m", {})));
  for (const [name, run] of [["run", sampler], ["unwound", unwound]]) {
    await page.goto(`${url}/console/#/runs/${run.id}`);
    await status(run.status);
    await picture(name);
  }
  await open("Attention");
  await sees("checkout › quote");
  await picture("attention");
  await page.locator("section", { hasText: "Fix the cause" }).getByRole("button").click();
  await confirm("Resume");
  await page.getByText("Fix the cause").waitFor({ state: "detached" });
  await open("List the runs");
  await page.getByLabel("Choose all").check();
  await picture("runs");
  await button("Resolve").click();
  await page.getByLabel("What became of").selectOption("succeeded");
  await confirm("Resolve");
  await sees("No run matches");
  const again = await api(`runs/${unwound.id}/rerun?wait=1m`, {});
  await page.goto(`${url}/console/#/runs/${again.id}`);
  await button("Delete").click();
  await confirm("Delete it");
  await sees("Deleted 1 run");
  assert.equal((await api(`runs/${again.id}/rerun`, {})).status, 404);

  await button("Sign out").click();
  await signIn("acme-viewer");
  await sees("acme · viewer");
  await page.goto(`${url}/console/#/runs/${unwound.id}`);
  await status("failed");
  assert.deepEqual([await page.locator("main button").count(), await page.context().cookies(), faults], [0, [], []]);
} catch (error) {
  await page.screenshot({ path: "target/screenshots/failure.png", fullPage: true });
  console.error(faults);
  throw error;
} finally {
  await browser.close();
}
