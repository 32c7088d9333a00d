// Draws a flow, and on it how each step of a run has gone.

import { h } from "../lib/dom.js";
import { shortened } from "../lib/format.js";
import { badge } from "../lib/widgets.js";
import { outcomesOf, summaryOf } from "../run/words.js";
import { Layout, NODE_WIDTH } from "./layout.js";

/** @typedef {{ run: Api["Run"], overview: Api["RunOverview"] }} Progress */

const LINE_HEIGHT = 16;
const PILL_HEIGHT = 24;
const PILL_WIDTH = 64;
const CHARACTERS_IN_A_LINE = 32;

/** For each kind of edge, the outcomes of a step after which a run can go along it. @type {Record<string, string[]>} */
const LEAVES_BY = {
  next: ["succeeded", "degraded", "compensated", "undo-parked", "not-undone", "skipped"],
  error: ["failed"],
  timeout: ["timed-out"],
  skip: ["skipped"],
};

/** @type {Record<string, string>} */
const EDGE_NAMES = {
  next: "next step",
  branch: "branch",
  error: "on an error",
  timeout: "on a timeout",
  skip: "if skipped",
  finally: "finally",
};

/**
 * The edges that a run must have gone along. A history does not record them, so where it could have been either of two,
 * neither is among them.
 * @param {Api["Edge"][]} edges
 * @param {Progress} progress
 */
function takenEdges(edges, { run, overview }) {
  const outcomes = new Map(overview.steps.map(({ id, outcomes }) => [id, Object.keys(outcomes)]));
  outcomes.set("(start)", ["succeeded"]);
  if (run.status === "completed") outcomes.set("end", ["succeeded"]);
  const possible = edges.filter(({ from, to, kind }) => {
    const canLeave =
      kind in LEAVES_BY ? outcomes.get(from)?.some((outcome) => LEAVES_BY[kind].includes(outcome)) : outcomes.has(from);
    return canLeave && outcomes.has(to);
  });
  const waysIn = Map.groupBy(possible, ({ to }) => to);
  return new Set(possible.filter(({ to }) => waysIn.get(to)?.length === 1));
}

/**
 * What a node says below its name.
 * @param {Api["Node"]} node
 */
function linesOf({ does, condition, notes = [], fallback, compensate }) {
  const lines = [
    condition && `if ${condition}`,
    does,
    ...notes,
    fallback && `fallback: ${fallback}`,
    compensate && `undone by: ${compensate}`,
  ];
  return lines.filter((line) => typeof line === "string");
}

/**
 * @param {string} style
 * @param {number} x
 * @param {number} y
 * @param {string} words
 */
function label(style, x, y, words, anchor = "start") {
  return h(`text.${style}`, { x, y, "text-anchor": anchor }, words);
}

/**
 * The start or the end.
 * @param {Api["Node"]} node
 * @param {boolean} isReached
 */
function pill({ id }, isReached) {
  const outline = { x: (NODE_WIDTH - PILL_WIDTH) / 2, width: PILL_WIDTH, height: PILL_HEIGHT, rx: PILL_HEIGHT / 2 };
  return [
    h(isReached ? "rect.node.visited.completed" : "rect.node", outline),
    label("does", NODE_WIDTH / 2, 16, id.replace(/[()]/g, ""), "middle"),
  ];
}

/**
 * @param {Api["Node"]} node
 * @param {number} height
 * @param {Api["StepOverview"] | undefined} step
 */
function box(node, height, step) {
  const worst = step && outcomesOf(step)[0][0];
  const lines = linesOf(node);
  const lineY = (/** @type {number} */ index) => 19 + LINE_HEIGHT * index;
  return [
    h("title", [node.id, ...lines].join("\n")),
    h(worst ? `rect.node.visited.${worst}` : "rect.node", { width: NODE_WIDTH, height, rx: 8 }),
    label("name", 10, lineY(0), shortened(node.id, 20)),
    node.class && label(`mark.${node.class}`, NODE_WIDTH - 10, lineY(0), node.class, "end"),
    lines.map((line, index) => label("does", 10, lineY(index + 1), shortened(line, CHARACTERS_IN_A_LINE))),
    step && label(`mark.${worst}`, 10, lineY(lines.length + 1), summaryOf(step)),
  ];
}

/**
 * @param {Api["Graph"]} graph
 * @param {boolean} isOfRun
 */
function legend({ edges }, isOfRun) {
  /** @type {(style: string, name: string) => View} */
  const sample = (style, name) =>
    h(
      "li",
      h("svg", { width: 28, height: 10, "aria-hidden": "true" }, h(`path.edge.${style}`, { d: "M0 5 H28" })),
      name,
    );
  const kinds = [...new Set(edges.map(({ kind }) => kind))];
  return h(
    "ul.legend",
    { "aria-label": "Legend" },
    kinds.map((kind) => sample(kind, EDGE_NAMES[kind])),
    isOfRun && sample("next.taken", "known to be taken"),
    h("li", badge("pure"), "touches nothing"),
    h("li", badge("reads"), "only reads"),
    h("li", badge("writes"), "changes things"),
  );
}

/**
 * @param {Api["Graph"]} graph
 * @param {Progress} [progress]
 */
export function graphView(graph, progress) {
  const steps = new Map(progress?.overview.steps.map((step) => [step.id, step]));
  const heightOf = (/** @type {Api["Node"]} */ node) =>
    node.does ? 12 + LINE_HEIGHT * (1 + linesOf(node).length + (steps.has(node.id) ? 1 : 0)) : PILL_HEIGHT;
  const { boxes, paths, width, height } = new Layout(graph, heightOf);
  const taken = progress ? takenEdges(graph.edges, progress) : new Set();

  const edges = graph.edges.map((edge) =>
    h(
      `path.edge.${edge.kind}${taken.has(edge) ? ".taken" : ""}`,
      { d: paths.get(edge) },
      h("title", edge.when ? `when ${edge.when}` : EDGE_NAMES[edge.kind]),
    ),
  );
  const nodes = graph.nodes.map((node) => {
    const { x, y, height } = boxes[node.id];
    const isReached = node.id === "end" ? progress?.run.status === "completed" : steps.size > 0;
    return h(
      "g",
      { transform: `translate(${x} ${y})` },
      node.does ? box(node, height, steps.get(node.id)) : pill(node, isReached),
    );
  });
  const description = graph.nodes.filter(({ does }) => does).map((node) => `${node.id}: ${linesOf(node).join(", ")}`);
  const frame = {
    width,
    height,
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "aria-label": description.join(". "),
    style: { minWidth: `${width * 0.75}px` },
  };
  return h(
    ".card",
    h(".graph", { tabindex: 0, role: "group", "aria-label": "The flow's graph" }, h("svg", frame, edges, nodes)),
    legend(graph, progress !== undefined),
  );
}
