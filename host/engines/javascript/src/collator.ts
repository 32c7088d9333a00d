// Sorts text as Unicode's root collation does for the Latin, Greek and Cyrillic alphabets: by letter, then accent, then case.

import { notOffered } from "./native";

/** The order of ASCII's other characters, which all come before digits. */
const PUNCTUATION = "\t\n\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$";
/** Letters that Unicode does not decompose, as a letter and an accent. */
const EXPANSIONS: Record<string, string> = { ß: "s\u036fs", æ: "a\u036fe", œ: "o\u036fe", ø: "o\u0338", ł: "l\u0335", đ: "d\u0335" };
/** Acute, grave, breve, circumflex, caron, ring, diaeresis, double acute, tilde and dot. Other accents follow. */
const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307";
/** Other languages have an order of their own. */
const ROOT_LANGUAGES = ["en", "de", "fr", "it", "nl", "pt", "id", "und"];
const LEVELS = { base: ["letters"], accent: ["letters", "accents"], case: ["letters", "cases"], variant: ["letters", "accents", "cases"] } as const;

type SortKey = Record<"letters" | "accents" | "cases", number[]>;

function sortKey(text: string, isNumeric: boolean): SortKey {
  const key: SortKey = { letters: [], accents: [], cases: [] };
  for (const [unit] of text.normalize("NFKD").matchAll(isNumeric ? /\d+|./gsu : /./gsu)) {
    const lower = unit.toLowerCase();
    const isNumber = isNumeric && /\d/.test(unit);
    const characters = isNumber ? unit.replace(/^0+/, "") : (EXPANSIONS[lower] ?? lower);
    if (isNumber) key.letters.push("0".charCodeAt(0), characters.length);
    for (const character of characters) {
      const code = character.codePointAt(0) ?? 0;
      if (/\p{M}/u.test(character)) {
        key.accents.push(ACCENTS.indexOf(character) + 1 || code);
        continue;
      }
      const position = PUNCTUATION.indexOf(character);
      key.letters.push(position < 0 ? code : position - PUNCTUATION.length);
      key.accents.push(0);
      key.cases.push(unit === lower ? 0 : 1);
    }
  }
  return key;
}

function compareLists(a: number[], b: number[]): number {
  const position = a.findIndex((weight, position) => position < b.length && weight !== b[position]);
  return Math.sign(position < 0 ? a.length - b.length : a[position] - b[position]);
}

export class Collator {
  readonly compare: (a: string, b: string) => number;

  constructor(locales?: Intl.LocalesArgument, options: Intl.CollatorOptions = {}) {
    const locale = String([locales].flat()[0] ?? "en");
    if (!ROOT_LANGUAGES.includes(locale.split("-")[0]) || locale.includes("-u-")) notOffered(`sorting for \`${locale}\``);
    if (options.ignorePunctuation || options.caseFirst === "upper" || options.collation) notOffered("this way of sorting");
    const levels = LEVELS[options.sensitivity ?? "variant"];
    this.compare = (a, b) => {
      const [first, second] = [a, b].map((text) => sortKey(String(text), options.numeric ?? false));
      return levels.map((level) => compareLists(first[level], second[level])).find((order) => order !== 0) ?? 0;
    };
  }
}
