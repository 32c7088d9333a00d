// Finds and starts the `stepbox` binary.

import { type ChildProcess, type SpawnOptions, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { HostError } from "./errors.js";

const PACKAGED = fileURLToPath(new URL("../bin/stepbox", import.meta.url));

export async function spawnBinary(args: string[], options: SpawnOptions): Promise<ChildProcess> {
  const binary = existsSync(PACKAGED) ? PACKAGED : process.env.STEPBOX_BINARY || "stepbox";
  const child = spawn(binary, args, options);
  try {
    await once(child, "spawn");
  } catch (cause) {
    throw new HostError(`${binary} cannot be run: name the binary in STEPBOX_BINARY, or put it on the PATH`, { cause });
  }
  return child;
}
