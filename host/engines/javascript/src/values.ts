// Types of parameters and results, and values to and from their JSON.

/** As in engine.wit, and two more: a `date` is text, and an `optional` is an option whose none is `undefined`. */
export type Type =
  | string
  | { list: Type }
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
  if ("tuple" in type) return { tuple: type.tuple.map(forHost) };
  if ("record" in type) return { record: type.record.map(([name, field]) => [name, forHost(field)]) };
  if ("enum" in type) return type;
  const inner = forHost("option" in type ? type.option : type.optional);
  return typeof inner === "object" && "option" in inner ? inner : { option: inner };
}

/** An integer that a `number` would round becomes a `bigint`. */
export function parse(json: string): Record<string, unknown> {
  if (!/\d{16}/.test(json)) return JSON.parse(json);
  const keepDigits = (_key: string, value: unknown, context?: { source?: string }): unknown => {
    const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "");
    return isRounded ? BigInt(context?.source ?? "") : value;
  };
  return JSON.parse(json, keepDigits);
}

/** `value` is parsed JSON, which the host has checked against `type`. */
export function fromJson(value: unknown, type: Type): unknown {
  if (typeof type === "string") return primitiveFromJson(value, type);
  if ("option" in type) return value === null ? null : fromJson(value, type.option);
  if ("optional" in type) return value === null ? undefined : fromJson(value, type.optional);
  if ("list" in type) return (value as unknown[]).map((item) => fromJson(item, type.list));
  if ("tuple" in type) return (value as unknown[]).map((item, position) => fromJson(item, type.tuple[position]));
  if ("enum" in type) return value;
  const fields = type.record.map(([name, field]) => [name, fromJson((value as Record<string, unknown>)[name], field)]);
  return Object.fromEntries(fields.filter(([, field]) => field !== undefined));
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
    case "date": {
      const date = new Date(value as string);
      if (Number.isNaN(date.getTime())) throw new RangeError(`\`${value}\` is not a date`);
      return date;
    }
    default:
      return value;
  }
}

function toJson(_key: string, value: unknown): unknown {
  if (typeof value === "bigint") return JSON.rawJSON(String(value));
  if (typeof value === "number") return Number.isFinite(value) ? value : String(value);
  if (typeof value === "string") return value.toWellFormed();
  if (value instanceof Uint8Array) return value.toBase64();
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set || ArrayBuffer.isView(value)) return [...(value as Iterable<unknown>)];
  if (value instanceof Promise) throw new TypeError("the result holds a promise: `await` it");
  if (value instanceof Error) return { ...value, name: value.name, message: value.message };
  return value;
}

export function stringify(value: unknown): string {
  return JSON.stringify(value, toJson) ?? "null";
}
