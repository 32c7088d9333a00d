// The console's addresses, which are all behind `#/`.

/** @param {Query} query */
export function queryString(query) {
  const parameters = new URLSearchParams();
  for (const [name, given] of Object.entries(query)) {
    for (const value of [given].flat()) {
      if (value !== undefined && value !== null && value !== "") parameters.append(name, String(value));
    }
  }
  return parameters.size > 0 ? `?${parameters}` : "";
}

/**
 * @param {string[]} path
 * @param {Query} [query]
 */
export function address(path, query = {}) {
  return `#/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

/** @returns {Route} */
export function currentRoute() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  try {
    return {
      path: path.split("/").filter(Boolean).map(decodeURIComponent),
      query: new URLSearchParams(query.join("?")),
    };
  } catch {
    // A `%` that begins no escape. No page has such an address.
    return { path: [path], query: new URLSearchParams() };
  }
}

/**
 * The parameters of a route, in the form that `address` takes.
 * @param {Route} route
 * @returns {Record<string, string[]>}
 */
export function queryOf({ query }) {
  return Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));
}

let visit = new AbortController();

/** Is aborted when the page that is shown now is left. */
export function pageSignal() {
  return visit.signal;
}

/** Ends all that belongs to the page: its reads, its dialog and what they have under way. */
export function leavePage() {
  visit.abort();
  visit = new AbortController();
}
