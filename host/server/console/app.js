// The frame of every page: which page an address leads to, and the header above it.

import { hasStatus } from "./lib/api.js";
import { drawDialog } from "./lib/dialog.js";
import { h, onRedraw, redraw, render } from "./lib/dom.js";
import { Resource, staleWarning } from "./lib/load.js";
import { read } from "./lib/read.js";
import { address, currentRoute, leavePage } from "./lib/route.js";
import { session } from "./lib/session.js";
import { clearToasts, toasts } from "./lib/toast.js";
import { button, empty, heading, link } from "./lib/widgets.js";
import { accessPage } from "./pages/access.js";
import { attentionPage } from "./pages/attention.js";
import { auditPage } from "./pages/audit.js";
import { blobsPage } from "./pages/blobs.js";
import { componentPage, componentsPage } from "./pages/components.js";
import { deployPage } from "./pages/deploy.js";
import { eventsPage } from "./pages/events.js";
import { flowPage } from "./pages/flow.js";
import { flowsPage } from "./pages/flows.js";
import { keyPage, keysPage } from "./pages/keys.js";
import { ownerPage } from "./pages/owner.js";
import { pluginPage, pluginsPage } from "./pages/plugins.js";
import { queuesPage } from "./pages/queues.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { schedulesPage } from "./pages/schedules.js";
import { signInPage } from "./pages/sign-in.js";
import { uploadPage } from "./pages/upload.js";
import { usagePage } from "./pages/usage.js";

/**
 * @typedef {object} Section
 * @property {string} name The first segment of its addresses.
 * @property {string} title
 * @property {Page[]} pages By how many segments follow.
 * @property {() => boolean} isAllowed
 * @property {string} [under] The section whose tab it shares.
 */

const readers = () => session.canRead;
const admins = () => session.isAdmin;
const allButOwners = () => !session.identity?.only;

/** @type {Section[]} */
const SECTIONS = [
  { name: "attention", title: "Attention", pages: [attentionPage], isAllowed: readers },
  { name: "runs", title: "Runs", pages: [runsPage, runPage], isAllowed: readers },
  { name: "flows", title: "Flows", pages: [flowsPage, flowPage], isAllowed: readers },
  { name: "components", title: "Components", pages: [componentsPage, componentPage], isAllowed: allButOwners },
  { name: "plugins", title: "Plug-ins", pages: [pluginsPage, pluginPage, ownerPage], isAllowed: () => true },
  { name: "queues", title: "Queues", pages: [queuesPage], isAllowed: readers },
  { name: "schedules", title: "Schedules", pages: [schedulesPage], isAllowed: readers },
  { name: "events", title: "Events", pages: [eventsPage], isAllowed: readers },
  { name: "keys", title: "Keys", pages: [keysPage, keyPage], isAllowed: readers },
  { name: "blobs", title: "Blobs", pages: [blobsPage], isAllowed: readers },
  { name: "usage", title: "Usage", pages: [usagePage], isAllowed: readers },
  { name: "access", title: "Access", pages: [accessPage], isAllowed: admins },
  { name: "audit", title: "Audit", pages: [auditPage], isAllowed: admins },
  { name: "deploy", title: "Deploy", pages: [deployPage], isAllowed: admins, under: "flows" },
  {
    name: "upload",
    title: "Upload",
    pages: [uploadPage],
    isAllowed: () => session.canUpload && allButOwners(),
    under: "components",
  },
];

const frame = document.body.appendChild(document.createElement("div"));
/** Each visit has its own `number`, so that no element of one page is reused for another. */
let visit = { number: 0, tab: "", draw: /** @type {() => View} */ (() => undefined) };

/**
 * @param {string} title
 * @param {string} tab
 * @param {() => () => View} create
 */
function show(title, tab, create) {
  leavePage();
  visit = { number: visit.number + 1, tab, draw: create() };
  document.title = `${title} · Stepbox`;
  drawAll();
  scrollTo(0, 0);
}

/** @type {Page} */
function unknownPage() {
  return () => [
    heading("No such page"),
    empty("There is nothing here, or not for your role", link("Go to the first page", [])),
  ];
}

function showRoute() {
  if (!session.identity) return;
  const route = currentRoute();
  const allowed = SECTIONS.filter((section) => section.isAllowed());
  if (route.path.length === 0) route.path = [allowed[0].name];
  const section = allowed.find(({ name }) => name === route.path[0]);
  const page = section?.pages[route.path.length - 1] ?? unknownPage;
  const title = route.path.slice(1).join("/") || section?.title || "No such page";
  show(title, section?.under ?? route.path[0], () => page(route));
}

/** @param {string} why */
function showSignIn(why) {
  clearToasts();
  show("Sign in", "", () => signInPage(why, showRoute));
  document.querySelector("input")?.focus();
}

/** @param {Api["Identity"]} identity */
function header({ tenant, role, only }) {
  const tabs = SECTIONS.filter((section) => !section.under && section.isAllowed()).map(({ name, title }) =>
    h("a", { href: address([name]), "aria-current": name === visit.tab && "page" }, title),
  );
  return h(
    "header",
    h("button.skip", { onclick: () => document.querySelector("main")?.focus() }, "Skip to the page"),
    h("span.brand", h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "Stepbox"),
    h(
      "span.row",
      h("span.soft", h("strong", tenant), ` · ${only ?? role}`),
      button("Sign out", () => session.signOut()),
    ),
    h("nav", { "aria-label": "Sections" }, tabs),
  );
}

function drawAll() {
  const page = h("main", { key: visit.number, tabindex: -1 }, staleWarning(), visit.draw());
  const hadFocus = frame.contains(document.activeElement);
  const previous = frame.querySelector("main");
  render(frame, [session.identity && header(session.identity), page, toasts()]);
  drawDialog();
  // For a new page, and when what had the focus is gone, the keyboard goes on from the top of the page.
  const main = frame.querySelector("main");
  if (main !== previous || (hadFocus && document.activeElement === document.body)) main?.focus({ preventScroll: true });
}

/** Without a token too, since an embedder may have its own sign-in. Only a refusal leads to the sign-in page. */
async function identify() {
  try {
    session.begin(await read.identity());
    showRoute();
  } catch (error) {
    if (!hasStatus(error, 401, 403)) throw error;
    showSignIn(session.token ? "Your token no longer works. It may have been revoked." : "");
  }
}

onRedraw(drawAll);
session.onEnd = showSignIn;
addEventListener("hashchange", showRoute);
if (!session.token) await session.borrowToken();
show("Connecting", "", () => {
  const identifying = new Resource(identify, { everyMs: null });
  return () => [heading("Stepbox"), identifying.view(() => undefined)];
});
redraw();
