// Each exported function can be a step. Its effects are the `stepbox:` modules that this file and its local
// files import, as in `import { fetch } from "stepbox:http-read"`.
import { permanent } from "stepbox";

export function greet(name: string): { id: string; text: string } {
  if (!name.trim()) throw permanent("no-name", "the name is empty");
  console.log(`greeting ${name}`);
  return { id: crypto.randomUUID(), text: `Hello, ${name}!` };
}
