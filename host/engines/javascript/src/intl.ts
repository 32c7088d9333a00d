// `Intl`, from FormatJS. The data of a locale or a time zone is parsed at its first use, and an unknown locale throws.

import "@formatjs/intl-getcanonicallocales/polyfill-force.js";
import "@formatjs/intl-locale/polyfill-force.js";
import "@formatjs/intl-pluralrules/polyfill-force.js";
import "@formatjs/intl-numberformat/polyfill-force.js";
import "@formatjs/intl-datetimeformat/polyfill-force.js";
import "@formatjs/intl-relativetimeformat/polyfill-force.js";
import "@formatjs/intl-listformat/polyfill-force.js";
import { Collator } from "./collator";
import { defineAll, native, notOffered } from "./native";

/** Where bundle.mjs has put each script in assets.bin: by `SERVICE/LOCALE`, and `zones`. */
declare const ASSETS: Record<string, [offset: number, length: number]>;

/** What each service needs the data of. */
const SERVICES: Record<string, string[]> = {
  PluralRules: ["PluralRules"],
  NumberFormat: ["PluralRules", "NumberFormat"],
  DateTimeFormat: ["PluralRules", "NumberFormat", "DateTimeFormat"],
  RelativeTimeFormat: ["PluralRules", "NumberFormat", "RelativeTimeFormat"],
  ListFormat: ["ListFormat"],
};

const loaded = new Set<string>();

/** The name under which CLDR has the data of `tag`. It has that of `de-DE` under `de`, and that of `de-CH` apart. */
function dataLocale(tag: string): string | undefined {
  const { language, script, region } = new Intl.Locale(tag).maximize();
  const isSame = (name: string): boolean => new Intl.Locale(name).maximize().baseName === `${language}-${script}-${region}`;
  return [`${language}-${region}`, `${language}-${script}`, language].find((name) => `NumberFormat/${name}` in ASSETS && isSame(name));
}

function loadLocale(service: string, locales?: Intl.LocalesArgument): void {
  const tag = String([locales].flat()[0] ?? "en");
  if (loaded.has(`${service} ${tag}`)) return;
  const locale = dataLocale(tag) ?? notOffered(`the locale \`${tag}\``);
  for (const needed of SERVICES[service]) {
    // Most regions share their language's plural rules.
    const asset = [locale, locale.split("-")[0]].map((name) => `${needed}/${name}`).find((name) => name in ASSETS);
    if (asset && !loaded.has(asset)) {
      native.evaluate(native.asset(...ASSETS[asset]), "stepbox");
      loaded.add(asset);
    }
  }
  loaded.add(`${service} ${tag}`);
}

interface Zones {
  tzData: Record<string, unknown>;
  __addTZData(packed: object): void;
}

function addZones(format: Zones): void {
  const packed: { zones: string[] } = JSON.parse(native.asset(...ASSETS.zones));
  const all = format.tzData;
  for (const zone of packed.zones) {
    const name = zone.slice(0, zone.indexOf("|"));
    const unpack = (): unknown => {
      format.__addTZData({ ...packed, zones: [zone] });
      Object.defineProperty(all, name, { value: format.tzData[name] });
      format.tzData = all;
      return all[name];
    };
    Object.defineProperty(all, name, { get: unpack, enumerable: true, configurable: true });
  }
}

/** Only the Gregorian calendar's data is there, and FormatJS would use it in place of any other. */
function checkCalendar(locales?: Intl.LocalesArgument, options?: Intl.DateTimeFormatOptions): void {
  const tag = String([locales].flat()[0] ?? "");
  const calendar = options?.calendar ?? /-ca-(\w+)/.exec(tag)?.[1] ?? (/^th\b/.test(tag) ? "buddhist" : "gregory");
  if (!["gregory", "iso8601"].includes(calendar)) notOffered(`the calendar \`${calendar}\``);
}

/** `original`, which takes locales as its first argument, with their data loaded before each call. */
function withLocale(service: string, original: () => unknown): () => unknown {
  const prepare = ([locales, options]: never[]): void => {
    if (service === "DateTimeFormat") checkCalendar(locales, options);
    loadLocale(service, locales);
  };
  return new Proxy(original, {
    apply(target, self, args) {
      prepare(args as never[]);
      return Reflect.apply(target, self, args);
    },
    construct(target, args, newTarget) {
      prepare(args as never[]);
      return Reflect.construct(target, args, newTarget);
    },
  });
}

function wrap(holder: object, name: string, service: string): void {
  defineAll(holder, { [name]: withLocale(service, Reflect.get(holder, name)) });
}

addZones(Intl.DateTimeFormat as unknown as Zones);
for (const service of Object.keys(SERVICES)) {
  loadLocale(service, "en");
  loadLocale(service, "en-US");
}
// The first use of each sets much up, which every attempt would otherwise repeat.
new Date(0).toLocaleString("en-US", { timeZone: "Europe/London" });
(1).toLocaleString("en-US", { style: "currency", currency: "USD" });

for (const service of Object.keys(SERVICES)) wrap(Intl, service, service);
for (const prototype of [Number.prototype, BigInt.prototype]) wrap(prototype, "toLocaleString", "NumberFormat");
for (const name of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) wrap(Date.prototype, name, "DateTimeFormat");

/** Reading a locale's date formats takes most of a second, so the top level does that for those that `source` names. */
export function preloadLocales(source: string): void {
  const calls = /(toLocale(?:Date|Time)?String|DateTimeFormat)\(\s*["']([\w-]+)["']([^)]*)/g;
  for (const [, method, locale, options] of source.matchAll(calls)) {
    const isOfNumber = method === "toLocaleString" && !/time|date|year|month|day|hour/i.test(options);
    try {
      if (isOfNumber) new Intl.NumberFormat(locale);
      else new Intl.DateTimeFormat(locale);
    } catch {
      // The call itself will say what is wrong with the locale.
    }
  }
}

const caseMapper = (map: () => string) =>
  function (this: string, locales?: Intl.LocalesArgument): string {
    if (/^(tr|az|lt|el)\b/.test(String(locales))) notOffered(`changing case for \`${locales}\``);
    return map.call(this);
  };

defineAll(Intl, { Collator: new Proxy(Collator, { apply: (target, _, args) => new target(...args) }) });
defineAll(String.prototype, {
  localeCompare(this: string, other: string, locales?: Intl.LocalesArgument, options?: Intl.CollatorOptions): number {
    return new Collator(locales, options).compare(this, other);
  },
  toLocaleLowerCase: caseMapper(String.prototype.toLowerCase),
  toLocaleUpperCase: caseMapper(String.prototype.toUpperCase),
});
defineAll(Array.prototype, {
  toLocaleString(this: Date[], ...args: []): string {
    return Array.from(this, (item) => item?.toLocaleString(...args) ?? "").join(",");
  },
});
