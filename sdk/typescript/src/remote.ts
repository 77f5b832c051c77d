/** What all the parts of one agent share: its name, its connection and its reads. */

import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import type { Connection, Fields, Patience } from "./connection.js";
import { normal } from "./nodes.js";
import { inputsInStep, Reads } from "./reads.js";
import type { Json, WorldView } from "./types.js";
import { plain } from "./values.js";

const REQUESTS_AT_ONCE = 128;

export class Remote {
  readonly reads = new Reads();
  readonly #inTurn = pLimit(REQUESTS_AT_ONCE);

  constructor(
    readonly connection: Connection,
    readonly agent: string,
  ) {}

  /** Renewals and long polls go round this queue, so a burst of writes cannot delay them. */
  call<T>(op: string, fields: Fields): Promise<T> {
    return this.#inTurn(() => this.connection.call<T>(op, fields));
  }

  change<T>(op: string, id: string | undefined, fields: Fields): Promise<T> {
    return this.call(op, {
      ...(plain(fields) as Fields),
      agent: this.agent,
      id: id ?? randomUUID(),
    });
  }

  /** The fields by which a change to `node` says what its author saw and holds. */
  async grounds(name: string, inputs?: string[]): Promise<Fields> {
    const { reads } = this;
    const node = normal(name);
    const own = reads.seen([node]);
    const names =
      inputs?.map(normal) ??
      (reads.current && inputsInStep(reads.current, node)) ??
      (reads.isEmpty() ? [] : (await this.connection.shape()).parents(node));
    const based_on = Object.fromEntries([...reads.seen(names), ...own]);
    return { node, based_on, claim: reads.claimOn(node) };
  }
}

export async function view(
  connection: Connection,
  query: Fields,
  patience?: Patience,
): Promise<WorldView> {
  const pages = await connection.pages<WorldView>("get_world", query, patience);
  const { revision, settled, waiting } = pages[0];
  const facts = Object.fromEntries(pages.flatMap((page) => Object.entries(page.facts)));
  return { revision, settled, waiting, facts };
}

export function valuesOf({ facts }: WorldView): Record<string, Json> {
  return Object.fromEntries(Object.entries(facts).map(([node, fact]) => [node, fact.value]));
}
