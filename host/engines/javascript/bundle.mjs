// Writes runtime.js and assets.bin, which engine.c embeds.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { runInNewContext } from "node:vm";
import { build, transformSync } from "esbuild";

// CLDR's names. A language stands for its main region too: `de` for `de-DE`.
const LOCALES = `en en-GB en-AU en-CA en-IE en-IN en-NZ en-SG en-ZA ar cs da de de-AT de-CH el es es-MX es-US fi fr fr-CA fr-CH he hi
  hu id it ja ko nb nl nl-BE pl pt pt-PT ro ru sv th tr uk vi zh zh-Hant`.split(/\s+/);
const SERVICES = ["PluralRules", "NumberFormat", "DateTimeFormat", "RelativeTimeFormat", "ListFormat"];

const scripts = new Map();
for (const service of SERVICES) {
  for (const locale of LOCALES) {
    const path = `node_modules/@formatjs/intl-${service.toLowerCase()}/locale-data/${locale}.js`;
    if (!existsSync(path)) continue;
    const { code } = transformSync(readFileSync(path, "utf8"), { minify: true, charset: "utf8" });
    // CLDR has a narrow space before AM and PM, which browsers and Node.js replace.
    scripts.set(`${service}/${locale}`, service === "DateTimeFormat" ? code.replaceAll("\u202f", " ") : code);
  }
}
runInNewContext(readFileSync("node_modules/@formatjs/intl-datetimeformat/add-all-tz.js", "utf8"), {
  Intl: { DateTimeFormat: { __addTZData: (zones) => scripts.set("zones", JSON.stringify(zones)) } },
});

const places = {};
let offset = 0;
for (const [name, script] of scripts) {
  places[name] = [offset, Buffer.byteLength(script)];
  offset += Buffer.byteLength(script);
}
writeFileSync("assets.bin", [...scripts.values()].join(""));

await build({
  entryPoints: ["src/main.ts"],
  outfile: "runtime.js",
  bundle: true,
  format: "iife",
  // A package's build for browsers would count on what the engine is about to define.
  platform: "neutral",
  mainFields: ["module", "main"],
  alias: { util: "./src/node-util.ts" },
  minifyWhitespace: true,
  minifySyntax: true,
  // QuickJS counts its way along a line to find a column.
  lineLimit: 200,
  define: { ASSETS: JSON.stringify(places) },
});
