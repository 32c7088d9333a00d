// Components: what each upload can do, and which flows pin it.

import { codeSections, uploadFacts } from "../flow/code.js";
import { confirmDelete } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { Resource } from "../lib/load.js";
import { read } from "../lib/read.js";
import { address } from "../lib/route.js";
import { session } from "../lib/session.js";
import { download } from "../lib/values.js";
import { badge, button, empty, heading, joined, link, linkButton, list, notice, row, section } from "../lib/widgets.js";

const REFRESH_MS = 10_000;

/** @type {Page} */
export function componentsPage() {
  const resource = new Resource(read.components, { everyMs: REFRESH_MS });
  /** @param {Api["ComponentList"]} list */
  const draw = ({ components }) => {
    const rows = [...Map.groupBy(components, ({ name }) => name)].map(([name, [newest]]) =>
      row(
        name,
        [h("strong", link(name, ["components", name])), h("span.soft", ` version ${newest.version}`)],
        uploadFacts(newest),
      ),
    );
    return list(
      rows,
      empty("No component yet", h("code", "stepbox new NAME --lang typescript"), " makes a project for one."),
    );
  };
  return () => [
    heading("Components", undefined, session.canUpload && linkButton("Upload", ["upload"])),
    resource.view(draw),
  ];
}

/**
 * @param {Api["Component"]} upload
 * @param {number} shownVersion
 * @param {Api["FlowVersion"][] | undefined} flows
 */
function uploadRow(upload, shownVersion, flows) {
  const { name, version, digest } = upload;
  const pinning = flows?.filter((flow) => Object.values(flow.components).includes(digest));
  const links = pinning?.map((flow) =>
    link(`${flow.name} version ${flow.version}`, ["flows", flow.name], { version: flow.version }),
  );
  const title =
    version === shownVersion
      ? h("strong", `Version ${version}`)
      : link(`Version ${version}`, ["components", name], { version });
  const save = () => download(`${name}-${version}`, ["components", name, "code"], { version });
  const pins = links && h("p.soft", links.length > 0 ? ["Pinned by ", joined(links)] : "No flow pins it.");
  return row(version, [title, pins], uploadFacts(upload), button("Download", save, { about: `version ${version}` }));
}

/** @type {Page} */
export function componentPage({ path: [, name], query }) {
  const readAll = () =>
    Promise.all([read.component(name, query.get("version")), session.canRead ? read.flows() : undefined]);
  const resource = new Resource(readAll, { everyMs: REFRESH_MS });
  const remove = () =>
    confirmDelete(
      `component ${name}`,
      "Every version is gone for good. This is refused while a flow pins one.",
      { path: ["components", name] },
      address(["components"]),
    );

  /** @param {[Api["ComponentDetails"], Api["FlowList"] | undefined]} data */
  const draw = ([component, deployed]) => {
    const newest = component.versions[0].version;
    return [
      heading(
        name,
        [badge(component.class), h("span.soft", `version ${component.version}`)],
        [
          session.canUpload && linkButton("Upload a new version", ["upload"], { name }),
          session.isAdmin && button("Delete", remove),
        ],
      ),
      component.version !== newest &&
        notice("plain", "This is an earlier upload. ", link(`Show version ${newest}`, ["components", name])),
      codeSections(component),
      section(
        "Uploads",
        list(component.versions.map((upload) => uploadRow(upload, component.version, deployed?.flows))),
      ),
    ];
  };
  return () => [!resource.data && heading(name), resource.view(draw)];
}
