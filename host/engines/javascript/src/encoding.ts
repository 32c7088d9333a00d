// `TextEncoder` and `TextDecoder`, which libraries use as soon as they are imported.

import { TextDecoder, TextDecoderStream, TextEncoder, TextEncoderStream } from "@exodus/bytes/encoding-lite.js";
import { toBytes } from "./host";
import { defineAll } from "./native";

defineAll(TextEncoder.prototype, { encode: (text = "") => toBytes(String(text)) });
defineAll(globalThis, { TextDecoder, TextDecoderStream, TextEncoder, TextEncoderStream });
