// The client of a Stepbox server.

import { randomUUID } from "node:crypto";
import { rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { WaitTimeoutError } from "./errors.js";
import { pairs, target } from "./escaping.js";
import { printJson } from "./json.js";
import type { Retries } from "./retries.js";
import { type Call, Transport } from "./transport.js";
import type { BlobHandle, ComponentDetails, FlowInfo, Run, RunPage, RunStatus, RunSummary } from "./types.js";

export interface ClientOptions {
  /** STEPBOX_SERVER by default. */
  url?: string;
  /** STEPBOX_TOKEN by default. */
  token?: string;
  /** A request that takes this much longer than it asked the server to wait is lost. */
  timeoutMs?: number;
  retries?: Retries;
}

export interface CallOptions {
  signal?: AbortSignal;
}

export interface WriteOptions extends CallOptions {
  /** A random one by default. */
  idempotencyKey?: string;
}

export interface StartOptions extends WriteOptions {
  labels?: Record<string, string>;
  /** Puts the run off until a time, or for a while such as "2h". */
  at?: Date | string;
}

export interface WaitOptions extends CallOptions {
  /** No limit by default. */
  timeoutMs?: number;
}

export interface RunFilters extends CallOptions {
  status?: RunStatus | RunStatus[];
  flow?: string;
  step?: string;
  code?: string;
  key?: string;
  since?: Date | string;
  unsettled?: boolean;
  labels?: Record<string, string>;
}

/** Text, bytes, or a Blob such as `fs.openAsBlob` gives for a file. Unlike a stream, each can be sent again. */
export type Content = string | Uint8Array | Blob;

const LONGEST_POLL_MS = 30_000;
const COMPILE_MS = 300_000;
const SETTLED: RunStatus[] = ["completed", "failed", "cancelled", "parked"];

export class Client {
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    const { url = process.env.STEPBOX_SERVER, token = process.env.STEPBOX_TOKEN, timeoutMs = 30_000 } = options;
    if (!url || !token) {
      throw new TypeError("give a URL and a token, or set STEPBOX_SERVER and STEPBOX_TOKEN");
    }
    this.#transport = new Transport(url, token, timeoutMs, options.retries);
  }

  /** Starts a run, and returns once it is on disk. */
  async start(flow: string, input: unknown = {}, options: StartOptions = {}): Promise<Run> {
    return this.#start(flow, input, options, 0);
  }

  /** Starts a run, and waits for it as `wait` does. */
  async startAndWait(flow: string, input: unknown = {}, options: StartOptions & WaitOptions = {}): Promise<Run> {
    const deadline = performance.now() + (options.timeoutMs ?? Infinity);
    const run = await this.#start(flow, input, options, nextPollMs(deadline));
    return this.#pollUntilSettled(run, deadline, options);
  }

  /** Gives the run once it has ended or parked, or throws a WaitTimeoutError. */
  async wait(runId: string, options: WaitOptions = {}): Promise<Run> {
    const deadline = performance.now() + (options.timeoutMs ?? Infinity);
    const run = await this.#getRun(runId, nextPollMs(deadline), options);
    return this.#pollUntilSettled(run, deadline, options);
  }

  async getRun(runId: string, options: CallOptions = {}): Promise<Run> {
    return this.#getRun(runId, 0, options);
  }

  async signal(runId: string, name: string, payload: unknown = null, options: WriteOptions = {}): Promise<Run> {
    return this.#transport.json(postOnce(target(["runs", runId, "signals", name]), payload, options));
  }

  async cancel(runId: string, options: WriteOptions = {}): Promise<Run> {
    return this.#transport.json(postOnce(target(["runs", runId, "cancel"]), null, options));
  }

  /** Publishes an event to every run that waits for its name and `key`. */
  async publish(
    name: string,
    payload: unknown = null,
    options: WriteOptions & { key?: string | number | bigint } = {},
  ): Promise<void> {
    const call = postOnce(target(["events", name]), { key: options.key, payload }, options);
    await this.#transport.send(call, (response) => response.text());
  }

  /** One page of runs, newest first. */
  async listRuns(options: RunFilters & { limit?: number; cursor?: string | null } = {}): Promise<RunPage> {
    const { status, labels, signal, ...others } = options;
    const query = { ...others, status: status && [status].flat().join(","), label: pairs(labels) };
    return this.#transport.json({ method: "GET", target: target(["runs"], query), signal });
  }

  /** All runs that match, newest first. Each page is fetched when it is needed. */
  async *iterRuns(options: RunFilters & { pageSize?: number } = {}): AsyncGenerator<RunSummary> {
    const { pageSize, ...filters } = options;
    let cursor: RunPage["cursor"];
    do {
      const page = await this.listRuns({ ...filters, limit: pageSize, cursor });
      yield* page.runs;
      cursor = page.cursor;
    } while (cursor);
  }

  /** Stores a blob. The handle can stand in an input or a signal. */
  async uploadBlob(content: Content, options: CallOptions & { mediaType?: string } = {}): Promise<BlobHandle> {
    const ownType = content instanceof Blob ? content.type : "";
    return this.#transport.json({
      method: "POST",
      target: target(["blobs"]),
      body: content,
      contentType: options.mediaType ?? (ownType || "application/octet-stream"),
      extraMs: Infinity,
      signal: options.signal,
    });
  }

  /** The bytes of a blob, by its handle or digest. */
  async downloadBlob(blob: BlobHandle | string, options: CallOptions = {}): Promise<Uint8Array> {
    return new Uint8Array(await this.#transport.send(getBlob(blob, options), (response) => response.arrayBuffer()));
  }

  /** Streams a blob into a file, which appears only when it is whole. */
  async saveBlob(blob: BlobHandle | string, path: string, options: CallOptions = {}): Promise<void> {
    const partial = join(dirname(path), `.${randomUUID()}.partial`);
    try {
      await this.#transport.send(getBlob(blob, options), (response) => writeFile(partial, response.body ?? ""));
      await rename(partial, path);
    } finally {
      await rm(partial, { force: true });
    }
  }

  /** Uploads a component, a tar archive, or a script under a name with its extension. */
  async upload(name: string, code: Content, options: CallOptions = {}): Promise<ComponentDetails> {
    return this.#transport.json(putCode(target(["components", name]), code, options));
  }

  /** Uploads `components`, which are named as for `upload`, and deploys the flow's text with those pinned. */
  async deploy(
    name: string,
    text: string,
    components: Record<string, Content> = {},
    options: CallOptions = {},
  ): Promise<FlowInfo> {
    const pins: Record<string, string> = {};
    for (const [component, code] of Object.entries(components)) {
      const call = putCode(target(["components", component], { forDeploy: true }), code, options);
      const details = await this.#transport.json<ComponentDetails>(call);
      pins[details.name] = details.digest;
    }
    return this.#transport.json(putCode(target(["flows", name], { pin: pairs(pins) }), text, options));
  }

  #start(flow: string, input: unknown, options: StartOptions, waitMs: number): Promise<Run> {
    const query = { label: pairs(options.labels), at: options.at, wait: duration(waitMs) };
    const call = postOnce(target(["flows", flow, "runs"], query), input, options);
    return this.#transport.json({ ...call, extraMs: waitMs });
  }

  #getRun(runId: string, waitMs: number, { signal }: CallOptions): Promise<Run> {
    const query = { wait: duration(waitMs) };
    return this.#transport.json({ method: "GET", target: target(["runs", runId], query), extraMs: waitMs, signal });
  }

  async #pollUntilSettled(lastSeen: Run, deadline: number, options: CallOptions): Promise<Run> {
    let run = lastSeen;
    while (!SETTLED.includes(run.status)) {
      if (performance.now() >= deadline) {
        throw new WaitTimeoutError(run);
      }
      run = await this.#getRun(run.id, nextPollMs(deadline), options);
    }
    return run;
  }
}

function nextPollMs(deadline: number): number {
  return Math.max(0, Math.min(Math.ceil(deadline - performance.now()), LONGEST_POLL_MS));
}

function duration(ms: number): string | undefined {
  return ms > 0 ? `${ms}ms` : undefined;
}

function postOnce(target: string, body: unknown, { idempotencyKey = randomUUID(), signal }: WriteOptions): Call {
  return { method: "POST", target, body: printJson(body), contentType: "application/json", idempotencyKey, signal };
}

function putCode(target: string, body: Content, { signal }: CallOptions): Call {
  return { method: "PUT", target, body, extraMs: COMPILE_MS, signal };
}

function getBlob(blob: BlobHandle | string, { signal }: CallOptions): Call {
  const digest = typeof blob === "string" ? blob : blob.blob;
  return { method: "GET", target: target(["blobs", digest]), extraMs: Infinity, signal };
}
