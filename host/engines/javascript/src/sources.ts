// A script's own files: where an import leads, and their syntax trees.

import { parse } from "@babel/parser";
import type { Statement } from "@babel/types";
import { native } from "./native";

/** A fault of the script, whose message is all that its author needs. */
export class Refusal extends Error {}

export const isRelative = (specifier: string): boolean => /^\.\.?(\/|$)/.test(specifier);
export const isTypeScript = (file: string): boolean => /\.m?ts$/.test(file);

/** The file that `specifier` names in `importer`. The command line gathers files by the same rules. */
export function resolveFile(importer: string, specifier: string, exists: (file: string) => boolean): string | undefined {
  const parts = importer.split("/").slice(0, -1);
  for (const part of specifier.split("/")) {
    if (part === ".." && parts.length > 0 && parts.at(-1) !== "..") parts.pop();
    else if (part !== "." && part !== "") parts.push(part);
  }
  const path = parts.join("/");
  const index = [...parts, "index"].join("/");
  return [path, path.replace(/\.(m?)js$/, ".$1ts"), `${path}.ts`, `${path}.js`, `${index}.ts`, `${index}.js`].find(exists);
}

export class Sources {
  readonly #files: Map<string, Uint8Array>;
  readonly #trees = new Map<string, Statement[]>();

  constructor(files: [string, Uint8Array][]) {
    this.#files = new Map(files);
  }

  has(file: string): boolean {
    return this.#files.has(file);
  }

  resolve(importer: string, specifier: string): string | undefined {
    return isRelative(specifier) ? resolveFile(importer, specifier, (file) => this.has(file)) : undefined;
  }

  text(file: string): string {
    const bytes = this.#files.get(file) ?? new Uint8Array();
    const text = native.decode(bytes);
    if (text.includes("\uFFFD") && native.encode(text).length !== bytes.length) throw new Refusal(`${file} is not in UTF-8`);
    return text.replace(/^\uFEFF/, "");
  }

  statements(file: string): Statement[] {
    const known = this.#trees.get(file);
    if (known) return known;
    if (file.endsWith(".json")) return [];
    try {
      const plugins = isTypeScript(file) ? (["typescript"] as const) : [];
      const { program } = parse(this.text(file), { sourceType: "module", plugins: [...plugins], attachComment: false });
      this.#trees.set(file, program.body);
      return program.body;
    } catch (error) {
      const { message, loc } = error as Error & { loc?: { line: number; column: number } };
      if (!loc) throw error;
      throw new Refusal(`${file}:${loc.line}:${loc.column + 1}: ${message.replace(/ \(\d+:\d+\)$/, "")}`);
    }
  }
}
