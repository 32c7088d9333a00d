// What engine.c provides. Scripts cannot reach it.

export interface Hooks {
  compile(entry: string, files: [string, Uint8Array][]): [effects: string, program: Uint8Array];
  load(program: string): string;
  call(name: string, args: string): string;
  resolve(importer: string, specifier: string): string;
  read(module: string): [source: string, provided?: object];
  trackRejection(promise: Promise<unknown>, reason: unknown, isHandled: boolean): void;
}

interface Native {
  /** Gives the answer, or else a failure as JSON. */
  perform(operation: string, args: string, bytes: Uint8Array): [string, Uint8Array] | string;
  random(): number;
  runJobs(): void;
  evaluate(source: string, file: string): unknown;
  encode(text: string): Uint8Array;
  decode(bytes: Uint8Array): string;
  asset(offset: number, length: number): string;
  register(hooks: Hooks): void;
}

export const native: Native = Reflect.get(globalThis, "native");
Reflect.deleteProperty(globalThis, "native");

export function defineAll(target: object, values: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(values)) {
    Object.defineProperty(target, name, { value, writable: true, configurable: true });
  }
}

export function notOffered(what: string): never {
  throw new DOMException(`${what} is not offered to scripts`, "NotSupportedError");
}
