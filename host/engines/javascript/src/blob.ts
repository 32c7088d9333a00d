// `Blob`, `File` and `FormData`. A blob's parts are bytes in memory or ranges of stored blobs, which are read on demand.

import { ReadableStream } from "web-streams-polyfill";
import { perform, performWithBytes, toBytes } from "./host";
import { native } from "./native";

/** A value of the type `blob`, as JSON. */
export interface Handle {
  blob: string;
  size: number;
  type: string;
}

type Part = Uint8Array | { handle: Handle; start: number; length: number };

/** What one call to the host moves. */
const CHUNK_BYTES = 256 << 10;
const PARTS = Symbol("parts");

const clamp = (position: number, size: number) => Math.min(Math.max(Math.trunc(position < 0 ? size + position : position) || 0, 0), size);

function partsOf(content: unknown): Part[] {
  if (content instanceof Blob) return content[PARTS];
  const isBytes = content instanceof ArrayBuffer || ArrayBuffer.isView(content);
  return [isBytes ? toBytes(content).slice() : toBytes(String(content))];
}

function* chunksOf(parts: Part[]): Generator<Uint8Array> {
  for (const part of parts) {
    for (let offset = 0; offset < part.length; offset += CHUNK_BYTES) {
      const length = Math.min(CHUNK_BYTES, part.length - offset);
      if (part instanceof Uint8Array) yield part.slice(offset, offset + length);
      else yield performWithBytes("blobs.read", [part.handle, part.start + offset, length])[1];
    }
  }
}

export class Blob {
  [PARTS]: Part[];
  readonly type: string;

  constructor(contents: Iterable<unknown> = [], options?: { type?: string }) {
    if (typeof contents === "string") throw new TypeError("a `Blob` is made of a list of parts");
    this[PARTS] = [...contents].flatMap(partsOf);
    this.type = options?.type ?? "";
  }

  get size(): number {
    return this[PARTS].reduce((size, part) => size + part.length, 0);
  }

  get [Symbol.toStringTag](): string {
    return this.constructor.name;
  }

  slice(start = 0, end = this.size, type = ""): Blob {
    const slice = new Blob([], { type });
    const [first, last] = [clamp(start, this.size), clamp(end, this.size)];
    let offset = 0;
    for (const part of this[PARTS]) {
      const [from, to] = [Math.max(first - offset, 0), Math.min(last - offset, part.length)];
      offset += part.length;
      if (from >= to) continue;
      slice[PARTS].push(part instanceof Uint8Array ? part.subarray(from, to) : { ...part, start: part.start + from, length: to - from });
    }
    return slice;
  }

  stream(): ReadableStream<Uint8Array> {
    return ReadableStream.from(chunksOf(this[PARTS]));
  }

  async bytes(): Promise<Uint8Array> {
    const bytes = new Uint8Array(this.size);
    let offset = 0;
    for (const chunk of chunksOf(this[PARTS])) {
      bytes.set(chunk, offset);
      offset += chunk.length;
    }
    return bytes;
  }

  async arrayBuffer(): Promise<ArrayBufferLike> {
    return (await this.bytes()).buffer;
  }

  async text(): Promise<string> {
    return native.decode(await this.bytes()).replace(/^\uFEFF/, "");
  }
}

export class File extends Blob {
  readonly name: string;
  readonly lastModified: number;

  constructor(contents: Iterable<unknown>, name: string, options?: { type?: string; lastModified?: number }) {
    super(contents, options);
    this.name = String(name);
    this.lastModified = options?.lastModified ?? Date.now();
  }
}

export function fromHandle(handle: Handle): Blob {
  const blob = new Blob([], { type: handle.type });
  blob[PARTS] = [{ handle, start: 0, length: handle.size }];
  return blob;
}

/** Stores the blob, unless it is stored already. */
export function toHandle(blob: Blob): Handle {
  if (!(blob instanceof Blob)) throw new TypeError("expected a `Blob`");
  const [only, ...others] = blob[PARTS];
  if (only && !(only instanceof Uint8Array) && others.length === 0 && only.length === only.handle.size) {
    return { ...only.handle, type: blob.type };
  }
  const writer = new BlobWriter(blob.type);
  writer.write(blob);
  blob[PARTS] = writer.finish()[PARTS];
  return toHandle(blob);
}

/** Makes a blob in pieces, without holding it in memory. It is also the sink of a `WritableStream`. */
export class BlobWriter {
  readonly #number: number;

  constructor(type: string | { type?: string } = "") {
    this.#number = perform<number>("blobs.create", typeof type === "string" ? type : (type.type ?? ""));
  }

  write(content: unknown): void {
    for (const chunk of content instanceof Blob ? chunksOf(content[PARTS]) : [toBytes(content)]) {
      for (let offset = 0; offset < chunk.length; offset += CHUNK_BYTES) {
        performWithBytes("blobs.write", [this.#number], chunk.subarray(offset, offset + CHUNK_BYTES));
      }
    }
  }

  finish(): Blob {
    return fromHandle(perform<Handle>("blobs.finish", this.#number));
  }

  abort(): void {
    perform("blobs.drop", this.#number);
  }
}

/** A file as the host takes it. */
export function toAttachment(file: Blob): { name: string; content: Handle } {
  return { name: file instanceof File ? file.name : "blob", content: toHandle(file) };
}

export class FormData {
  #entries: [string, string | File][] = [];

  append(name: string, value: unknown, fileName?: string): void {
    if (!(value instanceof Blob)) this.#entries.push([String(name), String(value)]);
    else this.#entries.push([String(name), new File([value], fileName ?? (value instanceof File ? value.name : "blob"), value)]);
  }

  set(name: string, value: unknown, fileName?: string): void {
    this.delete(name);
    this.append(name, value, fileName);
  }

  delete(name: string): void {
    this.#entries = this.#entries.filter(([known]) => known !== name);
  }

  getAll(name: string): (string | File)[] {
    return this.#entries.filter(([known]) => known === name).map(([, value]) => value);
  }

  get(name: string): string | File | null {
    return this.getAll(name)[0] ?? null;
  }

  has(name: string): boolean {
    return this.get(name) !== null;
  }

  entries(): IteratorObject<[string, string | File]> {
    return this.#entries.values();
  }

  keys(): Iterable<string> {
    return this.entries().map(([name]) => name);
  }

  values(): Iterable<string | File> {
    return this.entries().map(([, value]) => value);
  }

  forEach(visit: (value: string | File, name: string, form: FormData) => void): void {
    for (const [name, value] of this) visit(value, name, this);
  }

  [Symbol.iterator](): IteratorObject<[string, string | File]> {
    return this.entries();
  }

  get [Symbol.toStringTag](): string {
    return "FormData";
  }
}
