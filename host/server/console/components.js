// Components: uploading one, what it can do, and which flows pin it.

import { call, get, session } from "./api.js";
import { badge, compact, empty, h, link, list, time, to, toast } from "./dom.js";
import { ask, labelled } from "./form.js";

function uploadButton(given) {
  const click = () => {
    const name = h("input", { required: true, value: given, pattern: "[A-Za-z0-9_\\-]{1,64}" });
    const suggest = () => {
      name.value ||= file.files[0].name.replace(/\.\w+$/, "");
    };
    const file = h("input", { type: "file", required: true, accept: ".wasm,.wat", change: suggest });
    const upload = async () => {
      toast("Compiling. A Python or JavaScript component takes some seconds.");
      const { version } = await call("PUT", ["components", name.value], { body: file.files[0] });
      toast(`Uploaded ${name.value} as version ${version}.`);
      location.hash = to(`components/${name.value}`);
    };
    const note = h("p.soft", "Deployed flows keep the uploads that they have pinned.");
    ask("Upload a component", [labelled("File", file), labelled("Name", name, "as flows call it"), note], "Upload", upload);
  };
  return ["admin", "author"].includes(session.role) && h("button.primary", { click }, given ? "Upload a new version" : "Upload");
}

const facts = ({ version, size, uploadedAt }) => h("span.soft", `version ${version} · ${compact(size)}B · `, time(uploadedAt));

export const components = {
  load: () => get(["components"]),
  draw({ components }) {
    const row = ([name, [newest]]) => h(".pad.row", h("strong.grow", link(`components/${name}`, name)), facts(newest));
    const none = empty("No component yet", h("code", "stepbox new NAME --lang rust"), " makes a project that builds one.");
    const rows = [...Map.groupBy(components, ({ name }) => name)].map(row);
    return [h(".row", h("h1.grow", "Components"), uploadButton()), h(".below", rows.length ? list(rows) : none)];
  },
};

function signature({ name, params, output, error, reason }) {
  const shown = `(${params.map((param) => `${param.name}: ${param.type}`).join(", ")}) → ${error ? `result<${output}, ${error}>` : output}`;
  return h(".pad", h("code", h("strong", name), !reason && shown), reason && h("p.soft", `Not callable: ${reason}`));
}

export const component = {
  // An author may not read flows.
  load: async (name) => ({ ...(await get(["components", name])), ...(session.role !== "author" && (await get(["flows"]))) }),
  draw({ name, effects, functions, versions, flows, ...info }) {
    const upload = (each) => {
      const pinning = flows?.filter((flow) => Object.values(flow.components).includes(each.digest));
      const links = pinning?.map((flow) => link(`flows/${flow.name}`, `${flow.name} v${flow.version}`, { version: flow.version }));
      return h(".pad", h(".row", h("code.grow", each.digest.slice(0, 19)), facts(each)), links && h("p.row.soft", links.length ? ["Pinned by", links] : "No flow pins it."));
    };
    const meaning = info.class === "writes" ? "It writes, so it cannot have or be a fallback." : "It is effect-free, so it can have or be a fallback.";
    return [
      h(".row", h(".row.grow", h("h1", name), badge(info.class)), uploadButton(name)),
      [h("h2", "Effects"), h(".card.pad", h(".row", effects.length ? effects.map((effect) => badge("plain", effect)) : "None."), h("p.soft", meaning))],
      [h("h2", "Functions"), functions.length ? list(functions.map(signature)) : empty("It exports none")],
      [h("h2", "Uploads"), list(versions.map(upload))],
    ];
  },
};
