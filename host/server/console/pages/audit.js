// Who has deployed, changed or deleted what.

import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { cursorOf, pager } from "../lib/paging.js";
import { read } from "../lib/read.js";
import { badge, empty, heading, list, row } from "../lib/widgets.js";

const REFRESH_MS = 10_000;

/** @param {Api["AuditEntry"]} entry */
function entryRow({ at, by, action, subject, detail, inDoubt }) {
  const title = h(".row", h("strong", `${action} ${subject}`), inDoubt && badge("parked", "under way, or cut short"));
  return row(`${at} ${subject}`, [title, h("p.soft", detail)], h("span.soft", by && `${by} · `, time(at)));
}

/** @type {Page} */
export function auditPage(route) {
  const resource = new Resource(() => read.audit(cursorOf(route)), { everyMs: REFRESH_MS });
  /** @param {Api["AuditPage"]} page */
  const draw = ({ entries, cursor }) => [
    list(entries.map(entryRow), empty("Nothing has been changed yet")),
    pager(route, cursor),
  ];
  return () => [heading("Audit log"), resource.view(draw)];
}
