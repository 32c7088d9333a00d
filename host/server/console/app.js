// Signing in, and which page is shown. A page is a function that loads its data, and one that draws it.

import { get, session, setToken } from "./api.js";
import { attention } from "./attention.js";
import { component, components } from "./components.js";
import { empty, h, link } from "./dom.js";
import { flow, flows } from "./flows.js";
import { form, labelled } from "./form.js";
import { run } from "./run.js";
import { runs } from "./runs.js";

/** By the first part of the address: its title, its list, and its page for one thing. */
const SECTIONS = {
  attention: ["Attention", attention],
  runs: ["Runs", runs, run],
  flows: ["Flows", flows, flow],
  components: ["Components", components, component],
};
const [top, trouble, main] = ["top", "trouble", "page"].map((id) => document.getElementById(id));
const brand = () => h("span.brand", h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "Stepbox");
let leave = new AbortController();

function signIn() {
  leave.abort();
  setToken(null);
  session.role = "";
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const enter = async () => {
    setToken(token.value.trim());
    const unknown = (error) => Promise.reject(error.status === 401 ? new Error("No tenant's policy lists this token.") : error);
    Object.assign(session, await get(["whoami"]).catch(unknown));
    show();
  };
  const help = h("p.soft", h("code", "stepbox token >> TENANT.toml"), " makes one. Its role applies here.");
  top.replaceChildren();
  main.replaceChildren(h(".card.sign-in", brand(), h("h1", "Sign in"), form([labelled("Token", token), help], "Sign in", enter)));
  token.focus();
}

/** Replaces the page, and keeps what was open or had the focus. */
function redraw(content) {
  const [focused, folds] = [document.activeElement?.id, [...main.querySelectorAll("details[id]")]];
  main.replaceChildren(h("div", content));
  for (const { id, open } of folds) document.getElementById(id)?.toggleAttribute("open", open);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function show() {
  if (!session.role) return;
  leave.abort();
  leave = new AbortController();
  const [{ signal }, address] = [leave, new URL(location.hash.slice(1) || "/", "http://console")];
  const sections = Object.keys(SECTIONS).filter((name) => session.role !== "author" || name === "components");
  const [, asked, name] = address.pathname.split("/");
  const section = sections.includes(asked) ? asked : sections[0];
  const [title, all, one] = SECTIONS[section];
  const page = (name && asked === section && one) || all;

  const tab = (key) => h("a", { href: `#/${key}`, "aria-current": key === section && "page" }, SECTIONS[key][0]);
  const who = h("span.row", h("span.soft", `${session.tenant} · ${session.role}`), h("button", { click: signIn }, "Sign out"));
  top.replaceChildren(brand(), h("nav", sections.map(tab)), who);
  document.title = `${name ?? title} · Stepbox`;

  let [drawn, newest] = [undefined, 0];
  const refresh = async () => {
    const turn = ++newest;
    try {
      const data = await page.load(name, Object.fromEntries(address.searchParams));
      const text = JSON.stringify(data);
      if (signal.aborted || turn !== newest) return;
      trouble.hidden = true;
      if (text !== drawn) redraw(page.draw(data));
      if (drawn === undefined) main.focus({ preventScroll: true });
      drawn = text;
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return signIn();
      if (drawn === undefined) return redraw(empty("This cannot be shown", h("p", error.message), link(section, `Back to ${title}`)));
      [trouble.textContent, trouble.hidden] = [`This page may be out of date: ${error.message}`, false];
    }
  };
  // What someone is choosing or typing is not drawn over.
  const isInUse = () => document.querySelector("dialog, main :checked:not(option), main form:focus-within");
  const timer = setInterval(() => page.isLive && !document.hidden && !isInUse() && refresh(), 3000);
  signal.addEventListener("abort", () => clearInterval(timer));
  addEventListener("stale", refresh, { signal });
  scrollTo(0, 0);
  refresh().then(() => page.watch?.(name, refresh, signal));
}

addEventListener("hashchange", show);
get(["whoami"]).then((identity) => Object.assign(session, identity) && show(), signIn);
