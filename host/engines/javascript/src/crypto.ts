// The part of Web Crypto that steps need: random values, digests, signatures and AES-GCM.

import { gcm } from "@noble/ciphers/aes.js";
import { equalBytes } from "@noble/ciphers/utils.js";
import { ed25519 } from "@noble/curves/ed25519.js";
import { p256, p384, p521 } from "@noble/curves/nist.js";
import { hmac } from "@noble/hashes/hmac.js";
import { sha1 } from "@noble/hashes/legacy.js";
import { sha256, sha384, sha512 } from "@noble/hashes/sha2.js";
import type { CHash } from "@noble/hashes/utils.js";
import * as rsa from "micro-rsa-dsa-dh/rsa.js";
import { performWithBytes, toBytes } from "./host";
import { type Family, type Parts, readKey } from "./keys";
import { notOffered } from "./native";

interface Algorithm {
  name: string;
  hash?: string | Algorithm;
  namedCurve?: string;
  saltLength?: number;
  iv?: unknown;
  additionalData?: unknown;
  tagLength?: number;
}

const HASHES = { "SHA-1": sha1, "SHA-256": sha256, "SHA-384": sha384, "SHA-512": sha512 };
const PKCS1 = { "SHA-1": rsa.PKCS1_SHA1, "SHA-256": rsa.PKCS1_SHA256, "SHA-384": rsa.PKCS1_SHA384, "SHA-512": rsa.PKCS1_SHA512 };
const CURVES = { "P-256": p256, "P-384": p384, "P-521": p521 };
const FAMILIES: Record<string, Family> = {
  HMAC: "secret",
  "AES-GCM": "secret",
  "RSASSA-PKCS1-v1_5": "rsa",
  "RSA-PSS": "rsa",
  ECDSA: "ec",
  Ed25519: "okp",
};

// An attempt would otherwise compute these tables at its first signature.
for (const curve of [p256, p384, p521, ed25519]) curve.Point.BASE.precompute(4, false);

/** The key of `table` that `wanted` names, in any case. */
function nameIn<T extends object>(table: T, wanted?: string | Algorithm): keyof T & string {
  const name = typeof wanted === "object" ? wanted.name : String(wanted);
  const known = Object.keys(table).find((known) => known.toUpperCase() === name.toUpperCase());
  return (known as keyof T & string) ?? notOffered(`the algorithm or curve \`${name}\``);
}

const hashOf = (algorithm?: string | Algorithm): CHash => HASHES[nameIn(HASHES, algorithm)];
const normalize = (algorithm: string | Algorithm): Algorithm => (typeof algorithm === "string" ? { name: algorithm } : algorithm);
const toBuffer = (bytes: Uint8Array): ArrayBufferLike => bytes.slice().buffer;
const toBigInt = (bytes?: Uint8Array): bigint => BigInt(`0x0${bytes?.toHex() ?? ""}`);
const PARTS = Symbol("parts");

export class CryptoKey {
  readonly type: string;
  readonly algorithm: Algorithm & { length?: number; modulusLength?: number };
  readonly [PARTS]: Parts;

  constructor(
    parts: Parts,
    algorithm: Algorithm,
    readonly extractable: boolean,
    readonly usages: string[],
  ) {
    this[PARTS] = parts;
    this.type = parts.k ? "secret" : parts.d ? "private" : "public";
    this.algorithm = {
      name: nameIn(FAMILIES, algorithm),
      ...(algorithm.hash && { hash: { name: nameIn(HASHES, algorithm.hash) } }),
      ...(algorithm.namedCurve && { namedCurve: nameIn(CURVES, algorithm.namedCurve) }),
      ...(parts.k && { length: parts.k.length * 8 }),
      ...(parts.n && { modulusLength: toBigInt(parts.n).toString(2).length }),
    };
  }

  get [Symbol.toStringTag](): string {
    return "CryptoKey";
  }
}

function partsFor(usage: string, algorithm: string | Algorithm, key: CryptoKey): Required<Parts> {
  const wrongType = { sign: "public", verify: "private" }[usage];
  if (nameIn(FAMILIES, algorithm) !== key.algorithm.name || !key.usages.includes(usage) || key.type === wrongType) {
    throw new DOMException(`this key cannot ${usage} with that algorithm`, "InvalidAccessError");
  }
  return key[PARTS] as Required<Parts>;
}

interface Signer {
  sign(message: Uint8Array): Uint8Array;
  verify(signature: Uint8Array, message: Uint8Array): boolean;
}

function signerFor(usage: string, algorithm: Algorithm, key: CryptoKey): Signer {
  const { k, n, e, d, point } = partsFor(usage, algorithm, key);
  switch (key.algorithm.name) {
    case "HMAC": {
      const sign = (message: Uint8Array) => hmac(hashOf(key.algorithm.hash), k, message);
      return { sign, verify: (signature, message) => equalBytes(signature, sign(message)) };
    }
    case "ECDSA": {
      const curve = CURVES[nameIn(CURVES, key.algorithm.namedCurve)];
      const hash = hashOf(algorithm.hash);
      const options = { prehash: false, lowS: false };
      return {
        sign: (message) => curve.sign(hash(message), d, options),
        verify: (signature, message) =>
          signature.length === curve.lengths.signature && curve.verify(signature, hash(message), point, options),
      };
    }
    case "Ed25519":
      return {
        sign: (message) => ed25519.sign(message, d),
        verify: (signature, message) =>
          signature.length === ed25519.lengths.signature && ed25519.verify(signature, message, point, { zip215: false }),
      };
    case "RSA-PSS":
    case "RSASSA-PKCS1-v1_5": {
      const hash = hashOf(key.algorithm.hash) as Parameters<typeof rsa.mgf1>[0];
      const isPss = key.algorithm.name === "RSA-PSS";
      const scheme = isPss ? rsa.PSS(hash, rsa.mgf1(hash), algorithm.saltLength) : PKCS1[nameIn(PKCS1, key.algorithm.hash)];
      return {
        sign: (message) => scheme.sign({ n: toBigInt(n), d: toBigInt(d) }, message),
        verify: (signature, message) => scheme.verify({ n: toBigInt(n), e: toBigInt(e) }, message, signature),
      };
    }
    default:
      notOffered(`signing with ${key.algorithm.name}`);
  }
}

function cipherFor(usage: string, algorithm: Algorithm, key: CryptoKey): ReturnType<typeof gcm> {
  const { k } = partsFor(usage, algorithm, key);
  if (key.algorithm.name !== "AES-GCM" || (algorithm.tagLength ?? 128) !== 128) notOffered("any cipher but AES-GCM with a whole tag");
  return gcm(k, toBytes(algorithm.iv), toBytes(algorithm.additionalData ?? ""));
}

const MISSING = ["generateKey", "exportKey", "deriveKey", "deriveBits", "wrapKey", "unwrapKey"];

const subtle = {
  ...Object.fromEntries(MISSING.map((name) => [name, async () => notOffered(`\`crypto.subtle.${name}\``)])),
  digest: async (algorithm: string | Algorithm, data: unknown) => toBuffer(hashOf(algorithm)(toBytes(data))),
  importKey: async (format: string, data: unknown, algorithm: string | Algorithm, extractable: boolean, usages: string[]) =>
    new CryptoKey(readKey(FAMILIES[nameIn(FAMILIES, algorithm)], format, data), normalize(algorithm), extractable, usages),
  sign: async (algorithm: string | Algorithm, key: CryptoKey, data: unknown) =>
    toBuffer(signerFor("sign", normalize(algorithm), key).sign(toBytes(data))),
  verify: async (algorithm: string | Algorithm, key: CryptoKey, signature: unknown, data: unknown) =>
    signerFor("verify", normalize(algorithm), key).verify(toBytes(signature), toBytes(data)),
  encrypt: async (algorithm: Algorithm, key: CryptoKey, data: unknown) =>
    toBuffer(cipherFor("encrypt", algorithm, key).encrypt(toBytes(data))),
  decrypt: async (algorithm: Algorithm, key: CryptoKey, data: unknown) =>
    toBuffer(cipherFor("decrypt", algorithm, key).decrypt(toBytes(data))),
};

function getRandomValues<T extends ArrayBufferView>(array: T): T {
  toBytes(array).set(performWithBytes("random-bytes", [array.byteLength])[1]);
  return array;
}

function randomUUID(): string {
  const bytes = getRandomValues(new Uint8Array(16));
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return bytes.toHex().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export const crypto = { subtle, getRandomValues, randomUUID };
