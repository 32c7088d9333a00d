// Filters and pages of a list. Both are in its address, so Back, a reload and a shared link all keep them.

import { h } from "./dom.js";
import { address, queryOf } from "./route.js";
import { link } from "./widgets.js";

/**
 * The cursor of the page that is shown. The address has those of all pages up to it, which is the way back.
 * @param {Route} route
 */
export function cursorOf(route) {
  return route.query.getAll("cursor").at(-1);
}

/**
 * @param {Route} route
 * @param {string | null | undefined} next
 */
export function pager(route, next) {
  const cursors = route.query.getAll("cursor");
  if (cursors.length === 0 && !next) return undefined;
  /** @type {(text: string, cursor: string[]) => View} */
  const pageLink = (text, cursor) => link(text, route.path, { ...queryOf(route), cursor });
  return h(
    "nav.row.below",
    { "aria-label": "Pages" },
    cursors.length > 1 && pageLink("First page", []),
    cursors.length > 0 && pageLink("Previous page", cursors.slice(0, -1)),
    h("span.soft", `Page ${cursors.length + 1}`),
    next && pageLink("Next page", [...cursors, next]),
  );
}

/**
 * @param {Route} route
 * @param {View} fields
 * @param {() => Query} filters Reads them.
 */
export function filterBar(route, fields, filters) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    location.hash = address(route.path, filters());
  };
  return h("form.filters", { onsubmit, role: "search" }, fields, h("button", "Filter"));
}
