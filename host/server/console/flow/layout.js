// Places the nodes of a flow in rows, and routes its edges between them.

/** @typedef {{ x: number, y: number, height: number, rowBottom: number }} Box */

export const NODE_WIDTH = 220;
const GAP = 16;
const ROW_GAP = 30;
const LANE_WIDTH = 10;
/** An edge for a failure leaves beside the ordinary one. */
const SIDE_STEP = 16;

/**
 * The ids in an order in which every edge leads forward, but for those that close a loop.
 * @param {Api["Graph"]} graph
 * @param {Map<string, Api["Edge"][]>} edgesFrom
 */
function forwardOrder({ nodes }, edgesFrom) {
  const seen = new Set();
  /** @type {string[]} */
  const finished = [];
  /** @param {string} id */
  const visit = (id) => {
    if (seen.has(id)) return;
    seen.add(id);
    for (const edge of edgesFrom.get(id) ?? []) visit(edge.to);
    finished.push(id);
  };
  for (const { id } of nodes) visit(id);
  return finished.reverse();
}

/**
 * Each node goes below all that lead to it.
 * @param {Api["Graph"]} graph
 */
function rowsOf(graph) {
  const edgesFrom = Map.groupBy(graph.edges, (edge) => edge.from);
  const rowOf = new Map(graph.nodes.map(({ id }, index) => [id, index === 0 ? 0 : 1]));
  const placed = new Set();
  for (const id of forwardOrder(graph, edgesFrom)) {
    placed.add(id);
    for (const { to } of edgesFrom.get(id) ?? []) {
      if (!placed.has(to)) rowOf.set(to, Math.max(rowOf.get(to) ?? 0, (rowOf.get(id) ?? 0) + 1));
    }
  }
  const rows = Map.groupBy(graph.nodes, ({ id }) => rowOf.get(id) ?? 0);
  return [...rows].sort(([a], [b]) => a - b).map(([, nodes]) => nodes);
}

export class Layout {
  /** @type {Record<string, Box>} */
  boxes = Object.create(null);
  /** By edge, its SVG path. @type {Map<Api["Edge"], string>} */
  paths = new Map();
  width;
  height = 4;
  /** An edge that skips a row, or goes back, runs down a lane at the side. Edges into one step share theirs. */
  #lanes = new Map();

  /**
   * @param {Api["Graph"]} graph
   * @param {(node: Api["Node"]) => number} heightOf
   */
  constructor(graph, heightOf) {
    const rows = rowsOf(graph);
    const rowsWidth = Math.max(...rows.map((nodes) => nodes.length)) * (NODE_WIDTH + GAP);
    for (const nodes of rows) {
      const left = (rowsWidth - nodes.length * (NODE_WIDTH + GAP) + GAP) / 2;
      const rowBottom = this.height + Math.max(...nodes.map(heightOf));
      for (const [index, node] of nodes.entries()) {
        this.boxes[node.id] = {
          x: left + index * (NODE_WIDTH + GAP),
          y: this.height,
          height: heightOf(node),
          rowBottom,
        };
      }
      this.height = rowBottom + ROW_GAP;
    }
    this.height -= ROW_GAP / 2;
    this.width = rowsWidth;
    for (const edge of graph.edges) this.paths.set(edge, this.#route(edge));
  }

  /** @param {Api["Edge"]} edge */
  #route(edge) {
    const from = this.boxes[edge.from];
    const to = this.boxes[edge.to];
    const shift = edge.kind === "error" || edge.kind === "timeout" ? SIDE_STEP : 0;
    const fromX = from.x + NODE_WIDTH / 2 + shift;
    const toX = to.x + NODE_WIDTH / 2 + shift;
    const isToNextRow = to.y === from.rowBottom + ROW_GAP;
    const way = isToNextRow
      ? `V${from.rowBottom} C${fromX} ${to.y - 8} ${toX} ${from.rowBottom + 8} ${toX} ${to.y - 6}`
      : `V${from.rowBottom + 8 + shift / 4} H${this.#laneFor(edge)} V${to.y - 14} H${toX}`;
    const arrowhead = "m-4 -5 l4 5 l4 -5";
    return `M${fromX} ${from.y + from.height} ${way} V${to.y - 1} ${arrowhead}`;
  }

  /** @param {Api["Edge"]} edge */
  #laneFor({ to, kind }) {
    const name = `${to} ${kind}`;
    if (!this.#lanes.has(name)) {
      this.#lanes.set(name, this.width);
      this.width += LANE_WIDTH;
    }
    return this.#lanes.get(name);
  }
}
