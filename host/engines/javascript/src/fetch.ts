// `fetch` and its classes. The host makes the whole exchange in one call.

import { ReadableStream } from "web-streams-polyfill";
import { Blob, FormData, fromHandle, type Handle, toAttachment, toHandle } from "./blob";
import { Failure, performWithBytes, toBytes } from "./host";
import { native, notOffered } from "./native";

type HeadersInit = Iterable<[string, string]> | Record<string, string>;

export class Headers {
  #entries: [string, string][] = [];

  constructor(init?: HeadersInit) {
    const entries = init && Symbol.iterator in init ? init : Object.entries(init ?? {});
    for (const [name, value] of entries) this.append(name, value);
  }

  #all(name: string): string[] {
    return this.#entries.filter(([known]) => known === name.toLowerCase()).map(([, value]) => value);
  }

  append(name: string, value: string): void {
    this.#entries.push([name.toLowerCase(), String(value).trim()]);
  }

  set(name: string, value: string): void {
    this.delete(name);
    this.append(name, value);
  }

  delete(name: string): void {
    this.#entries = this.#entries.filter(([known]) => known !== name.toLowerCase());
  }

  has(name: string): boolean {
    return this.#all(name).length > 0;
  }

  get(name: string): string | null {
    return this.has(name) ? this.#all(name).join(", ") : null;
  }

  getSetCookie(): string[] {
    return this.#all("set-cookie");
  }

  *entries(): Generator<[string, string]> {
    for (const name of [...new Set(this.#entries.map(([name]) => name))].sort()) {
      const values = name === "set-cookie" ? this.#all(name) : [this.#all(name).join(", ")];
      for (const value of values) yield [name, value];
    }
  }

  keys(): Iterable<string> {
    return this.entries().map(([name]) => name);
  }

  values(): Iterable<string> {
    return this.entries().map(([, value]) => value);
  }

  forEach(visit: (value: string, name: string, headers: Headers) => void): void {
    for (const [name, value] of this) visit(value, name, this);
  }

  [Symbol.iterator](): Generator<[string, string]> {
    return this.entries();
  }
}

type Content = Uint8Array | Blob | FormData | ReadableStream<Uint8Array>;

const CONTENT = Symbol("content");

/** Reads a body that is a stream into memory. */
async function drain(message: Message): Promise<void> {
  const content = message[CONTENT];
  if (content instanceof ReadableStream) message[CONTENT] = await new Blob(await Array.fromAsync(content)).bytes();
}

class Message {
  readonly headers: Headers;
  [CONTENT]?: Content;
  #stream?: ReadableStream<Uint8Array>;
  bodyUsed = false;

  constructor(body: unknown, headers?: HeadersInit) {
    this.headers = new Headers(headers);
    if (body === null || body === undefined) return;
    const isForm = body instanceof URLSearchParams;
    if (Object.getPrototypeOf(body) === Object.prototype) throw new TypeError("a body is no object: use `JSON.stringify`");
    this[CONTENT] = body instanceof Blob || body instanceof FormData || body instanceof ReadableStream ? body : toBytes(isForm ? String(body) : body);
    if ((isForm || typeof body === "string") && !this.headers.has("content-type")) {
      this.headers.set("content-type", `${isForm ? "application/x-www-form-urlencoded" : "text/plain"};charset=UTF-8`);
    }
  }

  #asBlob(): Blob {
    const content = this[CONTENT];
    if (content instanceof FormData) notOffered("reading a `FormData` as bytes");
    const type = this.headers.get("content-type") ?? (content instanceof Blob ? content.type : "");
    return new Blob(content ? [content] : [], { type });
  }

  get body(): ReadableStream<Uint8Array> | null {
    if (!this[CONTENT] || this[CONTENT] instanceof ReadableStream) return this[CONTENT] ?? null;
    this.#stream ??= this.#asBlob().stream();
    return this.#stream;
  }

  async bytes(): Promise<Uint8Array> {
    this.bodyUsed = true;
    await drain(this);
    const content = this[CONTENT];
    return content instanceof Uint8Array ? content.slice() : this.#asBlob().bytes();
  }

  async arrayBuffer(): Promise<ArrayBufferLike> {
    return (await this.bytes()).buffer;
  }

  async text(): Promise<string> {
    return native.decode(await this.bytes()).replace(/^\uFEFF/, "");
  }

  async json(): Promise<unknown> {
    return JSON.parse(await this.text());
  }

  async blob(): Promise<Blob> {
    this.bodyUsed = true;
    await drain(this);
    return this.#asBlob();
  }

  formData(): never {
    notOffered("reading a body as `FormData`");
  }
}

interface RequestInit {
  method?: string;
  headers?: HeadersInit;
  body?: unknown;
  redirect?: string;
  signal?: AbortSignal | null;
}

export class Request extends Message {
  readonly url: string;
  readonly method: string;
  readonly redirect: string;
  readonly signal?: AbortSignal | null;

  constructor(input: string | URL | Request, init: RequestInit = {}) {
    const original = input instanceof Request ? input : undefined;
    super(init.body ?? original?.[CONTENT], init.headers ?? original?.headers);
    this.redirect = init.redirect ?? original?.redirect ?? "follow";
    this.url = original?.url ?? String(input);
    this.method = (init.method ?? original?.method ?? "GET").toUpperCase();
    this.signal = init.signal ?? original?.signal;
    if (this[CONTENT] && ["GET", "HEAD"].includes(this.method)) throw new TypeError(`a ${this.method} has no body`);
  }

  clone(): Request {
    return new Request(this);
  }
}

interface ResponseInit {
  status?: number;
  statusText?: string;
  headers?: HeadersInit;
}

export class Response extends Message {
  readonly status: number;
  readonly statusText: string;
  url = "";
  redirected = false;

  constructor(body?: unknown, init: ResponseInit = {}) {
    super(body, init.headers);
    this.status = init.status ?? 200;
    this.statusText = init.statusText ?? "";
  }

  static json(value: unknown, init: ResponseInit = {}): Response {
    const headers = new Headers(init.headers);
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    return new Response(JSON.stringify(value), { ...init, headers });
  }

  get ok(): boolean {
    return this.status >= 200 && this.status < 300;
  }

  clone(): Response {
    return Object.assign(new Response(this[CONTENT], this), { url: this.url, redirected: this.redirected });
  }
}

function effectFor(method: string, effects: Set<string>): string {
  const isRead = method === "GET" || method === "HEAD";
  if (isRead && effects.has("http-read")) return "http-read";
  if (effects.has("http-write")) return "http-write";
  const line = `import { fetch } from "stepbox:http-${isRead ? "read" : "write"}"`;
  throw new Failure("defect", "denied", `to send a ${method}, the script needs the line \`${line}\``);
}

const MAX_REDIRECTS = 5;
/** Any other header may hold a credential, so a redirect does not take it to another origin. */
const HARMLESS_HEADERS = /^(accept(-encoding|-language)?|(if-)?range|content-(type|encoding|language))$/;

/** The body as the host takes it, unless it is bytes. */
function storedContent(content?: Content): object | undefined {
  if (content instanceof Blob) return toHandle(content);
  if (!(content instanceof FormData)) return undefined;
  return [...content].map(([name, value]) => [name, typeof value === "string" ? value.toWellFormed() : toAttachment(value)]);
}

function send(request: Request, effects: Set<string>, operation: "send" | "download"): Response {
  request.signal?.throwIfAborted();
  const content = request[CONTENT];
  const effect = effectFor(request.method, effects);
  const args = [request.method, request.url, [...request.headers], storedContent(content)];
  const bytes = content instanceof Uint8Array ? content : undefined;
  const [head, body] = performWithBytes<ResponseInit & { blob?: Handle }>(`${effect}.${operation}`, args, bytes);
  return Object.assign(new Response(head.blob ? fromHandle(head.blob) : body, head), { url: request.url });
}

/** As `fetch`, but the host stores the answer's body as a blob, and follows redirects itself. */
export function downloadThrough(effects: Set<string>) {
  return async (input: string | URL | Request, init?: RequestInit): Promise<Response> => {
    const request = new Request(input, init);
    await drain(request);
    return send(request, effects, "download");
  };
}

/** The request that a redirect asks for. */
function redirected(request: Request, status: number, location: string): Request {
  const url = new URL(location, request.url);
  const becomesGet = status === 303 ? request.method !== "HEAD" : status === 302 && request.method === "POST";
  const staysAtOrigin = url.origin === new URL(request.url).origin;
  const isKept = ([name]: [string, string]) =>
    (staysAtOrigin || HARMLESS_HEADERS.test(name)) && !(becomesGet && name.startsWith("content-"));
  const init = { headers: [...request.headers].filter(isKept), signal: request.signal };
  return new Request(url, becomesGet ? init : { ...init, method: request.method, body: request[CONTENT] });
}

/** A `fetch` that may use these effects. */
export function fetchThrough(effects: Set<string>) {
  return async function fetch(input: string | URL | Request, init?: RequestInit): Promise<Response> {
    let request = new Request(input, init);
    if (request[CONTENT] instanceof ReadableStream) await drain(request);
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const response = Object.assign(send(request, effects, "send"), { redirected: redirects > 0 });
      const location = [301, 302, 303, 307, 308].includes(response.status) && response.headers.get("location");
      if (!location || request.redirect === "manual") return response;
      if (request.redirect === "error") throw new TypeError("the request was redirected");
      request = redirected(request, response.status, location);
    }
    throw new Failure("permanent", "invalid", `the request still redirects after ${MAX_REDIRECTS} redirects`);
  };
}
