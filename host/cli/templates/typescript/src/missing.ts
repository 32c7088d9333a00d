// This runtime has no `Intl`, and would silently ignore locales, currencies and time zones. Import this first, and it
// throws instead. A script has all of these.

function refuseArguments(prototype: object, names: string[], allowed: number): void {
  for (const name of names) {
    const original = Reflect.get(prototype, name);
    Reflect.set(prototype, name, function (this: unknown, ...args: unknown[]): unknown {
      if (!original || args.slice(allowed).some((arg) => arg !== undefined)) {
        throw new Error(`this use of \`${name}\` is not offered to built components; write the step as a script`);
      }
      return original.apply(this, args);
    });
  }
}

refuseArguments(Number.prototype, ["toLocaleString"], 0);
refuseArguments(BigInt.prototype, ["toLocaleString"], 0);
refuseArguments(Date.prototype, ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"], 0);
refuseArguments(String.prototype, ["localeCompare", "normalize"], 1);
