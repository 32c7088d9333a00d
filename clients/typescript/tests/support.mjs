import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { Client, startHost } from "../build/index.js";

const scratch = mkdtempSync(join(tmpdir(), "stepbox-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

export function newFolder() {
  return mkdtempSync(join(scratch, "folder-"));
}

export function fixture(name) {
  return fileURLToPath(new URL(`../../fixtures/${name}`, import.meta.url));
}

export async function startHostWithFlows() {
  const host = await startHost(newFolder());
  for (const flow of ["echo", "approval", "payment"]) {
    await host.deploy(fixture(`${flow}.yaml`));
  }
  return host;
}

/**
 * A loopback proxy before the host, with a client of it. Each request takes one of `faults`:
 *
 * - "lose": the host gets the request, and the client no answer.
 * - "cut": the client gets half of the answer's body.
 * - "hold": the client hears nothing, and the host gets the request only when the test calls it in `held`.
 * - [status, retryAfter]: the proxy answers so itself.
 */
export async function startProxy(context, host, options = {}) {
  const proxy = { faults: [], keys: [], times: [], held: [] };
  const server = createServer(async (request, response) => {
    const { method, headers } = request;
    const body = method === "GET" ? undefined : await buffer(request);
    const forward = () => fetch(host.url + request.url, { method, headers, body });
    proxy.keys.push(headers["idempotency-key"]);
    proxy.times.push(performance.now());
    const fault = proxy.faults.shift();
    if (fault === "hold") {
      proxy.held.push(forward);
    } else if (Array.isArray(fault)) {
      response.writeHead(fault[0], { "retry-after": fault[1] }).end("<p>Not now</p>");
    } else {
      await relay(await forward(), response, fault);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}`;
  const client = new Client({ url, token: host.token, retries: { attempts: 4, firstDelayMs: 10 }, ...options });
  return { proxy, client };
}

async function relay(answer, response, fault) {
  const body = Buffer.from(await answer.arrayBuffer());
  if (fault === "lose") {
    response.destroy();
    return;
  }
  response.writeHead(answer.status, Object.fromEntries(answer.headers));
  if (fault === "cut") {
    response.write(body.subarray(0, body.length >> 1), () => response.destroy());
  } else {
    response.end(body);
  }
}
