/** An agent's view of its world: reads that are remembered, and writes that say what was read. */

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { CLAIM_TTL_MS, type Hold, Lease } from "./claims.js";
import { LONG_POLL_MS } from "./connection.js";
import { ClaimHeld, NotSettled } from "./errors.js";
import { normal, split } from "./nodes.js";
import { type Remote, valuesOf, view } from "./remote.js";
import type {
  Claim,
  Context,
  Episode,
  Fact,
  Json,
  Receipt,
  TransactionReceipt,
  WorldView,
} from "./types.js";
import { parse, plain } from "./values.js";

/** A look at the past, which does not count as a read. */
export interface When {
  /** What was known at this revision. */
  at?: number;
  /** What was true at this time. */
  validAt?: Date | string;
}

export interface ChangeOptions {
  confidence?: number;
  reason?: string;
  /** The reads that the value rests on, where that is not all of them. */
  inputs?: string[];
  /** For a day, this agent's change with this id happens once. By default a new one. */
  id?: string;
}

export interface WriteOptions extends ChangeOptions {
  validFrom?: Date | string;
  /** How long to wait for a verdict if the write is contested. By default 5,000. */
  waitMs?: number;
}

export interface ClaimOptions {
  ttlMs?: number;
  /** How long to go on asking while somebody else has the claim. By default not at all. */
  waitMs?: number;
}

export interface ContextQuery {
  node?: string;
  question?: string;
  budgetBytes?: number;
}

const ASK_AGAIN_MS = 100;

export class World {
  readonly #remote: Remote;

  constructor(remote: Remote) {
    this.#remote = remote;
  }

  /** Known at the latest after the first request. */
  get name(): string | undefined {
    return this.#remote.connection.world;
  }

  /** The node's value, or null if it is unset. */
  async read<T = Json>(node: string, when?: When): Promise<T | null> {
    return (await this.fact<T>(node, when))?.value ?? null;
  }

  /** The value with its author and state. */
  async fact<T = Json>(node: string, { at, validAt }: When = {}): Promise<Fact<T> | null> {
    const record = this.#remote.reads.begin();
    const query = { node, at, valid_at: validAt };
    const { fact } = await this.#remote.call<{ fact: Fact<T> | null }>("get_fact", query);
    if (at === undefined && validAt === undefined) record(normal(node), fact?.revision ?? 0);
    return fact;
  }

  /** Every member's value, by its whole name. A member that comes later is a change too. */
  async readFamily<T = Json>(name: string): Promise<Record<string, T>> {
    const record = this.#remote.reads.begin();
    const [family] = split(normal(name));
    const members = await view(this.#remote.connection, { family });
    record(family, members.revision);
    for (const [node, fact] of Object.entries(members.facts)) record(node, fact.revision);
    return valuesOf(members) as Record<string, T>;
  }

  async write(node: string, given: unknown, options: WriteOptions = {}): Promise<Receipt> {
    const { confidence, reason, validFrom: valid_from, waitMs: wait_ms = 5000 } = options;
    const value = plain(given);
    const grounds = await this.#remote.grounds(node, options.inputs);
    const fields = { ...grounds, value, confidence, reason, valid_from, wait_ms };
    const receipt = await this.#remote.change<Receipt>("write", options.id, fields);
    this.#remote.reads.wrote(receipt, value);
    return receipt;
  }

  /** Unsets a node. */
  async retract(node: string, reason: string, { id }: { id?: string } = {}): Promise<Receipt> {
    const fields = { ...(await this.#remote.grounds(node)), reason };
    const receipt = await this.#remote.change<Receipt>("retract", id, fields);
    this.#remote.reads.wrote(receipt, undefined);
    return receipt;
  }

  /** Applies all the writes (node to value) and retractions (node to reason), or none. */
  async transact(
    writes: Record<string, unknown>,
    options: ChangeOptions & { retractions?: Record<string, string> } = {},
  ): Promise<TransactionReceipt> {
    const { confidence, reason, inputs, retractions = {} } = options;
    const values = Object.values(writes).map(plain);
    const step = async (node: string, fields: object) => ({
      ...(await this.#remote.grounds(node, inputs)),
      ...fields,
    });
    const outcome = await this.#remote.change<TransactionReceipt>("transact", options.id, {
      writes: await Promise.all(
        Object.keys(writes).map((node, i) => step(node, { value: values[i], confidence, reason })),
      ),
      retractions: await Promise.all(
        Object.entries(retractions).map(([node, why]) => step(node, { reason: why })),
      ),
    });
    for (const [i, receipt] of outcome.receipts.entries()) {
      this.#remote.reads.wrote(receipt, values[i]);
    }
    return outcome;
  }

  /**
   * Writes `change(value)`, and starts again if somebody else wrote the node meanwhile. Once the
   * agent's `timeoutMs` has passed, the last receipt comes back as `rejected`.
   */
  async update<T = Json>(
    node: string,
    change: (value: T | null) => T | Promise<T>,
  ): Promise<Receipt> {
    const deadline = performance.now() + this.#remote.connection.timeoutMs;
    for (let pauseMs = 2; ; pauseMs = Math.min(pauseMs * 2, 250)) {
      const { read, value, receipt } = await this.step(async () => {
        const read = await this.fact<T>(node);
        const value = plain(await change(read?.value ?? null));
        // A transaction is refused where a write would open a conflict.
        const { receipts } = await this.transact({ [node]: value });
        return { read, value, receipt: receipts[0] as Receipt };
      });
      if (receipt.status === "applied" || receipt.fact?.revision === read?.revision) {
        this.#remote.reads.wrote(receipt, value);
        return receipt;
      }
      if (performance.now() >= deadline) return { ...receipt, status: "rejected", changed: [node] };
      await sleep(Math.random() * pauseMs);
    }
  }

  /** Treats `work` like a handler: all that it reads is an input of what it writes. */
  step<T>(work: () => T): T {
    const { reads } = this.#remote;
    return reads.step(reads.current?.reads ?? [], () => work());
  }

  /** Holds a node or a skill while `work` runs. Throws `ClaimHeld` if somebody else has it. */
  async claim<T>(
    subject: string | { skill: string },
    work: (hold: Hold) => T | Promise<T>,
    { ttlMs = CLAIM_TTL_MS, waitMs = 0 }: ClaimOptions = {},
  ): Promise<T> {
    const { agent, connection, reads } = this.#remote;
    const what = typeof subject === "string" ? { node: subject } : subject;
    const request = { ...what, agent, ttl_ms: ttlMs, id: randomUUID() };
    const ask = () => connection.call<{ granted: boolean; claim: Claim }>("acquire", request);
    const deadline = performance.now() + waitMs;
    let answer = await ask();
    while (!answer.granted) {
      if (performance.now() >= deadline) throw new ClaimHeld(answer.claim);
      await sleep(ASK_AGAIN_MS);
      answer = await ask();
    }
    const { node, token } = answer.claim;
    const lease = new Lease(this.#remote, answer.claim, ttlMs);
    try {
      return await (node ? reads.holding(node, token, () => work(lease)) : work(lease));
    } finally {
      await lease.release();
    }
  }

  /** Asks again for a node whose producer failed. False if there was nothing to ask for. */
  async retry(node: string): Promise<boolean> {
    const request = { agent: this.#remote.agent, node };
    return (await this.#remote.call<{ changed: boolean }>("resume", request)).changed;
  }

  /** Waits until nothing is left to do, or throws `NotSettled` with what is waiting. */
  async settled({ timeoutMs = 60_000 } = {}): Promise<WorldView> {
    const deadline = performance.now() + timeoutMs;
    for (;;) {
      const wait_ms = Math.round(Math.min(Math.max(deadline - performance.now(), 0), LONG_POLL_MS));
      const state = await view(this.#remote.connection, { wait_ms });
      if (state.settled) return state;
      if (performance.now() >= deadline) throw new NotSettled(state.waiting);
    }
  }

  /** Every fact, and what is waiting. It does not count as a read. */
  snapshot({ at, validAt }: When = {}): Promise<WorldView> {
    return view(this.#remote.connection, { at, valid_at: validAt });
  }

  /** Every write to the node, oldest first, losing ones included. */
  async history(node: string): Promise<Episode[]> {
    const { connection } = this.#remote;
    const pages = await connection.pages<{ episodes: Episode[] }>("get_history", { node });
    return pages.flatMap((page) => page.episodes);
  }

  /** What bears on a node or a question. The focus and what lies upstream count as read. */
  async context(query: ContextQuery): Promise<Context> {
    const record = this.#remote.reads.begin();
    const context = parse<Context>(await this.#context(query, "json"));
    for (const { node, relation } of context.nodes) {
      const revision = context.based_on[node];
      if (["focus", "upstream"].includes(relation) && revision !== undefined)
        record(node, revision);
    }
    return context;
  }

  /** The same, as text for a prompt. */
  async contextText(query: ContextQuery): Promise<string> {
    // Revisions first: if the text is newer, a write errs towards stale.
    await this.context(query);
    return this.#context(query, "text");
  }

  #context({ node, question, budgetBytes }: ContextQuery, format: string): Promise<string> {
    const query = { node, question, budget_bytes: budgetBytes, format };
    return this.#remote.connection.get("/context", query);
  }
}
