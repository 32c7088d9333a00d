// Deploys a flow from its text.

import { pinsOf, previewView } from "../flow/changes.js";
import { Editor } from "../flow/editor.js";
import { confirmAction } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { address } from "../lib/route.js";
import { button, heading, link, notice } from "../lib/widgets.js";

const EXAMPLE = `format: 2
name: hello
input: { name: string }
steps:
  - id: greet
    set: { greeting: "Hello, {input.name}!" }
`;

/**
 * @param {Form} form
 * @param {Api["FlowInfo"] | null} original The version that the text began as.
 */
async function check(form, original) {
  const text = form.get("text");
  const preview = await read.flowPreview(text);
  const { name, replaces } = preview;
  const newest = replaces ? await read.flow(name, replaces) : null;
  const isUnseen = newest && (newest.name !== original?.name || newest.version !== original.version);
  const consent = new Form();
  return () =>
    confirmAction({
      title: replaces ? `Replace version ${replaces} of ${name}` : `Deploy the new flow ${name}`,
      verb: "Deploy",
      body: () => [
        isUnseen &&
          notice(
            "parked",
            `Your text did not begin as version ${replaces} of ${name}, and replaces all of it.`,
            consent.checkbox("replace", `Replace version ${replaces} all the same`, { required: true }),
          ),
        h("p", "New runs get this version. Runs under way keep theirs."),
        previewView(preview, text, newest),
      ],
      // With these, what is deployed is what was reviewed, or else nothing.
      prepare: () => ({
        method: "PUT",
        path: ["flows", name],
        query: { pin: pinsOf(preview), ifVersion: replaces ?? 0 },
        body: text,
      }),
      /** @param {Api["FlowInfo"]} flow */
      finish({ version }) {
        form.discardDraft();
        const message =
          version === replaces
            ? `Nothing has changed, so ${name} stays at version ${version}.`
            : `Deployed ${name} as version ${version}.`;
        return { message, next: address(["flows", name]) };
      },
    });
}

/** @type {Page} */
export function deployPage({ query }) {
  const name = query.get("flow");
  const resource = new Resource(
    async () => {
      const original = name ? await read.flow(name, query.get("version")) : null;
      const form = new Form({ text: original?.source ?? EXAMPLE }, `deploy ${name} ${original?.version}`);
      return { form, editor: new Editor(form, () => check(form, original)) };
    },
    { everyMs: null },
  );
  return () => [
    heading(name ? `Edit ${name}` : "Deploy a flow"),
    h(
      "p.soft.total",
      "Each name under components is pinned to the newest ",
      link("upload", ["components"]),
      " of that name. No path is opened.",
    ),
    resource.view(({ form, editor }) => [
      form.isRestored &&
        notice(
          "parked",
          "This is the text that you typed earlier, and did not deploy. ",
          button("Discard it", () => form.reset()),
        ),
      editor.view(editor.codeField("The flow, in YAML")),
    ]),
  ];
}
