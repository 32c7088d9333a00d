// Resolves and reads the modules of the loaded program for QuickJS.

import { PACKAGES, type Program } from "./compile";
import { EFFECTS, PURE } from "./effects";
import { importedEffects } from "./globals";
import { native } from "./native";
import { isRelative, Refusal, resolveFile } from "./sources";

/** The file name of the engine's own code. */
export const ENGINE = "stepbox";

let files = new Map<string, string>();
let packages: Record<string, object> = {};

function hostModule(name: string): object | undefined {
  if (name === "stepbox") return PURE;
  if (!name.startsWith("stepbox:")) return undefined;
  const effect = name.slice("stepbox:".length);
  if (importedEffects.has(effect)) return EFFECTS[effect];
  throw new Refusal(`\`${name}\` can be used only if the script or one of its own files has the line \`import "${name}"\``);
}

function missingPackage(name: string): never {
  if (name.startsWith("node:")) throw new Refusal(`\`${name}\` is not offered: scripts have the web's APIs, and not those of Node.js`);
  throw new Refusal(`the script has no package \`${name}\`: name it in a package.json beside the script, and use the command line`);
}

export function useModulesOf(program: Program): void {
  files = new Map(program.modules);
  for (const effect of program.effects) importedEffects.add(effect);
  if (program.packages === undefined) return;
  const module = { exports: {} };
  const run = native.evaluate(`(function (module, require) {${program.packages}\n})`, PACKAGES) as CallableFunction;
  run(module, (name: string) => hostModule(name) ?? missingPackage(name));
  packages = module.exports;
}

export function resolve(importer: string, specifier: string): string {
  if (!isRelative(specifier)) return specifier;
  const file = resolveFile(importer === ENGINE ? "" : importer, specifier, (file) => files.has(file));
  if (!file) throw new Refusal(`the script has no file \`${specifier}\``);
  return file;
}

export function read(name: string): [string, object?] {
  const source = files.get(name);
  if (source !== undefined) return [source];
  const provided = hostModule(name) ?? (Object.hasOwn(packages, name) ? packages[name] : missingPackage(name));
  const names = Object.keys(provided).map((name) => JSON.stringify(name));
  const bindings = names.map((name, position) => `${name}: $${position}`);
  const exports = names.map((name, position) => `$${position} as ${name}`);
  return [`const { ${bindings} } = import.meta.provided; export { ${exports} };`, provided];
}
