/** Takes ready nodes from the server, runs their producer, and answers. */

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { CLAIM_TTL_MS, Lease } from "./claims.js";
import { InvalidRequest, messageOf, Unavailable } from "./errors.js";
import type { Registration } from "./listeners.js";
import { covers, type Shape, split } from "./nodes.js";
import { valuesOf, view } from "./remote.js";
import type { Session } from "./session.js";
import type { Claim, Redo } from "./types.js";
import { World } from "./world.js";

/** A producer's value, with a confidence and a reason. */
export class Result {
  constructor(
    readonly value: unknown,
    readonly options: { confidence?: number; reason?: string } = {},
  ) {}
}

export interface ProducerOptions {
  confidence?: number;
  /** How many members of a family are produced at once. By default 8. */
  concurrency?: number;
  /** The claim's lifetime, renewed every third of it. Synchronous work must take less. */
  ttlMs?: number;
}

export interface Producer extends ProducerOptions {
  kind: "redo";
  node: string;
  make(redo: Redo): unknown;
}

interface Work {
  claim: Claim;
  revision: number;
  redo: Redo;
}

export async function produce(session: Session, producer: Producer, { shape, seq }: Registration) {
  const { concurrency = 8, ttlMs = CLAIM_TTL_MS } = producer;
  const name = shape.bare(producer.node);
  let running = 0;
  let wanted = true;
  let wake = () => {};

  async function takeWork(): Promise<void> {
    while (!session.isStopping) {
      if (!wanted || running >= concurrency) {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
        continue;
      }
      wanted = false;
      const work = await session.run(nextWork(session, name, ttlMs));
      if (!work) continue;
      wanted = true;
      running += 1;
      const job = answer(
        session,
        producer,
        shape,
        work,
        new Lease(session.remote, work.claim, ttlMs),
      );
      session.run(job).finally(() => {
        running -= 1;
        wake();
      });
    }
  }

  session.keepRunning(takeWork());
  for (let after = seq; ; ) {
    const notices = await session.notices(after);
    after = notices.at(-1)?.seq ?? after;
    // A quiet spell is a reason to look too: a replica may have handed work back.
    wanted ||= !notices.length || notices.some((n) => n.type === "redo" && covers(name, n.node));
    wake();
  }
}

/** Not aborted by `stop`: a claim that was granted unseen would run out, and count as a failure. */
async function nextWork(session: Session, name: string, ttlMs: number): Promise<Work | null> {
  const { connection, agent } = session.remote;
  const request = { agent, nodes: [name], ttl_ms: ttlMs, id: randomUUID() };
  while (!session.isStopping) {
    try {
      const { work } = await connection.call<{ work: Work | null }>("next_work", request, {
        retryMs: 0,
      });
      if (!work || !session.isStopping) return work;
      await new Lease(session.remote, work.claim, ttlMs).release();
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      await sleep(Math.max(500, error.retryAfterMs));
    }
  }
  return null;
}

async function answer(
  session: Session,
  producer: Producer,
  shape: Shape,
  work: Work,
  lease: Lease,
) {
  const { connection, agent } = session.remote;
  const { node } = work.redo;
  session.leases.add(lease);
  try {
    const reason = await session.attempt(work.redo, () => make(session, producer, shape, work));
    if (reason !== undefined) {
      await connection.call("fail", { agent, node, reason, claim: work.claim.token });
    }
    lease.forget();
  } catch (error) {
    console.warn("mwa: the failure on %s was not recorded: %s", node, messageOf(error));
  } finally {
    await lease.release();
    session.leases.delete(lease);
  }
}

async function make({ remote }: Session, producer: Producer, shape: Shape, work: Work) {
  const { redo, revision: at } = work;
  const world = new World(remote);
  for (const name of redo.omitted ?? []) {
    if (shape.isFamily(name)) {
      const members = await view(remote.connection, { family: name, at });
      redo.inputs = { ...redo.inputs, ...valuesOf(members) };
    } else {
      const fact = await world.fact(name, { at });
      if (fact) redo.inputs = { ...redo.inputs, [name]: fact.value };
    }
  }
  await remote.reads.holding(redo.node, work.claim.token, () =>
    remote.reads.step(Object.entries(redo.based_on), async (step) => {
      const returned = await producer.make({ ...redo, key: split(redo.node)[1] });
      if (step.written.has(redo.node)) return;
      if (returned === undefined) throw new InvalidRequest("the producer returned nothing");
      const result = returned instanceof Result ? returned : new Result(returned);
      const options = { confidence: producer.confidence, ...result.options, waitMs: 0 };
      const { status, resolution } = await world.write(redo.node, result.value, options);
      if (status === "rejected") {
        console.warn("mwa: the value for %s was rejected: %s", redo.node, resolution?.reason);
      }
    }),
  );
}
