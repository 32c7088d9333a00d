// The events that are kept under a name, and publishing one.

import { confirmAction } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { time } from "../lib/format.js";
import { checkedJson, objectText } from "../lib/json.js";
import { Resource } from "../lib/load.js";
import { cursorOf, filterBar, pager } from "../lib/paging.js";
import { read } from "../lib/read.js";
import { address } from "../lib/route.js";
import { session } from "../lib/session.js";
import { valueView } from "../lib/values.js";
import { button, empty, heading, joined, link, list } from "../lib/widgets.js";

/** @param {Record<string, string>} initial */
function confirmPublishing(initial) {
  const form = new Form(initial);
  confirmAction({
    title: "Publish an event",
    verb: "Publish",
    draft: "publish",
    body: () => [
      h("p", "It reaches every run that waits for its name and key, and starts the flows that it triggers."),
      form.line("name", "Name", { required: true }),
      form.line("key", "Key", { hint: "optional" }),
      form.text("payload", "Payload", { hint: "as JSON, optional" }),
    ],
    prepare: () => ({
      method: "POST",
      path: ["events", form.get("name").trim()],
      isRemembered: true,
      body: objectText([
        ["key", JSON.stringify(form.get("key"))],
        ["payload", checkedJson(form.get("payload").trim() || "null", "Payload")],
      ]),
    }),
    finish: (_, { path: [, name] }) => ({ message: `Published ${name}.`, next: address(["events"], { name }) }),
  });
}

/** The server lists events by name only, so these are the names that trigger flows or that recent runs wait for. */
async function readNames() {
  const [{ flows }, { runs }] = await Promise.all([read.flows(), read.runs({ status: "waiting" })]);
  const awaited = runs.flatMap(({ awaitingEvents = [] }) => awaitingEvents.map((path) => path.split("/")[0]));
  return [...new Set([...flows.flatMap(({ events = [] }) => events), ...awaited])].sort();
}

/** @param {Api["PublishedEvent"]} event */
function eventRow(event) {
  const title = h(
    ".row",
    h("strong.grow", event.key ? `${event.name}/${event.key}` : event.name),
    h("span.soft", time(event.publishedAt)),
  );
  return h(".pad", { key: `${event.publishedAt} ${event.key}` }, title, valueView("Payload", event, "payload"));
}

/** @type {Page} */
export function eventsPage(route) {
  const name = route.query.get("name") ?? "";
  const key = route.query.get("key") ?? "";
  const form = new Form({ name, key });
  const names = new Resource(readNames, { everyMs: null });
  const events = name ? new Resource(() => read.events(name, { key, cursor: cursorOf(route) })) : undefined;
  return () => [
    heading(
      "Events",
      undefined,
      session.canOperate && button("Publish an event", () => confirmPublishing({ name, key })),
    ),
    filterBar(route, [form.line("name", "Name", { required: true }), form.line("key", "Key")], () => ({
      name: form.get("name").trim(),
      key: form.get("key"),
    })),
    names.view(
      (known) =>
        known.length > 0 &&
        h("p.soft.total", "In use: ", joined(known.map((name) => link(name, ["events"], { name })))),
    ),
    events
      ? events.view((page) => [
          list(page.events.map(eventRow), empty("No such event is kept")),
          pager(route, page.cursor),
        ])
      : empty("Give a name to list its events"),
  ];
}
