// Runs a host as a child of this program.

import type { ChildProcess } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdir, mkdtemp, open, readFile, rm, writeFile } from "node:fs/promises";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { spawnBinary } from "./binary.js";
import { Client } from "./client.js";
import { HostError, RefusedError } from "./errors.js";
import { parseJson } from "./json.js";
import type { FlowInfo } from "./types.js";

const DEFAULT_POLICY = 'effects = ["kv-read", "kv-write", "stages"]';
const FOLDER_IS_TAKEN = "another Stepbox process owns it";
const HANDOVER_MS = 5000;

interface Serving {
  child: ChildProcess;
  url: string;
}

/** A host that `startHost` has started. `client` calls it with `token`, which is an admin's. */
export interface PrivateHost {
  readonly url: string;
  readonly token: string;
  readonly client: Client;
  /** Runs `stepbox deploy`, which also takes the flow's children, and its scripts' imports and packages. */
  deploy(flowFile: string): Promise<FlowInfo>;
  /** Resolves once the host has finished its outside writes and exited. The next host continues its runs. */
  stop(): Promise<void>;
}

/** Starts a host on a free loopback port, under the TOML text `policy`. It stops with this program. */
export async function startHost(data = ".stepbox", options: { policy?: string } = {}): Promise<PrivateHost> {
  await mkdir(data, { recursive: true, mode: 0o700 });
  const token = `sbx_${randomBytes(32).toString("hex")}`;
  const digest = createHash("sha256").update(token).digest("hex");
  const tokenTable = `[[tokens]]\nname = "private"\nsha256 = "${digest}"\nrole = "admin"\n`;
  const { child, url } = await serveWhenFree(resolve(data), `${options.policy ?? DEFAULT_POLICY}\n${tokenTable}`);
  // The host does not keep this program alive. It stops when the pipe to its standard input closes.
  child.unref();
  (child.stdin as Socket).unref();
  (child.stdout as Socket).unref();
  return {
    url,
    token,
    client: new Client({ url, token }),
    deploy: (flowFile) => deploy(flowFile, url, token),
    stop: () => stop(child),
  };
}

/** The host of a program that has just ended may still be stopping. */
async function serveWhenFree(data: string, policy: string): Promise<Serving> {
  const deadline = performance.now() + HANDOVER_MS;
  const policies = await mkdtemp(resolve(tmpdir(), "stepbox-"));
  try {
    await writeFile(resolve(policies, "local.toml"), policy);
    while (true) {
      try {
        return await serve(data, policies);
      } catch (error) {
        if (!String(error).includes(FOLDER_IS_TAKEN) || performance.now() >= deadline) {
          throw error;
        }
      }
      await sleep(250);
    }
  } finally {
    await rm(policies, { recursive: true });
  }
}

async function serve(data: string, policies: string): Promise<Serving> {
  // These would lead the host to another installation's data, or open it to that one's operator.
  const env = { ...process.env, STEPBOX_DATABASE: undefined, STEPBOX_BLOBS: undefined, STEPBOX_HOST_TOKEN: undefined };
  const args = ["serve", "--private", "--listen", "127.0.0.1:0", "--data", data, "--policies", policies];
  const logPath = resolve(data, "host.log");
  const log = await open(logPath, "a");
  try {
    const logStart = (await log.stat()).size;
    // A detached host does not get the terminal's Ctrl-C, which is for this program to handle.
    const child = await spawnBinary(args, { env, stdio: ["pipe", "pipe", log.fd], detached: true });
    for await (const announcement of createInterface(child.stdout as Readable)) {
      return { child, url: parseJson<{ url: string }>(announcement).url };
    }
    throw new HostError(`the host did not start: ${(await readFile(logPath)).subarray(logStart)}`);
  } finally {
    await log.close();
  }
}

async function deploy(flowFile: string, url: string, token: string): Promise<FlowInfo> {
  const noProxy = `127.0.0.1,${process.env.NO_PROXY || process.env.no_proxy || ""}`;
  const env = { ...process.env, STEPBOX_SERVER: url, STEPBOX_TOKEN: token, NO_PROXY: noProxy };
  const child = await spawnBinary(["deploy", "--json", "--", flowFile], { env, stdio: ["ignore", "pipe", "pipe"] });
  const [output, log] = await Promise.all([
    text(child.stdout as Readable),
    text(child.stderr as Readable),
    once(child, "exit"),
  ]);
  if (!output) {
    throw new HostError(`\`stepbox deploy\` failed: ${log}`);
  }
  const answer = parseJson<FlowInfo>(output);
  if (child.exitCode !== 0) {
    const detail = `${flowFile} was not deployed`;
    throw new RefusedError({ status: 422, title: "Refused", detail, diagnostics: answer.diagnostics });
  }
  return answer;
}

async function stop(child: ChildProcess): Promise<void> {
  if (child.exitCode === null && child.signalCode === null) {
    child.ref();
    child.stdin?.destroy();
    await once(child, "exit");
  }
}
