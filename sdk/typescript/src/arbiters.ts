/** A plug-in arbiter: the user's function judges the conflicts that the rules cannot. */

import { type Connection, type Fields, LONG_POLL_MS } from "./connection.js";
import { messageOf } from "./errors.js";
import type { Session } from "./session.js";
import type { Case, Rival } from "./types.js";
import { plain } from "./values.js";

/** Below the map's threshold of confidence, the conflict still goes to a person. */
export interface Ruling {
  winner: Rival;
  confidence: number;
  reason: string;
}

/** Gives nothing to ask a person. */
export type Judge = (conflict: Case) => Ruling | undefined | Promise<Ruling | undefined>;

export interface Arbiter {
  kind: "case";
  judge: Judge;
  admin: Connection;
}

/** Resolves once the server knows that a plug-in is present. */
export async function arbitrate(session: Session, arbiter: Arbiter): Promise<void> {
  async function next(wait_ms: number): Promise<Case | null> {
    const request = { arbiter: session.remote.agent, wait_ms };
    type Answer = { case: Case | null };
    return (await arbiter.admin.post<Answer>("/cases/next", request, session.patience)).case;
  }

  async function serve(first: Case | null): Promise<never> {
    for (let conflict = first; ; conflict = await next(LONG_POLL_MS)) {
      if (conflict) await session.run(rule(session, arbiter, conflict));
    }
  }

  session.keepRunning(serve(await next(0)));
}

async function rule(session: Session, { judge, admin }: Arbiter, asked: Case): Promise<void> {
  const { conflict, seen } = asked;
  const advise = (winner: number | null, confidence: number, reason: string) => {
    const ruling = plain({ winner, confidence, reason }) as Fields;
    const consulted = [{ model: session.remote.agent, ...ruling }];
    return admin.call("advise", { conflict, seen, plugin: true, consulted, ...ruling });
  };
  const failure = await session.attempt(asked, async () => {
    const ruling = await judge(asked);
    await (ruling
      ? advise(ruling.winner.revision, ruling.confidence, ruling.reason)
      : advise(null, 0, "the plug-in left it to a person"));
  });
  if (failure !== undefined) {
    await advise(null, 0, `the plug-in failed: ${failure}`).catch((error) =>
      console.warn("mwa: conflict %d was not handed on: %s", conflict, messageOf(error)),
    );
  }
}
