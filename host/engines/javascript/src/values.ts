// Types of parameters and results, and values to and from their JSON.

import { Blob, fromHandle, type Handle, toHandle } from "./blob";
import { Response } from "./fetch";

/**
 * As in engine.wit, and some more. A `date` is text, an `optional` is an option whose none is `undefined`, and a `set` is a
 * list. A `map` and a `dictionary` are `json` objects with values of one type, of which the first becomes a `Map`.
 */
export type Type =
  | string
  | { list: Type }
  | { set: Type }
  | { map: Type }
  | { dictionary: Type }
  | { option: Type }
  | { optional: Type }
  | { tuple: Type[] }
  | { record: [string, Type][] }
  | { enum: string[] };

declare global {
  interface JSON {
    rawJSON(text: string): unknown;
  }
}

/** The type as the host knows it. */
export function forHost(type: Type): Type {
  if (typeof type === "string") return type === "date" ? "string" : type;
  if ("list" in type) return { list: forHost(type.list) };
  if ("set" in type) return { list: forHost(type.set) };
  if ("map" in type || "dictionary" in type) return "json";
  if ("tuple" in type) return { tuple: type.tuple.map(forHost) };
  if ("record" in type) return { record: type.record.map(([name, field]) => [name, forHost(field)]) };
  if ("enum" in type) return type;
  const inner = forHost("option" in type ? type.option : type.optional);
  return typeof inner === "object" && "option" in inner ? inner : { option: inner };
}

/** An integer that a `number` would round becomes a `bigint`. */
export function parse(json: string): Record<string, unknown> {
  if (json.length < 16 || !/\d{16}/.test(json)) return JSON.parse(json);
  const keepDigits = (_key: string, value: unknown, context?: { source?: string }): unknown => {
    const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "");
    return isRounded ? BigInt(context?.source ?? "") : value;
  };
  return JSON.parse(json, keepDigits);
}

/** `value` is parsed JSON. The host has checked it against `type`, but for what is within a `map` or a `dictionary`. */
export function fromJson(value: unknown, type: Type): unknown {
  if (typeof type === "string") return primitiveFromJson(value, type);
  if ("option" in type) return value === null || value === undefined ? null : fromJson(value, type.option);
  if ("optional" in type) return value === null || value === undefined ? undefined : fromJson(value, type.optional);
  if ("list" in type) return (value as unknown[]).map((item) => fromJson(item, type.list));
  if ("tuple" in type) return (value as unknown[]).map((item, position) => fromJson(item, type.tuple[position]));
  if ("set" in type) return new Set((value as unknown[]).map((item) => fromJson(item, type.set)));
  if ("map" in type) return new Map(entriesFromJson(value, type.map));
  if ("dictionary" in type) return Object.fromEntries(entriesFromJson(value, type.dictionary));
  if ("enum" in type) return value;
  const fields = type.record.map(([name, field]) => [name, fromJson((value as Record<string, unknown>)[name], field)]);
  return Object.fromEntries(fields.filter(([, field]) => field !== undefined));
}

function entriesFromJson(value: unknown, type: Type): [string, unknown][] {
  if (typeof value !== "object" || value === null || Array.isArray(value)) throw new TypeError("an argument is not the map that its type says");
  return Object.entries(value).map(([key, item]) => [key, fromJson(item, type)]);
}

/** `Date` would take other forms too, guess at their order, and move 30 February to March. */
function dateFromJson(text: string): Date {
  const day = /^\d{4}-\d\d-\d\d(?=$|[T ])/.exec(text)?.[0];
  const date = new Date(text);
  if (!day || Number.isNaN(date.getTime()) || !new Date(day).toISOString().startsWith(day)) {
    throw new RangeError(`\`${text}\` is not a date such as 2030-01-31 or 2030-01-31T09:00:00Z`);
  }
  return date;
}

function primitiveFromJson(value: unknown, type: string): unknown {
  switch (type) {
    case "u64":
    case "s64":
      return BigInt(value as number | bigint);
    case "f32":
    case "f64":
      return Number(value);
    case "bytes":
      return Uint8Array.fromBase64(value as string);
    case "blob":
      return fromHandle(value as Handle);
    case "date":
      return dateFromJson(value as string);
    default:
      return value;
  }
}

function toJson(this: Record<string, unknown>, key: string, value: unknown): unknown {
  if (value === null && this[key] instanceof Date) throw new RangeError("the result holds an invalid date");
  if (typeof value === "bigint") return JSON.rawJSON(String(value));
  if (typeof value === "number") return Number.isFinite(value) ? value : String(value);
  if (typeof value === "string") return value.toWellFormed();
  if (value instanceof Uint8Array) return value.toBase64();
  if (value instanceof ArrayBuffer) return new Uint8Array(value).toBase64();
  if (value instanceof Map) return Object.fromEntries(value);
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  if (Symbol.iterator in value) return [...(value as Iterable<unknown>)];
  if (Symbol.asyncIterator in value || value instanceof Response) throw new TypeError("the result holds something that must be read first");
  if (value instanceof Blob) throw new TypeError("the result holds a `Blob`, which the function's return type must name, outside a `Record` or `Map`");
  if (value instanceof Promise) throw new TypeError("the result holds a promise: `await` it");
  if (value instanceof Error) return { ...value, name: value.name, message: value.message };
  return value;
}

/** Whether the host finds a blob in a value of this type. Only there is one kept. */
export function hasBlob(type: Type): boolean {
  if (typeof type === "string") return type === "blob";
  if ("map" in type || "dictionary" in type || "enum" in type) return false;
  if ("record" in type) return type.record.some(([, field]) => hasBlob(field));
  return ("tuple" in type ? type.tuple : Object.values(type)).some(hasBlob);
}

function toJsonWithBlobs(this: Record<string, unknown>, key: string, value: unknown): unknown {
  return value instanceof Blob ? toHandle(value) : toJson.call(this, key, value);
}

export function stringify(value: unknown, withBlobs = false): string {
  if (Number.isFinite(value) || typeof value === "boolean") return `${value}`;
  return JSON.stringify(value, withBlobs ? toJsonWithBlobs : toJson) ?? "null";
}
