// Stored schedules. A flow's own `cron` triggers are on its page.

import { unlessMissing } from "../lib/api.js";
import { confirmAction, confirmDelete } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { Form, NAME } from "../lib/form.js";
import { time, timeText } from "../lib/format.js";
import { checkedJson, exactText, indented, objectText } from "../lib/json.js";
import { Resource } from "../lib/load.js";
import { cursorOf, pager } from "../lib/paging.js";
import { read } from "../lib/read.js";
import { session } from "../lib/session.js";
import { valueView } from "../lib/values.js";
import { badge, button, empty, heading, link, list, row } from "../lib/widgets.js";

/** @typedef {Api["StoredSchedule"]} Schedule */

/** What the server shows in place of a secret. */
const MASK = "[secret]";

/**
 * What someone has set of a schedule.
 * @param {Schedule} schedule
 */
function settingsOf(schedule) {
  const { name, flow, cron, timezone } = schedule;
  return { name, flow, cron, timezone, input: indented(exactText(schedule, "input") ?? "{}") };
}

/**
 * The route replaces whatever has the name, so this looks first.
 * @param {string} name
 * @param {Schedule | undefined} seen
 */
async function ensureUnchanged(name, seen) {
  const stored = await unlessMissing(read.schedule(name));
  if (stored && !seen) throw new Error(`There is a schedule called ${name} already.`);
  if (seen && JSON.stringify(stored && settingsOf(stored)) !== JSON.stringify(settingsOf(seen))) {
    throw new Error("Nothing was done, since someone has changed or deleted this schedule meanwhile.");
  }
}

/** @param {Schedule} [schedule] */
function confirmSaving(schedule) {
  const form = new Form(schedule ? settingsOf(schedule) : { timezone: "UTC", input: "{}" });
  confirmAction({
    title: schedule ? `Edit schedule ${schedule.name}` : "New schedule",
    verb: "Save",
    body: () => [
      !schedule && form.line("name", "Name", NAME),
      form.line("flow", "Flow", { required: true }),
      form.line("cron", "Cron", { hint: "such as 0 9 * * MON-FRI", required: true }),
      form.line("timezone", "Time zone", { hint: "such as Europe/Paris", required: true }),
      form.text("input", "Input", { hint: "as JSON", required: true }),
    ],
    async prepare() {
      /** @type {[string, string][]} */
      const texts = ["flow", "cron", "timezone"].map((field) => [field, JSON.stringify(form.get(field).trim())]);
      const body = objectText([...texts, ["input", checkedJson(form.get("input"), "Input")]]);
      if (schedule && form.get("input").includes(MASK)) {
        throw new Error(
          `Its input has a secret, which is shown as ${MASK}. Put the value in its place, or that text would be saved.`,
        );
      }
      await ensureUnchanged(form.get("name"), schedule);
      return { method: "PUT", path: ["schedules", form.get("name")], body };
    },
    /** @param {Schedule} saved */
    finish: ({ name, nextTick }) => ({
      message: `Saved schedule ${name}. ${nextTick ? `It next ticks at ${timeText(nextTick)}.` : "It is off."}`,
    }),
  });
}

/** @param {Schedule} schedule */
function confirmPause({ name, paused }) {
  const verb = paused ? "Unpause" : "Pause";
  confirmAction({
    title: `${verb} schedule ${name}`,
    verb: `${verb} it`,
    body: () => h("p", paused ? "It starts runs again." : "It starts no more runs. Those that have begun go on."),
    prepare: () => ({ method: "POST", path: ["schedules", name, verb.toLowerCase()] }),
    /** @param {Schedule} after */
    finish: (after) => ({ message: `Schedule ${name} is now ${after.paused ? "paused" : "unpaused"}.` }),
  });
}

/** @param {Schedule} schedule */
function scheduleRow(schedule) {
  const { name, flow, cron, timezone, paused, nextTick } = schedule;
  const about = { about: name };
  const remove = () =>
    confirmDelete(`schedule ${name}`, "It starts no more runs. Those that have begun go on.", {
      path: ["schedules", name],
    });
  return row(
    name,
    [
      h(".row", h("strong", name), paused && badge("parked", "paused")),
      h(
        "p.soft",
        link(flow, ["flows", flow]),
        " · ",
        h("code", cron),
        ` ${timezone} · `,
        nextTick ? ["next at ", time(nextTick)] : "off",
      ),
      h("details", h("summary.soft", "Its input"), valueView("Input", schedule, "input", true)),
    ],
    session.canOperate && [
      button("Edit", () => confirmSaving(schedule), about),
      button(paused ? "Unpause" : "Pause", () => confirmPause(schedule), about),
      button("Delete", remove, about),
    ],
  );
}

/** @type {Page} */
export function schedulesPage(route) {
  const resource = new Resource(() => read.schedules(cursorOf(route)));
  const none = empty("No stored schedule", "A flow's own cron triggers are on its page.");
  return () => [
    heading("Schedules", undefined, session.canOperate && button("New schedule", () => confirmSaving())),
    resource.view(({ schedules, cursor }) => [list(schedules.map(scheduleRow), none), pager(route, cursor)]),
  ];
}
