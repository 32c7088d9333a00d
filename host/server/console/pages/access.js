// The tenant's stored tokens and secrets.

import { confirmAction, confirmDelete } from "../lib/dialog.js";
import { h, redraw } from "../lib/dom.js";
import { Form, plainChoices } from "../lib/form.js";
import { time } from "../lib/format.js";
import { Resource } from "../lib/load.js";
import { cursorOf, pager } from "../lib/paging.js";
import { read } from "../lib/read.js";
import { badge, button, empty, heading, list, notice, preformatted, row, section } from "../lib/widgets.js";

const ROLES = ["viewer", "operator", "author", "admin"];

/** @param {(token: Api["NewToken"]) => void} onMade */
function confirmToken(onMade) {
  const form = new Form({ role: "viewer" });
  const only = () => (form.get("role") === "author" && form.get("only") ? `plugins/${form.get("only")}` : undefined);
  confirmAction({
    title: "New token",
    verb: "Make it",
    ifLost: "Its secret cannot be had again. If it shows in the list, revoke it, and then make another.",
    body: () => [
      form.line("name", "Name", { hint: "what histories and the audit log call its holder", required: true }),
      form.select("role", "Role", plainChoices(ROLES)),
      form.get("role") === "author" && form.line("only", "Only for the plug-in", { hint: "name/owner, optional" }),
    ],
    prepare: () => ({
      method: "POST",
      path: ["tokens"],
      body: JSON.stringify({ name: form.get("name"), role: form.get("role"), only: only() }),
    }),
    /** @param {Api["NewToken"]} token */
    finish(token) {
      onMade(token);
      return { message: `Made the token ${token.name}.` };
    },
  });
}

/** @param {Api["Token"]} token */
function confirmRevoking({ id, name, role }) {
  confirmAction({
    title: `Revoke the token ${name}`,
    verb: "Revoke it",
    isDangerous: true,
    body: () => h("p", `This ${role} token, whose id is `, h("code", id), ", stops working at once."),
    prepare: () => ({ method: "DELETE", path: ["tokens", id] }),
    finish: () => ({ message: `Revoked the token ${name}.` }),
  });
}

/** @param {Api["Token"]} token */
function tokenRow(token) {
  const { id, name, role, only, createdAt } = token;
  return row(
    id,
    [h(".row", h("strong", name), badge("plain", only ?? role)), h("p.soft", h("code", id), " · ", time(createdAt))],
    button("Revoke", () => confirmRevoking(token), { about: name }),
  );
}

/** @param {string} [existing] The name of the secret to replace. */
function confirmSecret(existing) {
  const form = new Form({ name: existing ?? "" });
  confirmAction({
    title: existing ? `Replace secret ${existing}` : "New secret",
    verb: "Save",
    body: () => [
      !existing && form.line("name", "Name", { required: true }),
      form.text("value", "Value", { hint: "it is never shown again", required: true }),
    ],
    async prepare() {
      const name = form.get("name");
      if (!existing && (await read.secrets()).secrets.some((secret) => secret.name === name))
        throw new Error(`There is a secret called ${name} already.`);
      return { method: "PUT", path: ["secrets", name], body: form.get("value") };
    },
    finish: () => ({ message: `Saved secret ${form.get("name")}.` }),
  });
}

/** @param {Api["Secret"]} secret */
function secretRow({ name, updatedAt }) {
  const remove = () => confirmDelete(`secret ${name}`, "Steps that need it will fail.", { path: ["secrets", name] });
  return row(
    name,
    [h("strong", name), h("p.soft", time(updatedAt))],
    button("Replace", () => confirmSecret(name), { about: name }),
    button("Delete", remove, { about: name }),
  );
}

/** @type {Page} */
export function accessPage(route) {
  const tokens = new Resource(() => read.tokens(cursorOf(route)));
  const secrets = new Resource(read.secrets);
  /** @type {Api["NewToken"][]} */
  const made = [];
  const showToken = (/** @type {Api["NewToken"]} */ token) => {
    made.push(token);
    redraw();
  };
  return () => [
    heading("Access", undefined, [
      button("New token", () => confirmToken(showToken)),
      button("New secret", () => confirmSecret()),
    ]),
    made.map(({ name, token }) =>
      notice(
        "completed",
        `Copy the token ${name} now. It is shown only until you leave this page.`,
        preformatted(token),
      ),
    ),
    section(
      "Tokens",
      tokens.view((page) => [
        list(page.tokens.map(tokenRow), empty("No stored token", "Those in the tenant's policy are not listed here.")),
        pager(route, page.cursor),
      ]),
    ),
    section(
      "Secrets",
      secrets.view((page) => list(page.secrets.map(secretRow), empty("No stored secret"))),
    ),
  ];
}
