// Short names for the generated models.

import type { components } from "./models.js";

export type Models = components["schemas"];

export type BlobHandle = Models["BlobHandle"];
export type ComponentDetails = Models["ComponentDetails"];
export type Diagnostic = Models["Diagnostic"];
export type FlowInfo = Models["FlowInfo"];
export type Problem = Models["Problem"];
export type Run = Models["Run"];
export type RunPage = Models["RunPage"];
export type RunStatus = Models["RunStatus"];
export type RunSummary = Models["RunSummary"];
