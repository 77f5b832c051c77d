/** The work of a running agent, its feed of notices, and how they end. */

import { AsyncLocalStorage } from "node:async_hooks";
import { once, setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Lease } from "./claims.js";
import { LONG_POLL_MS, type Patience } from "./connection.js";
import { messageOf, UnknownWorld } from "./errors.js";
import type { Remote } from "./remote.js";
import type { Case, ConflictLost, Notice, Redo, WorldUpdate } from "./types.js";

export type Occasion = WorldUpdate | ConflictLost | Redo | Case;
export type ErrorHandler = (error: unknown, occasion: Occasion) => unknown;

const handling = new AsyncLocalStorage<true>();

/** Runs the user's code. From inside it, `stop` must not wait for the handlers to end. */
export function asHandler<T>(work: () => T): T {
  return handling.run(true, work);
}

export function isInHandler(): boolean {
  return handling.getStore() ?? false;
}

export class Session {
  /** The claims to hand back if their work is cut short. */
  readonly leases = new Set<Lease>();
  /** Resolves with the error that ended the session, if one did. */
  readonly finished: Promise<unknown>;
  /** For requests that outlast any outage, but not the session. */
  readonly patience: Required<Patience>;
  readonly #stop = new AbortController();
  readonly #runs = new Set<Promise<unknown>>();
  readonly #polls = new Map<number, Promise<Notice[]>>();
  #graceMs = 0;
  #error: unknown;

  constructor(
    readonly remote: Remote,
    readonly errorHandlers: ErrorHandler[],
  ) {
    setMaxListeners(0, this.#stop.signal);
    this.patience = { retryMs: Number.POSITIVE_INFINITY, signal: this.#stop.signal };
    this.finished = this.#supervise();
  }

  get isStopping(): boolean {
    return this.#stop.signal.aborted;
  }

  stop(graceMs: number): void {
    this.#graceMs = graceMs;
    this.#stop.abort();
  }

  /** Looks after one of the SDK's own loops. If it fails, the agent cannot go on. */
  keepRunning(loop: Promise<unknown>): void {
    loop.catch((error) => {
      if (this.isStopping) return;
      console.error(`mwa: agent ${this.remote.agent} stops: ${messageOf(error)}`);
      this.#error = error;
      this.stop(0);
    });
  }

  /** Marks a piece of work as one that `stop` gives time to finish. */
  async run<T>(work: Promise<T>): Promise<T> {
    this.#runs.add(work);
    try {
      return await work;
    } finally {
      this.#runs.delete(work);
    }
  }

  /** Tells the console and the error handlers that the user's code has failed. */
  async report(error: unknown, occasion: Occasion): Promise<void> {
    const { agent } = this.remote;
    console.error("mwa: agent %s failed on %s:", agent, occasion.node, error);
    for (const handler of this.errorHandlers) {
      try {
        await asHandler(() => handler(error, occasion));
      } catch (second) {
        console.error("mwa: the error handler of agent %s failed:", agent, second);
      }
    }
  }

  /**
   * Waits a while for the notices that follow `after`. Each handler keeps its own place, so a slow
   * one holds up no other and nothing queues here. Those that are up to date share one request.
   */
  notices(after: number): Promise<Notice[]> {
    const poll = this.#polls.get(after) ?? this.#poll(after);
    this.#polls.set(after, poll);
    return poll;
  }

  async #poll(after: number): Promise<Notice[]> {
    const { connection, agent } = this.remote;
    const query = { agent, after, wait_ms: LONG_POLL_MS };
    const page = await connection
      .call<{ notices: Notice[]; seq: number }>("get_notices", query, this.patience)
      .finally(() => this.#polls.delete(after));
    if (page.seq < after) {
      throw new UnknownWorld(`the world ${connection.world} was deleted; start the agent again`);
    }
    return page.notices;
  }

  async #supervise(): Promise<unknown> {
    await once(this.#stop.signal, "abort");
    const timer = new AbortController();
    const graceOver = sleep(this.#graceMs, undefined, { signal: timer.signal });
    await Promise.race([Promise.allSettled(this.#runs), graceOver]);
    timer.abort();
    await Promise.all([...this.leases].map((lease) => lease.release()));
    return this.#error;
  }
}
