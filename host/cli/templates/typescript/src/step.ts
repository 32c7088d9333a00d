import "./missing";
import type * as World from "my:step/step";
import { log } from "stepbox:host/context@1.1.0";
import { permanent, step } from "./failures";

export const greet: typeof World.greet = step((name) => {
  if (!name.trim()) throw permanent("no-name", "the name is empty");
  log(`greeting ${name}`);
  // Draw random values inside functions. The build snapshots the top level, so there they never change.
  return { id: crypto.randomUUID(), text: `Hello, ${name}!` };
});
