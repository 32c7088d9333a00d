// The plug-ins that flows declare, and their owners.

import { effectBadges, functionList, uploadFacts } from "../flow/code.js";
import { h } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { Resource } from "../lib/load.js";
import { cursorOf, pager } from "../lib/paging.js";
import { read } from "../lib/read.js";
import { address } from "../lib/route.js";
import { session } from "../lib/session.js";
import { empty, facts, heading, joined, link, list, row, section } from "../lib/widgets.js";

const REFRESH_MS = 10_000;

/** An owner's token leads straight to its own. @param {string} name */
function pathTo(name) {
  return session.identity?.only?.split("/") ?? ["plugins", name];
}

/** @type {Page} */
export function pluginsPage() {
  const resource = new Resource(read.plugins, { everyMs: REFRESH_MS });
  /** @param {Api["DeclaredPlugins"]} declared */
  const draw = ({ plugins }) => {
    const rows = plugins.map(({ name, like, flows }) =>
      row(name, [h("strong", link(name, pathTo(name))), h("p.soft", `like ${like}`)], h("span.soft", flows.join(", "))),
    );
    return list(
      rows,
      empty("No flow declares a plug-in", "A plug-in lets each of your customers supply their own code for a step."),
    );
  };
  return () => [heading("Plug-ins"), resource.view(draw)];
}

/**
 * What an owner's code must be like.
 * @param {Api["PluginInfo"] | undefined} plugin
 * @returns {View}
 */
export function contractView(plugin) {
  if (!plugin) return h("p.soft", "No deployed flow declares this plug-in.");
  const { like, flows, origins, effects, functions } = plugin;
  return [
    facts([
      ["Default", like],
      [
        "Flows",
        flows.length > 0 && joined(flows.map((flow) => (session.canRead ? link(flow, ["flows", flow]) : flow))),
      ],
      ["Effects that it may have", effectBadges(effects)],
      ["Origins", origins.join(", ")],
    ]),
    section("Functions that it must have", functionList(functions)),
  ];
}

/** @type {Page} */
export function pluginPage(route) {
  const [, name] = route.path;
  const resource = new Resource(() => Promise.all([read.plugins(), read.owners(name, cursorOf(route))]), {
    everyMs: REFRESH_MS,
  });
  const form = new Form();
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    location.hash = address(["plugins", name, form.get("owner")]);
  };

  /** @param {[Api["DeclaredPlugins"], Api["PluginPage"]]} data */
  const draw = ([{ plugins }, page]) => {
    const rows = page.plugins.map((upload) =>
      row(
        upload.owner,
        [
          h("strong", link(upload.owner, ["plugins", name, upload.owner])),
          h("span.soft", ` version ${upload.version}`),
        ],
        uploadFacts(upload),
      ),
    );
    const finder = h(
      "form.filters",
      { onsubmit },
      form.line("owner", "Owner", { required: true }),
      h("button", "Open"),
    );
    return [
      contractView(plugins.find((plugin) => plugin.name === name)),
      section("Owners", finder, list(rows, empty("No owner has uploaded one")), pager(route, page.cursor)),
    ];
  };
  return () => [heading(`Plug-in ${name}`), resource.view(draw)];
}
