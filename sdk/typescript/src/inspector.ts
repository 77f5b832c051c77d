/** Looks at a world without taking part in it. */

import { Connection, type ConnectionOptions } from "./connection.js";
import { valuesOf, view } from "./remote.js";
import type { CausalStep, Conflict, Json } from "./types.js";

/** Finds the server and the world as `WorldAgent` does. A read-only token is enough. */
export class WorldInspector {
  readonly #connection: Connection;

  constructor(options: Omit<ConnectionOptions, "harnessMap"> = {}) {
    this.#connection = new Connection(options);
  }

  /** The value of every node that is set. */
  async getCurrentState(): Promise<Record<string, Json>> {
    return valuesOf(await view(this.#connection, {}));
  }

  /** Every conflict, with its rivals and its verdict. */
  async getConflictLog(only: Partial<Pick<Conflict, "node" | "status">> = {}): Promise<Conflict[]> {
    const pages = await this.#connection.pages<{ conflicts: Conflict[] }>("get_conflicts", only);
    return pages.flatMap((page) => page.conflicts);
  }

  /** The node's fact, then the facts that it rests on, nearest first. */
  async getCausalChain(node: string): Promise<CausalStep[]> {
    const query = { node, limit: 10_000 };
    return (await this.#connection.call<{ steps: CausalStep[] }>("get_why", query)).steps;
  }
}
