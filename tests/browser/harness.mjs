// What the browser tests share. `tests/suite/console.rs` gives each file a server of its own.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { after, afterEach } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

const { chromium } = createRequire(`${process.cwd()}/.tools/node/`)("playwright-core");
const PATIENCE_MS = 60_000;
const LAPTOP = { width: 1280, height: 800 };
export const PHONE = { width: 390, height: 800 };
export const url = process.env.SERVER_URL;

const browser = await chromium.launch({ executablePath: ".tools/chromium", args: ["--disable-quic"] });
/** Errors of scripts, breaches of the content security policy, and requests that should not have been made. */
const faults = [];

afterEach(async () => {
  for (const context of browser.contexts()) await context.close();
  assert.deepEqual(faults.splice(0), []);
});
after(() => browser.close());

export async function send(route, body, token = "acme-admin") {
  const [method, path] = route.split(" ");
  const isRaw = typeof body === "string" || body instanceof Uint8Array;
  const headers = { authorization: `Bearer ${token}` };
  return fetch(`${url}/v1/${path}`, { method, headers, body: isRaw ? body : JSON.stringify(body) });
}

/** The JSON of an answer that must be a success. */
export async function api(route, body, token) {
  const response = await send(route, body, token);
  const text = await response.text();
  assert.ok(response.ok, `${route}: ${text}`);
  return text && JSON.parse(text);
}

export function flowText(name, text) {
  const indent = text.match(/^\n( *)/)?.[1] ?? "";
  return `format: 2\nname: ${name}\n${text.replaceAll(`\n${indent}`, "\n")}\n`;
}

export function deploy(name, text) {
  return api(`PUT flows/${name}`, flowText(name, text));
}

/** The run, once it has ended or parked. */
export function finish(flow, input = {}) {
  return api(`POST flows/${flow}/runs?wait=2m`, input);
}

export async function until(what, check) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(50)) {
    const found = await check();
    if (found) return found;
  }
  assert.fail(`it never came about that ${what}`);
}

/** The run, once it has `status`. */
export function reaches(id, status) {
  return until(`run ${id} is ${status}`, async () => {
    const run = await api(`GET runs/${id}`);
    return run.status === status && run;
  });
}

export async function waiting(flow, input = {}) {
  return reaches((await api(`POST flows/${flow}/runs`, input)).id, "waiting");
}

export async function countRuns(filters) {
  return (await api(`GET runs?limit=1&${filters}`)).count;
}

/** One tab of the console. */
export class Tab {
  constructor(page) {
    this.page = page;
    this.dialog = page.getByRole("dialog");
  }

  async go(address) {
    await this.page.goto(`${url}/console/#/${address}`);
  }

  /** The dialog while there is one, since the rest of the page is then out of reach. */
  get #front() {
    return this.page.locator("dialog, body:not(:has(dialog))");
  }

  button(name) {
    return this.#front.getByRole("button", { name, exact: typeof name === "string" });
  }

  press(name) {
    return this.button(name).click();
  }

  follow(name) {
    return this.page.getByRole("link", { name, exact: true }).first().click();
  }

  /** By the start of its label. */
  field(label) {
    const name = new RegExp(`^${label.replace(/[()]/g, "\\$&")}( |$)`);
    const roles = ["textbox", "combobox", "checkbox", "radio"].map((role) => this.#front.getByRole(role, { name }));
    return roles.reduce((all, next) => all.or(next));
  }

  chooseFile(files) {
    return this.page.locator("input[type=file]").setInputFiles(files);
  }

  sees(text) {
    return this.page.getByText(text).locator("visible=true").first().waitFor();
  }

  async lacks(text) {
    await until(`the page lacks ${text}`, async () => (await this.page.getByText(text).count()) === 0);
  }

  /** Waits until the run on the page has `status`. */
  shows(status) {
    return this.page.locator(`h1 + .badge.${status}`).waitFor();
  }

  /** Presses a dialog's button, and waits until that has succeeded. */
  async confirm(name) {
    await this.press(name);
    await this.dialog.waitFor({ state: "detached" });
  }

  async signIn(token) {
    await this.page.getByLabel("Token").fill(token);
    await this.page.keyboard.press("Enter");
  }

  /** Lets `handle` stand between the tab and the server, for requests such as `POST runs/ID/cancel`. Returns what ends that. */
  async intercept(pattern, handle) {
    const handler = (route) => {
      const request = route.request();
      const isWanted = pattern.test(`${request.method()} ${request.url().split("/v1/")[1]}`);
      return isWanted ? handle(route) : route.fallback();
    };
    await this.page.route("**/v1/**", handler);
    return () => this.page.unroute("**/v1/**", handler);
  }

  /** The server carries out the next such request, and its answer never arrives. */
  loseNextAnswer(pattern) {
    let isLost = false;
    return this.intercept(pattern, async (route) => {
      if (isLost) return route.fallback();
      isLost = true;
      await route.fetch();
      await route.abort();
    });
  }

  /** The next such request never reaches the server. */
  loseNextRequest(pattern) {
    let isLost = false;
    return this.intercept(pattern, (route) => {
      if (isLost) return route.fallback();
      isLost = true;
      return route.abort();
    });
  }

  /** The server carries out such requests at once. Their answers wait for `release`. */
  async holdAnswers(pattern) {
    const held = { count: 0 };
    const released = new Promise((resolve) => {
      held.release = resolve;
    });
    await this.intercept(pattern, async (route) => {
      const response = await route.fetch();
      held.count += 1;
      await released;
      await route.fulfill({ response });
    });
    return held;
  }

  /** Waits until the page has read `pattern` again, and so has been drawn again. */
  async afterRefresh(pattern) {
    for (let reads = 0; reads < 2; reads += 1) {
      await this.page.waitForResponse((response) => pattern.test(response.url()));
    }
  }

  /** In both colour schemes, on a laptop and on a phone: nothing sticks out, and the accessibility checker finds nothing. */
  async audit(name) {
    await this.page.locator(".loading").first().waitFor({ state: "detached" });
    for (const close of await this.page.locator("body:not(:has(dialog)) .toasts button").all()) {
      await close.dispatchEvent("click", {}, { timeout: 500 }).catch(() => "It has closed by itself.");
    }
    await this.page.evaluate(await readFile(".tools/axe/node_modules/axe-core/axe.min.js", "utf8"));
    for (const [viewport, colorScheme] of [
      [PHONE, "dark"],
      [LAPTOP, "light"],
    ]) {
      await this.page.setViewportSize(viewport);
      await this.page.emulateMedia({ colorScheme });
      const fullPage = (await this.dialog.count()) === 0;
      await this.page.screenshot({ path: `target/screenshots/${name}-${colorScheme}.png`, fullPage });
      const fits = () =>
        [document.documentElement, ...document.querySelectorAll("dialog")].every(
          (box) => box.scrollWidth <= box.clientWidth,
        );
      assert.ok(await this.page.evaluate(fits), `${name} is wider than ${viewport.width}`);
      const { violations } = await this.page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
      const found = violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
      assert.deepEqual(found, [], `${name}, ${colorScheme}`);
    }
  }
}

function watch(page) {
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => {
    const target = request.url();
    if (!target.startsWith(url) && !target.startsWith("blob:")) faults.push(`a request to ${target}`);
    const isChange =
      request.method() !== "GET" && !/\/previews\/|\/v1\/signals\/|dryRun/.test(target + request.postData());
    if (isChange && !request.headers()["idempotency-key"]) faults.push(`no idempotency key for ${target}`);
  });
}

/** A browser of its own, which nobody has signed in to. */
export async function visitor(viewport = LAPTOP) {
  const context = await browser.newContext({ viewport });
  context.setDefaultTimeout(PATIENCE_MS);
  context.on("page", watch);
  return new Tab(await context.newPage());
}

export async function operator(address, token = "acme-admin", viewport = LAPTOP) {
  const tab = await visitor(viewport);
  await tab.go(address);
  await tab.signIn(token);
  await tab.button("Sign out").waitFor();
  return tab;
}
