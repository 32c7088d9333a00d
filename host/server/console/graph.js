// Draws a flow, and on it the path that a run took.

import { h, svg } from "./dom.js";

const [WIDTH, HEIGHT, GAP, RISE, LANE] = [200, 46, 16, 30, 10];

/** Each node's row: below all that lead to it, leaving aside the edges that close a loop. */
function rows({ nodes, edges }) {
  const [out, seen, order] = [Map.groupBy(edges, (edge) => edge.from), new Set(), []];
  const visit = (id) => {
    if (seen.has(id)) return;
    seen.add(id);
    for (const edge of out.get(id) ?? []) visit(edge.to);
    order.unshift(id);
  };
  for (const { id } of nodes) visit(id);
  const [row, done] = [new Map(nodes.map(({ id }, n) => [id, Math.min(n, 1)])), new Set()];
  for (const id of order) {
    done.add(id);
    for (const { to } of out.get(id) ?? []) if (!done.has(to)) row.set(to, Math.max(row.get(to), row.get(id) + 1));
  }
  return row;
}

/** Of the edges that suit how each visit ended, the one whose step came next. */
function taken({ edges }, run) {
  const visits = [{ id: "(start)", status: "succeeded" }, ...run.steps];
  const ids = visits.map(({ id }) => id);
  const kinds = { failed: ["error"], succeeded: ["next", "timeout"], degraded: ["next"], compensated: ["next"], skipped: ["next", "skip"] };
  const path = new Set(edges.filter(({ kind, to }) => ["branch", "finally"].includes(kind) && ids.includes(to)));
  visits.forEach(({ id, status }, at) => {
    const reached = ({ to }) => (to === "end" && run.status === "completed" ? ids.length : ids.indexOf(to, at + 1));
    const ways = edges.filter((edge) => edge.from === id && kinds[status]?.includes(edge.kind) && reached(edge) > 0);
    path.add(ways.sort((a, b) => reached(a) - reached(b))[0]);
  });
  return path;
}

function box(node, { x, y }, status) {
  const text = (kind, dx, dy, words, room, anchor) =>
    svg("text", { class: kind, x: x + dx, y: y + dy, "text-anchor": anchor }, words.length > room ? `${words.slice(0, room - 1)}…` : words);
  const outline = `node ${status ? `visited ${status}` : ""}`;
  if (!node.does) {
    const pill = svg("rect", { class: outline, x: x + WIDTH / 2 - 32, y, width: 64, height: 24, rx: 12 });
    return [pill, text("does", WIDTH / 2, 16, node.id.replace(/[()]/g, ""), 9, "middle")];
  }
  const more = [node.condition && `if ${node.condition}`, ...(node.notes ?? []), node.fallback && `fallback: ${node.fallback}`, node.compensate && `undo: ${node.compensate}`].filter(Boolean);
  return svg(
    "g",
    {},
    svg("title", {}, [node.id, node.does, ...more].join("\n")),
    svg("rect", { class: outline, x, y, width: WIDTH, height: HEIGHT, rx: 8 }),
    text("name", 10, 19, node.id, status ? 12 : 22),
    text("does", 10, 36, node.condition ? `if … ${node.does}` : node.does, 23),
    status && text(`mark ${status}`, WIDTH - 10, 19, status, 12, "end"),
    node.class && text(`mark ${node.class}`, WIDTH - 10, 36, node.class, 9, "end"),
  );
}

export function graph(flow, run) {
  const row = rows(flow);
  const levels = Map.groupBy(flow.nodes, ({ id }) => row.get(id));
  const inner = Math.max(...[...levels.values()].map((level) => level.length)) * (WIDTH + GAP);
  const places = new Map();
  let top = 4;
  for (const [, level] of [...levels].sort(([a], [b]) => a - b)) {
    const [left, tall] = [(inner - level.length * (WIDTH + GAP) + GAP) / 2, ({ does }) => (does ? HEIGHT : 24)];
    const floor = top + Math.max(...level.map(tall));
    for (const [n, node] of level.entries()) places.set(node.id, { x: left + n * (WIDTH + GAP), y: top, bottom: top + tall(node), floor });
    top = floor + RISE;
  }

  // An edge that skips a row, or goes back, runs down a lane at the side. Edges into one step share theirs.
  const [lanes, path] = [new Map(), run ? taken(flow, run) : new Set()];
  const lines = flow.edges.map((edge) => {
    const [from, to, shift] = [places.get(edge.from), places.get(edge.to), ["error", "timeout"].includes(edge.kind) ? 16 : 0];
    const [x1, x2, key] = [from.x + WIDTH / 2 + shift, to.x + WIDTH / 2 + shift, `${edge.to} ${edge.kind}`];
    let way = `V${from.floor} C${x1} ${to.y - 8} ${x2} ${from.floor + 8} ${x2} ${to.y - 6}`;
    if (to.y !== from.floor + RISE) {
      if (!lanes.has(key)) lanes.set(key, inner + lanes.size * LANE);
      way = `V${from.floor + 8 + shift / 4} H${lanes.get(key)} V${to.y - 14} H${x2}`;
    }
    const d = `M${x1} ${from.bottom} ${way} V${to.y - 1} m-4 -5 l4 5 l4 -5`;
    return svg("path", { class: `edge ${edge.kind} ${path.has(edge) ? "taken" : ""}`, d }, svg("title", {}, edge.when ? `when ${edge.when}` : edge.kind));
  });

  const statuses = new Map(run?.steps.map(({ id, status }) => [id, status]));
  if (run?.status === "completed") statuses.set("end", "completed");
  const [width, height] = [inner + lanes.size * LANE, top - RISE + 16];
  const frame = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The flow's steps and routes" };
  const drawing = svg("svg", frame, lines, flow.nodes.map((node) => box(node, places.get(node.id), statuses.get(node.id))));
  drawing.style.minWidth = `${width * 0.7}px`;
  return h(".card.graph", { tabindex: 0 }, drawing);
}
