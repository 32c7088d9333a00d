// Reads the keys that `crypto.subtle.importKey` is given.

import { type BaseBlock, type Constructed, fromBER, type Primitive } from "asn1js";
import { toBytes } from "./host";
import { notOffered } from "./native";

export type Family = "secret" | "rsa" | "ec" | "okp";

/** The parts of a key, by their names in a JWK. `point` is a public point in its usual encoding. */
export type Parts = Partial<Record<"k" | "n" | "e" | "d" | "point", Uint8Array>>;

const UNCOMPRESSED_POINT = 4;

export function readKey(family: Family, format: string, data: unknown): Parts {
  if (format === "jwk") return fromJwk(family, data as Record<string, string>);
  const bytes = toBytes(data).slice();
  if (format === "raw" && family !== "rsa") return family === "secret" ? { k: bytes } : { point: bytes };
  if (format === "pkcs8" && family !== "secret") return fromPkcs8(family, bytes);
  if (format === "spki" && family !== "secret") return fromSpki(family, bytes);
  notOffered(`the format \`${format}\` for this algorithm`);
}

function fromJwk(family: Family, jwk: Record<string, string>): Parts {
  const part = (name: string): Uint8Array => {
    if (typeof jwk[name] !== "string") throw new DOMException(`the JWK has no \`${name}\``, "DataError");
    return Uint8Array.fromBase64(jwk[name], { alphabet: "base64url" });
  };
  if (family === "secret") return { k: part("k") };
  const d = jwk.d === undefined ? undefined : part("d");
  if (family === "rsa") return { d, n: part("n"), e: part("e") };
  return { d, point: family === "okp" ? part("x") : Uint8Array.of(UNCOMPRESSED_POINT, ...part("x"), ...part("y")) };
}

/** RFC 5208, around RFC 8017's `RSAPrivateKey`, RFC 5915's `ECPrivateKey` or RFC 8410's `CurvePrivateKey`. */
function fromPkcs8(family: Family, der: Uint8Array): Parts {
  const key = field(der, 2);
  if (family === "rsa") return { n: field(key, 1), e: field(key, 2), d: field(key, 3) };
  return { d: family === "ec" ? field(key, 1) : contents(fromBER(key).result) };
}

/** RFC 5280, around RFC 8017's `RSAPublicKey` or a point. */
function fromSpki(family: Family, der: Uint8Array): Parts {
  const key = field(der, 1);
  return family === "rsa" ? { n: field(key, 0), e: field(key, 1) } : { point: key };
}

function field(sequence: Uint8Array, position: number): Uint8Array {
  return contents((fromBER(sequence).result as Constructed).valueBlock.value?.[position]);
}

function contents(block?: BaseBlock): Uint8Array {
  const bytes = (block as Primitive | undefined)?.valueBlock.valueHexView;
  if (!bytes?.length) throw new DOMException("the key is not in that format, or is not for that algorithm", "DataError");
  return bytes;
}
