/** Node names. What a name means on the map is for the server to say. */

/** The name as the server spells it. */
export function normal(node: string): string {
  return node.normalize("NFC");
}

/** `review[a.ts]` gives `["review", "a.ts"]`; a plain node has no key. */
export function split(node: string): [base: string, key?: string] {
  const open = node.indexOf("[");
  return open > 0 && node.endsWith("]") ? [node.slice(0, open), node.slice(open + 1, -1)] : [node];
}

/** Whether `name` is the node or its family. */
export function covers(name: string, node: string): boolean {
  return name === node || name === split(node)[0];
}
