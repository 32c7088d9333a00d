// Who has deployed, changed or deleted what.

import { time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { cursorOf, pager } from "../lib/paging.js";
import { read } from "../lib/read.js";
import { badge, empty, heading, table } from "../lib/widgets.js";

const REFRESH_MS = 10_000;

/** @param {Api["AuditEntry"]} entry */
function cellsOf({ at, by, action, subject, detail, inDoubt }) {
  return [time(at), by, action, subject, inDoubt ? badge("parked", "under way, or cut short") : detail];
}

/** @type {Page} */
export function auditPage(route) {
  const resource = new Resource(() => read.audit(cursorOf(route)), { everyMs: REFRESH_MS });
  /** @param {Api["AuditPage"]} page */
  const draw = ({ entries, cursor }) => [
    entries.length > 0
      ? table("Audit log", ["When", "Who", "Action", "Subject", "Detail"], entries.map(cellsOf))
      : empty("Nothing has been changed yet"),
    pager(route, cursor),
  ];
  return () => [heading("Audit log"), resource.view(draw)];
}
