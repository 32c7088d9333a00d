// What a deploy, an upload or a rollback would change, and the checker's findings at their lines.

import { h } from "../lib/dom.js";
import { shortDigest } from "../lib/format.js";
import { badge, button } from "../lib/widgets.js";

const SHOWN_CHANGES = 50;

/**
 * @param {string[]} before
 * @param {string[]} after
 * @returns {Api["Difference"]}
 */
export function difference(before, after) {
  return {
    added: after.filter((item) => !before.includes(item)),
    removed: before.filter((item) => !after.includes(item)),
  };
}

/**
 * @param {string} title
 * @param {Api["Difference"]} difference
 */
export function differenceView(title, { added, removed }) {
  /** @type {(items: string[], tone: string, word: string) => View} */
  const lines = (items, tone, word) => [
    items.slice(0, SHOWN_CHANGES).map((item) => h("li", badge(tone, word), ` ${item}`)),
    items.length > SHOWN_CHANGES && h("li", badge(tone, word), ` and ${items.length - SHOWN_CHANGES} more`),
  ];
  const isSame = added.length + removed.length === 0;
  return h(
    "section",
    h("h3", title),
    isSame ? h("p.soft", "No change.") : h("ul.calls", lines(added, "parked", "new"), lines(removed, "plain", "gone")),
  );
}

/**
 * @param {{ flows: object }} flow
 * @returns {[alias: string, pin: [name: string, version: number]][]}
 */
export function childrenOf({ flows }) {
  return Object.entries(flows);
}

/**
 * In the form that a deploy takes.
 * @param {Api["FlowPreview"] | Api["FlowInfo"]} flow
 */
export function pinsOf(flow) {
  const components = Object.entries(flow.components).map(([alias, digest]) => `${alias}=${digest}`);
  return [...components, ...childrenOf(flow).map(([alias, [name, version]]) => `${alias}=${name}@${version}`)];
}

/**
 * @param {Api["FlowPreview"]} preview
 * @param {Api["FlowInfo"] | null} newest
 * @returns {View}
 */
export function previewView(preview, newest) {
  const shown = (/** @type {string[]} */ pins) => pins.map((pin) => pin.replace(/sha256:\w+/, shortDigest));
  return [
    differenceView("Effects", preview.effects),
    differenceView("Endings", preview.endings),
    !preview.endingsAreComplete &&
      h("p.problem.parked", "Not all endings could be found, so this may have too many or too few."),
    differenceView("Pinned code", difference(shown(newest ? pinsOf(newest) : []), shown(pinsOf(preview)))),
    diagnosticsView(preview.diagnostics),
  ];
}

/**
 * @param {Api["Diagnostic"][]} diagnostics
 * @param {{ text: string, goTo?: (line: number, column: number) => void }} [source] What they are about.
 */
export function diagnosticsView(diagnostics, source) {
  const lines = source?.text.split("\n") ?? [];
  return diagnostics.map(({ severity, code, message, help, line, column }) => {
    const excerpt =
      line && lines[line - 1] !== undefined ? `${lines[line - 1]}\n${" ".repeat((column ?? 1) - 1)}^` : "";
    const jump =
      line && source?.goTo ? button(`Go to line ${line}`, () => source.goTo?.(line, column ?? 1)) : undefined;
    return h(
      `.notice.${severity === "error" ? "failed" : "parked"}`,
      h(".row", h("strong.grow.prompt", line ? `Line ${line}: ` : "", message), h("span.soft", code), jump),
      excerpt && h("pre.excerpt", { tabindex: 0 }, excerpt),
      h("p.soft", help),
    );
  });
}
