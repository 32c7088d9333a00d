// Storing a file as a blob, and fetching one by its digest. A run's page has the blobs in its values.

import { Action } from "../lib/action.js";
import { h } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { session } from "../lib/session.js";
import { blobUpload } from "../lib/typed.js";
import { downloadBlob, textView } from "../lib/values.js";
import { heading, section } from "../lib/widgets.js";

/** @type {Page} */
export function blobsPage() {
  const form = new Form();
  let handle = "";
  const forgetHandle = () => {
    handle = "";
  };
  const upload = new Action({
    verb: "Upload",
    isReusable: true,
    prepare() {
      const file = form.chosenFile("file");
      if (!file) throw new Error("Choose a file.");
      return blobUpload(file);
    },
    /** @param {Api["BlobHandle"]} stored */
    finish(stored) {
      handle = JSON.stringify(stored);
      return {};
    },
  });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    downloadBlob(form.get("digest").trim());
  };
  return () => [
    heading("Blobs"),
    h("p.soft", "A blob is stored bytes, which runs pass around by a handle. One that no run uses is kept for a day."),
    session.canOperate &&
      section(
        "Upload",
        h(
          ".card.pad",
          upload.view(form.file("file", "File", { required: true, onChange: forgetHandle })),
          h("div", { role: "status" }, textView("Its handle", handle)),
        ),
      ),
    section(
      "Download",
      h(
        "form.card.pad",
        { onsubmit },
        form.line("digest", "Digest", { hint: "sha256:…", required: true }),
        h("button", "Download"),
      ),
    ),
  ];
}
