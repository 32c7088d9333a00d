// The types that all modules share. Those of the API are generated from its OpenAPI document by `make clients`.

import type { components } from "../../../clients/typescript/src/models.ts";
import type { Tag } from "./lib/dom.js";

/** The console reads a 64-bit integer as a number. Users' values, which must be exact, stay text. */
type Rounded<T> = T extends bigint ? number : T extends object ? { [Key in keyof T]: Rounded<T[Key]> } : T;

declare global {
  type Api = Rounded<components["schemas"]>;

  /** What a page draws. `false`, `null` and `undefined` draw nothing. */
  type View = Tag | string | false | null | undefined | View[];

  /** A list gives a parameter several times. One that is null or empty is left out. */
  type Query = Record<string, string | number | boolean | string[] | null | undefined>;

  /** The part of the address after `#/`. */
  interface Route {
    path: string[];
    query: URLSearchParams;
  }

  /** Called once for each visit. It sets up the page's state, and returns what draws it. */
  type Page = (route: Route) => () => View;

  interface ApiRequest {
    method: "GET" | "POST" | "PUT" | "DELETE";
    /** The segments after `/v1`. */
    path: string[];
    query?: Query;
    body?: string | Blob;
    headers?: Record<string, string>;
    /** How long the answer may take. */
    seconds?: number;
  }
}
