// What a deploy, an upload or a rollback would change, and the checker's findings at their lines.

import { h } from "../lib/dom.js";
import { shortDigest } from "../lib/format.js";
import { badge, button } from "../lib/widgets.js";

const SHOWN_CHANGES = 200;
const UNFOLDED_CHANGES = 10;

/**
 * @param {string[]} before
 * @param {string[]} after
 * @returns {Api["Difference"]}
 */
export function difference(before, after) {
  /** @type {(items: string[], others: string[]) => string[]} */
  const without = (items, others) => {
    const known = new Set(others);
    return items.filter((item) => !known.has(item));
  };
  return { added: without(after, before), removed: without(before, after) };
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
  const total = added.length + removed.length;
  const changes = h("ul.calls", lines(added, "parked", "new"), lines(removed, "plain", "gone"));
  const folded = h("details", h("summary", `${added.length} new, and ${removed.length} gone`), changes);
  return h(
    "section",
    h("h3", title),
    total === 0 && h("p.soft", "No change."),
    total > 0 && (total > UNFOLDED_CHANGES ? folded : changes),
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
 * The lines that one text has and the other lacks. Where that would hide a change, it is all from the first line that
 * differs to the last.
 * @param {string} before
 * @param {string} after
 */
function changedLines(before, after) {
  const [old, fresh] = [before, after].map((text) => text.trimEnd().split(/\r?\n/));
  let start = 0;
  while (start < old.length && old[start] === fresh[start]) start += 1;
  let end = 0;
  while (end < Math.min(old.length, fresh.length) - start && old.at(-1 - end) === fresh.at(-1 - end)) end += 1;
  const stretch = { removed: old.slice(start, old.length - end), added: fresh.slice(start, fresh.length - end) };
  const brief = difference(stretch.removed, stretch.added);
  const restOfOld = difference(brief.removed, stretch.removed).added;
  const restOfFresh = difference(brief.added, stretch.added).added;
  return restOfOld.join("\n") === restOfFresh.join("\n") ? brief : stretch;
}

/**
 * @param {Api["FlowPreview"]} preview
 * @param {string} text
 * @param {Api["FlowInfo"] | null} newest
 * @returns {View}
 */
export function previewView(preview, text, newest) {
  const shown = (/** @type {string[]} */ pins) => pins.map((pin) => pin.replace(/sha256:\w+/, shortDigest));
  return [
    newest && h(".source", differenceView("Lines of its text", changedLines(newest.source, text))),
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
