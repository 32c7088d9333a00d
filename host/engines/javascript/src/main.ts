// The exports of engine.wit.

import "./globals";
import { compile, type Program } from "./compile";
import { show } from "./console";
import { Failure } from "./host";
import { preloadLocales } from "./intl";
import { dropTimers, settle, trackRejection } from "./loop";
import { ENGINE, read, resolve, useModulesOf } from "./modules";
import { native } from "./native";
import type { Signature } from "./signatures";
import { Refusal, Sources } from "./sources";
import { forHost, fromJson, hasBlob, parse, stringify } from "./values";

interface Export extends Signature {
  keys: string[];
  returnsBlobs: boolean;
  run: CallableFunction;
}

const NODE_GLOBALS = /^(require|module|exports|process|Buffer|__dirname) is not defined/;

/** By their names in flows. */
const functions = new Map<string, Export>();

function kebabCase(name: string): string {
  const words = name.replace(/([a-z\d])([A-Z])|([A-Z])([A-Z][a-z])/g, "$1$3-$2$4").split(/[-_$]+/);
  return words.filter(Boolean).join("-").toLowerCase() || name;
}

/** What was thrown, with the innermost place in the author's own files, and its trace without the engine's frames. */
function describe(thrown: unknown): { message: string; detail?: string } {
  if (thrown instanceof Refusal) return { message: thrown.message };
  if (!(thrown instanceof Error)) return { message: `it threw ${show(thrown)}` };
  const frames = String(thrown.stack ?? "")
    .split("\n")
    .filter((frame) => frame && !new RegExp(`[ (]${ENGINE}:\\d|\\(native\\)`).test(frame));
  const place = frames.find((frame) => !frame.includes("node_modules/"))?.match(/([^\s(]+:\d+):\d+\)?$/)?.[1];
  const hint = NODE_GLOBALS.test(thrown.message) ? "; it is not offered to scripts" : "";
  const message = `${place ? `${place}: ` : ""}${thrown.name}: ${thrown.message}${hint}`;
  const cause = thrown.cause === undefined ? [] : [`caused by ${show(thrown.cause)}`];
  return { message, detail: [`${thrown.name}: ${thrown.message}`, ...frames, ...cause].join("\n") };
}

function failureOf(thrown: unknown): object {
  if (!(thrown instanceof Failure)) return { class: "defect", code: "trap", ...describe(thrown) };
  const { code, message, detail, retryAfterMs } = thrown;
  const wait = retryAfterMs && Math.min(Math.max(Math.ceil(retryAfterMs), 0), 2 ** 32 - 1);
  return { class: thrown.class, code, message, detail: detail && String(detail), retryAfterMs: wait || undefined };
}

/** Does `work`, and throws the text of any error for the script's author. */
function refusing<T>(work: () => T): T {
  try {
    return work();
  } catch (thrown) {
    throw describe(thrown).message.toWellFormed();
  }
}

function load(program: Program): object[] {
  useModulesOf(program);
  for (const [, source] of program.modules) preloadLocales(source);
  const exports: Record<string, unknown> = settle(native.evaluate(`import(${JSON.stringify(`./${program.entry}`)})`, ENGINE) as never);
  dropTimers();
  const signatures = new Map(program.signatures);
  return Object.entries(exports).flatMap(([exported, run]): object[] => {
    if (typeof run !== "function") return [];
    const name = kebabCase(exported);
    const signature = signatures.get(exported) ?? "it is not declared in the script's own files; export a function that calls it";
    if (typeof signature === "string") return [{ name, notCallable: signature }];
    const keys = signature.params.map(([param]) => kebabCase(param));
    functions.set(name, { ...signature, keys, returnsBlobs: hasBlob(signature.output), run });
    const params = signature.params.map(([, type], position) => [keys[position], forHost(type)]);
    return [{ name, params, output: forHost(signature.output) }];
  });
}

function call(name: string, json: string): string {
  try {
    const { params, keys, takesObject, output, returnsBlobs, run } = functions.get(name) as Export;
    const given = parse(json);
    const args: unknown[] = [];
    for (let position = 0; position < keys.length; position++) {
      args[position] = fromJson(given[keys[position]], params[position][1]);
    }
    const result = takesObject ? run(Object.fromEntries(params.map(([name], position) => [name, args[position]]))) : run(...args);
    const settled = settle(result);
    return output === "unit" ? "null" : stringify(settled, returnsBlobs);
  } catch (thrown) {
    throw stringify(failureOf(thrown));
  }
}

native.register({
  compile: (entry, files) =>
    refusing(() => {
      const program = compile(new Sources(files), entry);
      return [JSON.stringify(program.effects), native.encode(JSON.stringify(program))];
    }),
  load: (program) => refusing(() => JSON.stringify(load(JSON.parse(program)))),
  call,
  resolve,
  read,
  trackRejection,
});
