// Lays a map out from left to right, each node to the right of all that affect it.

import { baseOf } from "./world.js";

export const WIDTH = 172;
/** The height of a card without its rows. */
export const FACE = 80;
const GAP_X = 44;
const GAP_Y = 18;
/** In a map with more edges, they may pass behind cards. */
const MOST_ROUTED = 300;
const MARGIN = 20;

/** The declarations of a map by their bare names, each with its parents, and its column. */
export function declarations(map) {
  const nodes = new Map();
  for (const [spelt, declared] of Object.entries(map.nodes)) {
    const name = spelt.normalize();
    const base = baseOf(name);
    nodes.set(base, { base, name, isFamily: base !== name, declared, parents: [], children: [] });
  }
  for (const node of nodes.values()) {
    for (const name of new Set(node.declared?.affects)) {
      const child =
        nodes.get(baseOf(name.normalize())) ?? nodes.get(baseOf(name.trim().normalize()));
      if (child && child !== node) {
        node.children.push(child);
        child.parents.push(node);
      }
    }
  }
  // A cycle is entered at a node that has a placed parent, or else at its first.
  const awaited = new Map([...nodes.values()].map((node) => [node, node.parents.length]));
  const ready = [...awaited.keys()].filter((node) => node.parents.length === 0);
  while (awaited.size > 0) {
    const left = ready.length > 0 ? [] : [...awaited.keys()];
    const node =
      ready.pop() ?? left.find((one) => awaited.get(one) < one.parents.length) ?? left[0];
    awaited.delete(node);
    node.layer = node.parents.reduce(
      (layer, parent) => Math.max(layer, (parent.layer ?? -1) + 1),
      0,
    );
    for (const child of node.children.filter((one) => awaited.has(one))) {
      awaited.set(child, awaited.get(child) - 1);
      if (awaited.get(child) === 0) ready.push(child);
    }
  }
  return nodes;
}

/**
 * Gives each node, which has a `height`, its `x` and `y`. Returns the size of the whole, and each
 * edge with the lanes that are kept free for it in the columns that it crosses.
 */
export function place(nodes) {
  const layers = [];
  const add = (item) => {
    item.feeders = [];
    layers[item.layer] ??= [];
    layers[item.layer].push(item);
    return item;
  };
  nodes.forEach(add);
  const rows = Math.max(9, Math.ceil(Math.sqrt(nodes.length) * 1.3));
  const isPacked = layers.some((layer) => layer.length > rows);
  const edges = nodes.flatMap((from) => from.children.map((to) => ({ from, to, lanes: [] })));
  for (const { from, to, lanes } of edges.filter((edge) => edge.from.layer < edge.to.layer)) {
    const hasLanes = !isPacked && edges.length <= MOST_ROUTED;
    for (let layer = from.layer + 1; hasLanes && layer < to.layer; layer += 1) {
      const lane = add({ layer, height: 0 });
      lane.feeders.push(lanes.at(-1) ?? from);
      lanes.push(lane);
    }
    to.feeders.push(lanes.at(-1) ?? from);
  }
  let x = MARGIN;
  for (const layer of layers) {
    // Level with what feeds it, so that edges are short and seldom cross.
    for (const item of layer) {
      item.wish =
        item.feeders.reduce((sum, feeder) => sum + middle(feeder), 0) / (item.feeders.length || 1);
    }
    layer.sort((one, other) => one.wish - other.wish);
    const step = isPacked ? rows : layer.length;
    for (let first = 0; first < layer.length; first += step) {
      stack(layer.slice(first, first + step), x, isPacked);
      x += WIDTH + GAP_X;
    }
  }
  const items = layers.flat();
  const top = items.reduce((least, item) => Math.min(least, item.y), Infinity);
  for (const item of items) item.y += MARGIN - top;
  const bottom = items.reduce((most, item) => Math.max(most, item.y + item.height), 0);
  return { width: x - GAP_X + MARGIN, height: bottom + MARGIN, edges };
}

const middle = (item) => item.y + Math.min(item.height, FACE) / 2;

function stack(column, x, isPacked) {
  let free = -Infinity;
  for (const item of column) {
    if (isPacked) item.wish = 0;
    item.x = x;
    item.y = Math.max(free, item.wish - Math.min(item.height, FACE) / 2);
    free = item.y + item.height + GAP_Y;
  }
  const drift = column.reduce((sum, item) => sum + middle(item) - item.wish, 0) / column.length;
  for (const item of column) item.y -= drift;
}

/** The curve of an edge, with its arrowhead. One that runs backwards dips below the cards. */
export function curve({ from, to, lanes }) {
  let shape = `M${from.x + WIDTH} ${middle(from)}`;
  let last = from;
  for (const next of [...lanes, to]) {
    const [x1, y1, x2, y2] = [last.x + WIDTH, middle(last), next.x, middle(next)];
    const [pull, dip] = x2 > x1 ? [(x2 - x1) / 2, 0] : [90, 110];
    shape += `H${x1}C${x1 + pull} ${y1 + dip} ${x2 - pull} ${y2 + dip} ${x2} ${y2}`;
    last = next;
  }
  return `${shape}m-6-4l6 4-6 4`;
}
