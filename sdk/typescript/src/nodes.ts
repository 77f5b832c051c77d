/** Node names, and the little that the SDK needs to know of a harness map. */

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

export interface DeclaredNodes {
  nodes: Record<string, { affects?: string[] }>;
}

/** Which nodes a map declares, and their parents. A family goes by its bare name. */
export class Shape {
  readonly names: string[] = [];
  readonly #families = new Map<string, string>();
  readonly #parents = new Map<string, string[]>();

  constructor(map: DeclaredNodes) {
    for (const [name, { affects }] of Object.entries(map.nodes)) {
      const [base, key] = split(normal(name));
      this.names.push(base);
      if (key !== undefined) this.#families.set(base, normal(name));
      for (const [child] of (affects ?? []).map(normal).map(split)) {
        this.#parents.set(child, [...(this.#parents.get(child) ?? []), base]);
      }
    }
  }

  isFamily(name: string): boolean {
    return this.#families.has(name);
  }

  /** `review[path]`, where the map declares it so, means the family `review`. */
  bare(name: string): string {
    const [base] = split(name);
    return this.#families.get(base) === name ? base : name;
  }

  parents(node: string): string[] {
    const [base, key] = split(node);
    return (this.#parents.get(base) ?? []).map((parent) =>
      key !== undefined && this.isFamily(parent) ? `${parent}[${key}]` : parent,
    );
  }
}
