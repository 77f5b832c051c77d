/**
 * Remembers what was read, so that writes can say what they are based on.
 *
 * In a step, such as one run of a handler, everything read is an input of what is written next.
 * Outside one there is no telling which reads mattered, so only the written node and its parents
 * on the map count. A node that was not read is written blind: that replaces the agent's own
 * value, and meets anybody else's as a conflict.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { isDeepStrictEqual } from "node:util";
import { split } from "./nodes.js";
import type { Json, Receipt } from "./types.js";

/** Outside a step. Past this, the oldest read is forgotten. */
const REMEMBERED_NODES = 100_000;
const READS_OF_A_FLOW = 64;

type Memory = Map<string, number>;

export interface Step {
  reads: Memory;
  written: Set<string>;
}

/** What one chain of `await`s knows of one agent. */
interface Flow {
  step?: Step;
  claims?: ReadonlyMap<string, number>;
  /** Outside a step: this flow's own latest reads, newest first. */
  recent?: readonly Memory[];
}

// One for all agents, because each instance slows every promise in the process.
const flows = new AsyncLocalStorage<ReadonlyMap<Reads, Flow>>();

export class Reads {
  readonly #latest: Memory = new Map();

  get #flow(): Flow {
    return flows.getStore()?.get(this) ?? {};
  }

  #with(change: Flow): ReadonlyMap<Reads, Flow> {
    return new Map(flows.getStore()).set(this, { ...this.#flow, ...change });
  }

  get current(): Step | undefined {
    return this.#flow.step;
  }

  step<T>(reads: Iterable<readonly [string, number]>, work: (step: Step) => T): T {
    const step = { reads: new Map(reads), written: new Set<string>() };
    return flows.run(this.#with({ step }), work, step);
  }

  holding<T>(node: string, token: number, work: () => T): T {
    return flows.run(this.#with({ claims: new Map(this.#flow.claims).set(node, token) }), work);
  }

  claimOn(node: string): number | undefined {
    return this.#flow.claims?.get(node);
  }

  /**
   * Gives the function that records a read's result. Call it before the read's first `await`: the
   * caller's flow then keeps the read, and does not borrow a newer one from a flow beside it.
   */
  begin(): (node: string, revision: number) => void {
    const { step, recent = [] } = this.#flow;
    if (step) return (node, revision) => step.reads.set(node, revision);
    const own: Memory = new Map();
    flows.enterWith(this.#with({ recent: [own, ...recent.slice(0, READS_OF_A_FLOW - 1)] }));
    return (node, revision) => {
      own.set(node, revision);
      this.#latest.delete(node);
      this.#latest.set(node, revision);
      if (this.#latest.size > REMEMBERED_NODES) {
        const [oldest = ""] = this.#latest.keys();
        this.#latest.delete(oldest);
      }
    };
  }

  /** The revisions at which these were read. Those that were not read are left out. */
  seen(nodes: string[]): [string, number][] {
    const memories = this.#memories();
    return nodes.flatMap((node) => {
      const revision = memories.find((memory) => memory.has(node))?.get(node);
      return revision === undefined ? [] : [[node, revision]];
    });
  }

  isEmpty(): boolean {
    return this.#memories().every((memory) => memory.size === 0);
  }

  /** An author has seen what it wrote, but not a merged value, nor a rival's. */
  wrote({ node, status, fact }: Receipt, value: Json | undefined): void {
    this.current?.written.add(node);
    if (["applied", "agreed"].includes(status) && isDeepStrictEqual(fact?.value, value)) {
      const own = this.#memories().find((memory) => memory.has(node));
      own?.set(node, fact?.revision ?? 0);
      if (own && !this.current) this.#latest.set(node, fact?.revision ?? 0);
    }
  }

  #memories(): readonly Memory[] {
    const { step, recent = [] } = this.#flow;
    return step ? [step.reads] : [...recent, this.#latest];
  }
}

/** A family that was read stands for its members, but is no input of one of its own. */
export function inputsInStep({ reads }: Step, node: string): string[] {
  return [...reads.keys()].filter((name) => {
    const [base, key] = split(name);
    return name !== split(node)[0] && (key === undefined || !reads.has(base));
  });
}
