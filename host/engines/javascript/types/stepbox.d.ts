// What a script can import from Stepbox. `stepbox` is pure, and each `stepbox:NAME` is an effect.

declare module "stepbox" {
  /** `number` is an `f64`, and `bigint` an `s64`. These give a parameter or a result another type. */
  export type u8 = number;
  export type u16 = number;
  export type u32 = number;
  export type u64 = bigint;
  export type s8 = number;
  export type s16 = number;
  export type s32 = number;
  export type s64 = bigint;
  export type f32 = number;
  export type f64 = number;

  export interface FailureOptions {
    /** The underlying error or trace, kept in the history. */
    detail?: string;
    /** The next attempt waits at least this long. */
    retryAfterMs?: number;
  }

  /** Thrown, it fails the step with its class and code. A call to the host that fails throws one too. */
  export class Failure extends Error {
    private constructor();
    readonly class: "temporary" | "permanent" | "defect";
    readonly code: string;
    readonly detail?: string;
    readonly retryAfterMs?: number;
  }

  /** May pass by itself, so it is retried. */
  export function temporary(code: string, message: string, options?: FailureOptions): Failure;
  /** This input can never succeed, so it is not retried. */
  export function permanent(code: string, message: string, options?: FailureOptions): Failure;
  /** Someone must fix the code or its configuration. The run parks. */
  export function defect(code: string, message: string, options?: FailureOptions): Failure;

  /** Throws for a status of 400 or above: temporarily for 408, 409, 425, 429 and 5xx, honouring `Retry-After`. */
  export function checkStatus(response: Response): Response;

  /** Makes a blob in pieces, without holding it in memory. `new WritableStream(writer)` writes to it. */
  export class BlobWriter {
    constructor(type?: string);
    write(content: string | Uint8Array | Blob): void;
    finish(): Blob;
    abort(): void;
  }

  export const context: {
    runId(): string;
    step(): string;
    /** 1 for the first attempt. */
    attempt(): number;
    /** The same for every attempt at one piece of work, across restarts and resumes. */
    idempotencyKey(): string;
  };
}

/** The tenant's keys. Class: reads. */
declare module "stepbox:kv-read" {
  export function get(key: string): string | undefined;
  export function getBytes(key: string): Uint8Array | undefined;
  /** Up to `limit` keys, 1,000 by default, that start with `prefix` and sort after `after`. */
  export function keys(prefix?: string, options?: { after?: string; limit?: number }): string[];
}

/** Changes to the tenant's keys, which commit together with the step's success or not at all. Class: writes. */
declare module "stepbox:kv-write" {
  export function set(key: string, value: string | Uint8Array): void;
  export function remove(key: string): void;
  /** Adds to a counter, which is 0 when absent, and returns the new value. */
  export function add(key: string, delta: number): number;
  export function add(key: string, delta: bigint): bigint;
}

/** GET and HEAD, where the policy allows. Class: reads. */
declare module "stepbox:http-read" {
  export const fetch: typeof globalThis.fetch;
  /** As `fetch`, but the host stores the answer's body, so that its `blob()` can be of any size. */
  export const download: typeof globalThis.fetch;
}

/** Any method, where the policy allows. Class: writes. */
declare module "stepbox:http-write" {
  export const fetch: typeof globalThis.fetch;
  /** As `fetch`, but the host stores the answer's body, so that its `blob()` can be of any size. */
  export const download: typeof globalThis.fetch;
}

/** Files under the tenant's mounts, named `mount/relative/path`. Class: reads. */
declare module "stepbox:files-read" {
  export function read(path: string): string;
  export function readBytes(path: string): Uint8Array;
  export function readBlob(path: string): Blob;
  export function entries(directory: string): string[];
}

/** Class: writes. */
declare module "stepbox:files-write" {
  /** Replaces the file atomically. */
  export function write(path: string, contents: string | Uint8Array | Blob): void;
  export function remove(path: string): void;
}

/** Mail through the tenant's SMTP relay. Class: writes. */
declare module "stepbox:mail" {
  export function send(to: string | string[], subject: string, body: string, attachments?: File[]): void;
}

/** The secrets that the tenant's policy marks as readable. Class: reads. */
declare module "stepbox:secrets" {
  export function get(name: string): string;
}

/** Grows the running flow. Class: writes. */
declare module "stepbox:stages" {
  /** Adds steps in the flow format, which run after this one if it succeeds. */
  export function append(steps: object[]): void;
}
