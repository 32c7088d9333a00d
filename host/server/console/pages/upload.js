// Uploads a component or a script, from a file or from its text.

import { CODE_DEFAULTS, chosenCode, codeChanges, codeFields } from "../flow/code.js";
import { Editor } from "../flow/editor.js";
import { UPLOAD_SECONDS, unlessMissing } from "../lib/api.js";
import { confirmAction } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { Form, NAME } from "../lib/form.js";
import { read } from "../lib/read.js";
import { address } from "../lib/route.js";
import { heading } from "../lib/widgets.js";

/** @param {Form} form */
async function check(form) {
  const name = form.get("name");
  const { body, extension } = await chosenCode(form);
  const preview = await read.componentPreview(name + extension, body);
  const newest = await unlessMissing(read.component(name));
  return () =>
    confirmAction({
      title: newest ? `Replace version ${newest.version} of ${name}` : `Upload the new component ${name}`,
      verb: "Upload",
      body: () => [
        codeChanges(newest, preview),
        h("p.below", "No flow's endings change: each keeps the upload that it has pinned until it is deployed again."),
        h("p.soft", "A large component takes some seconds to compile."),
      ],
      prepare: () => ({
        method: "PUT",
        path: ["components", name + extension],
        query: { ifVersion: newest?.version ?? 0 },
        body,
        seconds: UPLOAD_SECONDS,
      }),
      /** @param {Api["ComponentDetails"]} component */
      finish({ version }) {
        form.discardDraft();
        return { message: `Uploaded ${name} as version ${version}.`, next: address(["components", name]) };
      },
    });
}

/** @type {Page} */
export function uploadPage({ query }) {
  const given = query.get("name");
  const form = new Form({ ...CODE_DEFAULTS, name: given ?? "" }, `upload ${given}`);
  const editor = new Editor(form, () => check(form));
  // A name is chosen for one file, so another file brings its own.
  const nameAfterFile = () => {
    const file = form.chosenFile("file");
    if (file && !given) form.set("name", file.name.replace(/\.\w+$/, ""));
  };
  return () => [
    heading(given ? `Upload a new version of ${given}` : "Upload a component or a script"),
    editor.view(
      [codeFields(form, editor, nameAfterFile), !given && form.line("name", "Name", NAME)],
      form.get("source") === "text",
    ),
  ];
}
