/** Hands notices to one handler, in order and one at a time. */

import { covers, type Shape } from "./nodes.js";
import { view } from "./remote.js";
import type { Session } from "./session.js";
import type { ConflictLost, Fact, WorldUpdate } from "./types.js";

export interface Listener {
  kind: "world_update" | "conflict_lost";
  /** Empty for every notice of that kind. */
  nodes: string[];
  handle(notice: WorldUpdate | ConflictLost): unknown;
}

export interface Registration {
  revision: number;
  seq: number;
  watches: string[];
  shape: Shape;
}

export async function listen(session: Session, listener: Listener, registration: Registration) {
  const names = listener.nodes.map((node) => registration.shape.bare(node));
  if (listener.kind === "world_update") {
    const watched = names.length ? names : registration.watches;
    for (const update of await standing(session, watched, registration)) {
      await deliver(session, listener, update);
    }
  }
  let after = registration.seq;
  for (;;) {
    for (const notice of await session.notices(after)) {
      after = notice.seq;
      const wanted = !names.length || names.some((name) => covers(name, notice.node));
      // Handlers share a page, and may change what they are given.
      if (notice.type === listener.kind && wanted) {
        await deliver(session, listener, structuredClone(notice));
      }
    }
  }
}

function deliver(session: Session, listener: Listener, notice: WorldUpdate | ConflictLost) {
  session.patience.signal.throwIfAborted();
  const read: [string, number] =
    notice.type === "world_update"
      ? [notice.node, notice.fact_revision]
      : [notice.winner_node, notice.winner_revision];
  const handle = () => session.remote.reads.step([read], () => listener.handle(notice));
  return session.run(session.attempt(notice, handle));
}

/** The facts that stood when the agent registered, oldest first. Notices take it from there. */
async function standing(
  { remote: { connection }, patience }: Session,
  names: string[],
  { shape, revision: at }: Registration,
): Promise<WorldUpdate[]> {
  const facts = new Map<string, Fact>();
  for (const name of names) {
    if (shape.isFamily(name)) {
      const members = await view(connection, { family: name, at }, patience);
      for (const [node, fact] of Object.entries(members.facts)) facts.set(node, fact);
    } else {
      const query = { node: name, at };
      const { fact } = await connection.call<{ fact: Fact | null }>("get_fact", query, patience);
      if (fact) facts.set(name, fact);
    }
  }
  return [...facts]
    .sort(([, one], [, other]) => one.revision - other.revision)
    .map(([node, { value, revision, agent, reason }]) => ({
      type: "world_update",
      seq: 0,
      revision,
      node,
      value,
      fact_revision: revision,
      agent,
      reason,
      affected_nodes: [node],
    }));
}
