// Puts the caller's text into URLs and headers.

export type Query = Record<string, string | number | boolean | Date | string[] | null | undefined>;

export function target(segments: string[], query: Query = {}): string {
  for (const segment of segments) {
    // URL parsers resolve these even when they are escaped, which would lead to another route.
    if (!segment || segment === "." || segment === "..") {
      throw new TypeError(`${JSON.stringify(segment)} is not a name or an id`);
    }
  }
  const parameters = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) {
      parameters.append(name, value instanceof Date ? value.toISOString() : String(value));
    }
  }
  const path = `/v1/${segments.map(encodeURIComponent).join("/")}`;
  return parameters.size > 0 ? `${path}?${parameters}` : path;
}

/** Each entry as `NAME=VALUE`. */
export function pairs(values: Record<string, string> = {}): string[] {
  return Object.entries(values).map(([name, value]) => {
    if (name.includes("=")) {
      throw new TypeError(`the name ${JSON.stringify(name)} has an equals sign`);
    }
    return `${name}=${value}`;
  });
}

/** Headers have no escapes, so text that one would not carry unchanged is refused. */
export function headerValue(what: string, text: string): string {
  if (/^$|^ | $|[\p{Control}\p{Surrogate}]/u.test(text)) {
    throw new TypeError(`${what} is empty, has a control character, or begins or ends with a space`);
  }
  // fetch sends each character as one byte, and the server reads the bytes as UTF-8.
  return Buffer.from(text).toString("latin1");
}
