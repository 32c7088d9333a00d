// What components and plug-ins share: their functions and versions, and the form that chooses new code.

import { h } from "../lib/dom.js";
import { shortDigest, size, time } from "../lib/format.js";
import { badge, empty, list, notice, section } from "../lib/widgets.js";
import { difference, differenceView } from "./changes.js";

/** @import { Form } from "../lib/form.js" */
/** @import { Editor } from "./editor.js" */

const SCRIPT_EXTENSION = /\.(ts|js|py)$/;

/** @param {Api["FunctionInfo"]} info */
function signatureOf({ interface: within, name, params, output, error }) {
  const parameters = params.map((param) => `${param.name}: ${param.type}`).join(", ");
  return `${within ? `${within}#` : ""}${name}(${parameters}) → ${error ? `result<${output}, ${error}>` : output}`;
}

/** @param {Api["FunctionInfo"][]} functions */
export function functionList(functions) {
  const rows = functions.map((info) =>
    h(".pad", h("code", signatureOf(info)), info.reason && h("p.soft", `Not callable: ${info.reason}`)),
  );
  return list(rows, empty("It exports none"));
}

/**
 * @param {Api["ComponentInfo"] | null} before
 * @param {Api["ComponentInfo"]} after
 * @returns {View}
 */
export function codeChanges(before, after) {
  const signatures = (/** @type {Api["ComponentInfo"] | null} */ info) => info?.functions.map(signatureOf) ?? [];
  return [
    before &&
      before.class !== after.class &&
      notice("parked", `Its class changes from ${before.class} to ${after.class}.`),
    differenceView("Effects", difference(before?.effects ?? [], after.effects)),
    differenceView("Functions", difference(signatures(before), signatures(after))),
  ];
}

/** @param {string[]} effects */
export function effectBadges(effects) {
  return h(".row", effects.length > 0 ? effects.map((effect) => badge("plain", effect)) : "None.");
}

/** @param {Api["ComponentInfo"]} info */
export function codeSections(info) {
  const meaning =
    info.class === "writes"
      ? "It writes, so it cannot have or be a fallback."
      : "It is effect-free, so it can have or be a fallback.";
  return [
    section("Effects", h(".card.pad", effectBadges(info.effects), h("p.soft", meaning))),
    section("Functions", functionList(info.functions)),
  ];
}

/** @param {Api["Component"]} upload */
export function uploadFacts({ digest, size: bytes, uploadedAt }) {
  return h("span.soft", h("code", shortDigest(digest)), ` · ${size(bytes)} · `, time(uploadedAt));
}

/** @type {Record<string, string>} */
export const CODE_DEFAULTS = { source: "file", language: ".ts" };

/**
 * A file, or the text of a script.
 * @param {Form} form
 * @param {Editor} editor
 * @param {() => void} [onFile]
 * @returns {View}
 */
export function codeFields(form, editor, onFile) {
  const isFile = form.get("source") === "file";
  return [
    form.radios("source", "Where is the code?", [
      ["file", "In a file"],
      ["text", "I will type or paste a script"],
    ]),
    // It stays in the document, since only the user can put a file into it.
    h(
      "div",
      { hidden: !isFile },
      form.file("file", "File", {
        hint: "a component, a script or a script's tar archive",
        required: isFile,
        onChange: onFile,
      }),
    ),
    !isFile && [
      form.select("language", "Language", [
        [".ts", "TypeScript"],
        [".js", "JavaScript"],
        [".py", "Python"],
      ]),
      editor.codeField("The script"),
    ],
  ];
}

/**
 * A file is read now, so that what is stored is what was checked, even if the file is built again meanwhile.
 * @param {Form} form
 * @returns {Promise<{ body: string | Blob, extension: string }>} The extension is that of a script, and else empty.
 */
export async function chosenCode(form) {
  const file = form.chosenFile("file");
  if (form.get("source") !== "file" || !file) return { body: form.get("text"), extension: form.get("language") };
  return { body: new Blob([await file.arrayBuffer()]), extension: file.name.match(SCRIPT_EXTENSION)?.[0] ?? "" };
}
