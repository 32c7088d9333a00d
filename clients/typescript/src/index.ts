export * from "./client.js";
export * from "./errors.js";
export * from "./host.js";
export type { Retries } from "./retries.js";
export type * from "./types.js";
