// Forms: fields made from a WIT type, and dialogs that ask before they act.

import { parse } from "./api.js";
import { h } from "./dom.js";

export const labelled = (label, control, hint) =>
  h("label.field", h("span", label, hint && h("span.soft", ` ${hint}`)), control);

function control({ name, choices, isText, hint, required }) {
  if (choices.length) return h("select", { name, required }, ["", ...choices].map((choice) => h("option", choice)));
  const isShort = isText || /^(option<)?[usf]\d+>?( = |$)/.test(hint);
  return h(isShort ? "input" : "textarea", { name, required, spellcheck: "false", autocomplete: "off" });
}

/** The controls of a form that the API describes, and a function that reads their value. */
export function fields({ isRecord, fields }) {
  const controls = fields.map(control);
  const value = ({ name, isText, optional, hasDefault }, text) => {
    if (text === "" && hasDefault) return undefined;
    if (text === "" && optional) return null;
    try {
      return isText ? text : parse(text);
    } catch {
      throw new Error(`${name} is not valid JSON. Text needs double quotes there.`);
    }
  };
  const read = () => {
    const entries = fields.map((field, n) => [field.name, value(field, controls[n].value)]);
    return isRecord ? Object.fromEntries(entries) : entries[0][1];
  };
  return [fields.map((field, n) => labelled(field.name, controls[n], field.hint)), read];
}

export const jsonField = (name) =>
  fields({ isRecord: false, fields: [{ name, hint: "json", choices: [], optional: true }] });

/** A form that runs `act`, and shows why if that fails. */
export function form(children, verb, act, ...buttons) {
  const [problem, button] = [h("p.problem.error", { role: "alert" }), h("button.primary", verb)];
  const submit = async (event) => {
    event.preventDefault();
    [problem.textContent, button.disabled] = ["", true];
    try {
      await act();
    } catch (error) {
      problem.textContent = error.message;
    }
    button.disabled = false;
  };
  return h("form", { submit }, children, problem, h(".row", button, buttons));
}

/** Asks in a dialog. Once `act` has succeeded it closes, and the page is read again. */
export function ask(title, children, verb, act) {
  const close = h("button", { type: "button", click: () => dialog.close() }, "Close");
  const done = async () => {
    await act();
    dialog.close();
  };
  const gone = () => {
    dialog.remove();
    dispatchEvent(new Event("stale"));
  };
  const dialog = h("dialog", { close: gone, "aria-label": title }, h("h2", title), form(children, verb, done, close));
  document.body.append(dialog);
  dialog.showModal();
}
