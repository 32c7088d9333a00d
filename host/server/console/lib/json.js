// Users' JSON stays text from end to end. Parsed, it would lose digits, and the order of keys that look like numbers.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s"{}[\],:]+/g;
/** The fields of the API's answers that hold users' values. */
const VALUE_FIELDS = new Set(["input", "record", "output", "with", "fallbackWith", "payload"]);

/** @type {WeakMap<object, Map<string, string>>} */
const exactTexts = new WeakMap();

/**
 * As `JSON.parse`, and remembers the text of each of users' values for `exactText`.
 * @param {string} text
 */
export function parseAnswer(text) {
  const answer = JSON.parse(text);
  const tokens = new RegExp(TOKEN);
  const next = () => tokens.exec(text)?.[0];

  const skipValue = () => {
    let depth = 0;
    do {
      const token = next();
      if (token === "{" || token === "[") depth += 1;
      if (token === "}" || token === "]") depth -= 1;
    } while (depth > 0);
  };

  /** Reads the tokens of `value`. @param {unknown} value */
  const follow = (value) => {
    if (value === null || typeof value !== "object" || Object.keys(value).length === 0) return skipValue();
    next();
    let index = 0;
    do {
      const key = Array.isArray(value) ? index++ : JSON.parse(next() ?? "");
      if (!Array.isArray(value)) next();
      if (VALUE_FIELDS.has(key)) {
        const start = tokens.lastIndex;
        skipValue();
        exactTexts.set(value, (exactTexts.get(value) ?? new Map()).set(key, text.slice(start, tokens.lastIndex)));
      } else {
        follow(Reflect.get(value, key));
      }
    } while (next() === ",");
  };

  follow(answer);
  return answer;
}

/**
 * The JSON text of a field of an answer, as the server sent it.
 * @template {object} T
 * @param {T} holder
 * @param {keyof T & string} field
 */
export function exactText(holder, field) {
  return exactTexts.get(holder)?.get(field);
}

/**
 * Lays JSON out on lines, and stops once it has more than `limit` characters.
 * @param {string} json
 */
export function indented(json, limit = Number.POSITIVE_INFINITY) {
  let text = "";
  let depth = 0;
  let previous = "";
  for (const [token] of json.matchAll(TOKEN)) {
    const hasOpened = previous === "{" || previous === "[";
    const closes = token === "}" || token === "]";
    if (closes) depth -= 1;
    if (hasOpened !== closes || previous === ",") text += `\n${"  ".repeat(depth)}`;
    text += token === ":" ? ": " : token;
    if (token === "{" || token === "[") depth += 1;
    if (text.length > limit) break;
    previous = token;
  }
  return text;
}

/**
 * The text of an object, from the texts of its fields. One that is undefined is left out.
 * @param {[string, string | undefined][]} fields
 */
export function objectText(fields) {
  const given = fields.filter(([, json]) => json !== undefined);
  return `{${given.map(([name, json]) => `${JSON.stringify(name)}:${json}`).join(",")}}`;
}

/**
 * Gives back what was typed as `label`, if it is JSON.
 * @param {string} text
 * @param {string} label
 */
export function checkedJson(text, label) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`${label} is not valid JSON. Text needs double quotes there. (${String(error)})`);
  }
  return text;
}
