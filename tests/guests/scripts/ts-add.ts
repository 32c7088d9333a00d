import type { u32 } from "stepbox";

export function addOne(n: u32): u32 {
  return n + 1;
}
