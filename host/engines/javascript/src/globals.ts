// What scripts find beside the language's own objects.

import "core-js/stable/url";
import "core-js/stable/url-search-params";
import "core-js/stable/structured-clone";
import "./encoding";
import "./intl";
import { Event, EventTarget } from "event-target-shim";
import { ReadableStream, TransformStream, WritableStream } from "web-streams-polyfill";
import { AbortController, AbortSignal } from "./abort";
import { Blob, File, FormData } from "./blob";
import { console } from "./console";
import { CryptoKey, crypto } from "./crypto";
import { fetchThrough, Headers, Request, Response } from "./fetch";
import { TIMERS } from "./loop";
import { defineAll, native } from "./native";

/** The effects that the script imports. */
export const importedEffects = new Set<string>();

defineAll(Math, { random: native.random });
defineAll(globalThis, {
  ...TIMERS,
  AbortController,
  AbortSignal,
  Blob,
  CryptoKey,
  Event,
  EventTarget,
  File,
  FormData,
  Headers,
  ReadableStream,
  Request,
  Response,
  TransformStream,
  WritableStream,
  console,
  crypto,
  fetch: fetchThrough(importedEffects),
  self: globalThis,
});
