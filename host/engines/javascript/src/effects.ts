// The modules that a script imports from the host. stepbox.d.ts describes them.

import { Blob, BlobWriter, fromHandle, type Handle, toAttachment, toHandle } from "./blob";
import { downloadThrough, fetchThrough, type Response } from "./fetch";
import { Failure, perform, performWithBytes, toBytes } from "./host";
import { native } from "./native";
import { stringify } from "./values";

const TEMPORARY_STATUSES = [408, 409, 425, 429];

function checkStatus(response: Response): Response {
  const { status } = response;
  if (status < 400) return response;
  const failureClass = TEMPORARY_STATUSES.includes(status) || status >= 500 ? "temporary" : "permanent";
  // The host gives `Retry-After` in seconds, even if the server sent a date.
  const seconds = response.headers.get("retry-after") ?? "";
  const retryAfterMs = /^\d+$/.test(seconds) ? Number(seconds) * 1000 : undefined;
  throw new Failure(failureClass, `http-${status}`, `the server answered ${status}`, { retryAfterMs });
}

function getBytes(key: string): Uint8Array | undefined {
  const [isThere, bytes] = performWithBytes<boolean>("kv-read.get", [key]);
  return isThere ? bytes : undefined;
}

function readBytes(path: string): Uint8Array {
  return performWithBytes("files-read.read", [path])[1];
}

const failing = (failureClass: Failure["class"]) => (code: string, message: string, options?: object) =>
  new Failure(failureClass, code, message, options);

/** `stepbox`, which is pure. */
export const PURE = {
  BlobWriter,
  Failure,
  temporary: failing("temporary"),
  permanent: failing("permanent"),
  defect: failing("defect"),
  checkStatus,
  context: {
    runId: () => perform<string>("context.run-id"),
    step: () => perform<string>("context.step"),
    attempt: () => perform<number>("context.attempt"),
    idempotencyKey: () => perform<string>("context.idempotency-key"),
  },
};

/** `stepbox:NAME`, by the name of its effect. */
export const EFFECTS: Record<string, object> = {
  "kv-read": {
    getBytes,
    get(key: string): string | undefined {
      const bytes = getBytes(key);
      return bytes && native.decode(bytes);
    },
    keys: (prefix = "", options?: { after?: string; limit?: number }) =>
      perform<string[]>("kv-read.keys", prefix, options?.after, options?.limit ?? 1000),
  },
  "kv-write": {
    set: (key: string, value: unknown) => void performWithBytes("kv-write.set", [key], toBytes(value)),
    remove: (key: string) => void perform("kv-write.delete", key),
    add(key: string, delta: number | bigint): number | bigint {
      const sum = perform<string>("kv-write.add", key, BigInt(delta).toString());
      return typeof delta === "number" && Number.isSafeInteger(Number(sum)) ? Number(sum) : BigInt(sum);
    },
  },
  "http-read": { fetch: fetchThrough(new Set(["http-read"])), download: downloadThrough(new Set(["http-read"])) },
  "http-write": { fetch: fetchThrough(new Set(["http-write"])), download: downloadThrough(new Set(["http-write"])) },
  "files-read": {
    readBytes,
    readBlob: (path: string) => fromHandle(perform<Handle>("files-read.read-blob", path)),
    read: (path: string) => new TextDecoder().decode(readBytes(path)),
    entries: (directory: string) => perform<string[]>("files-read.entries", directory),
  },
  "files-write": {
    write(path: string, contents: unknown): void {
      if (contents instanceof Blob) perform("files-write.write-blob", path, toHandle(contents));
      else performWithBytes("files-write.write", [path], toBytes(contents));
    },
    remove: (path: string) => void perform("files-write.remove", path),
  },
  mail: {
    send: (to: string | string[], subject: string, body: string, attachments: Blob[] = []) =>
      void perform("mail.send", [to].flat(), subject, body, attachments.map(toAttachment)),
  },
  secrets: { get: (name: string) => perform<string>("secrets.get", name) },
  stages: { append: (steps: object[]) => void perform("stages.append", stringify(steps)) },
};
