// Makes a program of a script's files: its effects, its signatures, and each module as plain JavaScript.

import type { Statement } from "@babel/types";
import { transform } from "sucrase";
import { EFFECTS } from "./effects";
import { readSignatures, type Signature } from "./signatures";
import { isRelative, isTypeScript, Refusal, type Sources } from "./sources";

/** Where the command line puts the packages, as one CommonJS module that has each under the name that imports it. */
export const PACKAGES = "node_modules/index.js";

const DYNAMIC_IMPORT_OR_COMMENT = /\bimport\s*\(\s*["']([^"']+)["']|^\s*\/\/.*/gm;

export interface Program {
  entry: string;
  effects: string[];
  /** Their lines are where the author has them. */
  modules: [file: string, source: string][];
  packages?: string;
  signatures: [string, Signature | string][];
}

/** The module that a statement runs, if any. */
function importedBy(statement: Statement): string | undefined {
  switch (statement.type) {
    case "ImportDeclaration":
      return statement.importKind === "type" ? undefined : statement.source.value;
    case "ExportNamedDeclaration":
    case "ExportAllDeclaration":
      return statement.exportKind === "type" ? undefined : statement.source?.value;
    default:
      return undefined;
  }
}

function asJavaScript(file: string, text: string): string {
  if (file.endsWith(".json")) return `export default JSON.parse(${JSON.stringify(text)});`;
  return isTypeScript(file) ? transform(text, { transforms: ["typescript"], disableESTransforms: true }).code : text;
}

export function compile(sources: Sources, entry: string): Program {
  const effects = new Set<string>();
  const files = new Set([entry]);
  for (const file of files) {
    for (const statement of sources.statements(file)) {
      const specifier = importedBy(statement);
      const place = `${file}:${statement.loc?.start.line}`;
      if (specifier?.startsWith("stepbox:")) {
        const effect = specifier.slice("stepbox:".length);
        const known = Object.keys(EFFECTS).map((name) => `stepbox:${name}`);
        if (!known.includes(specifier)) throw new Refusal(`${place}: there is no \`${specifier}\`; there are ${known.join(", ")}`);
        effects.add(effect);
      } else if (specifier && isRelative(specifier)) {
        const imported = sources.resolve(file, specifier);
        if (!imported) throw new Refusal(`${place}: the script has no file \`${specifier}\``);
        files.add(imported);
      }
    }
    for (const [, specifier] of sources.text(file).matchAll(DYNAMIC_IMPORT_OR_COMMENT)) {
      const imported = specifier && sources.resolve(file, specifier);
      if (imported) files.add(imported);
    }
  }
  return {
    entry,
    effects: [...effects],
    modules: [...files].map((file) => [file, asJavaScript(file, sources.text(file))]),
    packages: sources.has(PACKAGES) ? sources.text(PACKAGES) : undefined,
    signatures: readSignatures(sources, entry),
  };
}
