// Lays a map out from left to right, each node to the right of all that affect it.

import { baseOf } from "./world.js";

export const WIDTH = 172;
const GAP_X = 44;
const GAP_Y = 22;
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
      const child = nodes.get(baseOf(name.normalize())) ?? nodes.get(baseOf(name.trim().normalize()));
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
    const node = ready.pop() ?? left.find((one) => awaited.get(one) < one.parents.length) ?? left[0];
    awaited.delete(node);
    node.layer = node.parents.reduce((layer, parent) => Math.max(layer, (parent.layer ?? -1) + 1), 0);
    for (const child of node.children.filter((one) => awaited.has(one))) {
      awaited.set(child, awaited.get(child) - 1);
      if (awaited.get(child) === 0) ready.push(child);
    }
  }
  return nodes;
}

/** Gives each node, which has a `height`, its `x` and `y`. Returns the size of the whole. */
export function place(nodes) {
  const layers = [];
  for (const node of nodes) {
    layers[node.layer] ??= [];
    layers[node.layer].push(node);
  }
  const rows = Math.max(9, Math.ceil(Math.sqrt(nodes.length) * 1.3));
  let x = MARGIN;
  for (const layer of layers) {
    // Level with its parents, so that edges are short and seldom cross.
    for (const node of layer) {
      const placed = node.parents.filter((parent) => parent.layer < node.layer);
      node.wish = placed.reduce((sum, parent) => sum + parent.y + parent.height / 2, 0) / (placed.length || 1);
    }
    layer.sort((one, other) => one.wish - other.wish);
    for (let first = 0; first < layer.length; first += rows) {
      stack(layer.slice(first, first + rows), x, layer.length > rows);
      x += WIDTH + GAP_X;
    }
  }
  const top = nodes.reduce((least, node) => Math.min(least, node.y), Infinity);
  for (const node of nodes) node.y += MARGIN - top;
  const bottom = nodes.reduce((most, node) => Math.max(most, node.y + node.height), 0);
  return { width: x - GAP_X + MARGIN, height: bottom + MARGIN };
}

function stack(column, x, isPacked) {
  let free = -Infinity;
  for (const node of column) {
    node.x = x;
    node.y = Math.max(free, isPacked ? 0 : node.wish - node.height / 2);
    free = node.y + node.height + GAP_Y;
  }
  const drift = column.reduce((sum, node) => sum + node.y + node.height / 2 - (isPacked ? 0 : node.wish), 0);
  for (const node of column) node.y -= drift / column.length;
}

/** The curve of an edge, with its arrowhead. */
export function curve(from, to, anchor) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + anchor, to.x, to.y + anchor];
  const pull = x2 > x1 ? (x2 - x1) / 2 : 90;
  const dip = x2 > x1 ? 0 : 110;
  return `M${x1} ${y1}C${x1 + pull} ${y1 + dip} ${x2 - pull} ${y2 + dip} ${x2} ${y2}m-6-4l6 4-6 4`;
}
