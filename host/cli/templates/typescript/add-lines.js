// Appends to a bundle the place in your sources of each of its lines, which src/failures.ts puts into stack traces.

import { appendFileSync, readFileSync } from "node:fs";
import { SourceMap } from "node:module";

const bundle = process.argv[2];
const map = new SourceMap(JSON.parse(readFileSync(`${bundle}.map`, "utf8")));
const places = readFileSync(bundle, "utf8")
  .split("\n")
  .map((text, line) => {
    const { originalSource, originalLine, generatedLine } = map.findEntry(line, text.length);
    return generatedLine === line ? `${originalSource.replace(/^\.\.\//, "")}:${originalLine + 1}` : "";
  });
appendFileSync(bundle, `globalThis.sourceLines = ${JSON.stringify(places)};\n`);
