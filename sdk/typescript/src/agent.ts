/** An agent: a name in a world, and the handlers that act for it. */

import { type Arbiter, arbitrate, type Judge } from "./arbiters.js";
import { Connection, type ConnectionOptions } from "./connection.js";
import { SetupError } from "./errors.js";
import { type Listener, listen } from "./listeners.js";
import { normal } from "./nodes.js";
import { type Producer, type ProducerOptions, produce } from "./producers.js";
import { Remote } from "./remote.js";
import { type ErrorHandler, inHandler, Session } from "./session.js";
import type { ConflictLost, Json, Redo, WorldUpdate } from "./types.js";
import { World } from "./world.js";

export interface AgentOptions extends ConnectionOptions {
  name: string;
  /** Nodes to watch besides those that handlers name. */
  watches?: string[];
}

export type UpdateHandler<T = Json> = (newValue: T, context: WorldUpdate) => unknown;

type Handler = Listener | Producer | Arbiter;

const SIGNALS = ["SIGINT", "SIGTERM"] as const;

/** The agents that are inside `start`. */
const running = new Set<WorldAgent>();

/** Dying at once would leave claims to run out, which counts as a failure. */
async function interrupt(signal: NodeJS.Signals): Promise<void> {
  process.off(signal, interrupt);
  const isLeftToUs = process.listenerCount(signal) === 0;
  await Promise.all([...running].map((agent) => agent.stop({ graceMs: 0 })));
  if (isLeftToUs) process.kill(process.pid, signal);
}

/** With `mwa up` running, only `name` and a map or a world are needed. */
export class WorldAgent {
  readonly name: string;
  readonly world: World;
  readonly #options: AgentOptions;
  readonly #remote: Remote;
  readonly #handlers: Handler[] = [];
  readonly #errorHandlers: ErrorHandler[] = [];
  #session?: Session;
  #started = 0;

  constructor(options: AgentOptions) {
    this.name = options.name;
    this.#options = options;
    this.#remote = new Remote(new Connection(options), options.name);
    this.world = new World(this.#remote);
  }

  /**
   * Calls the handler when one of these nodes or families changes. With no node it is called for
   * every update that the agent is sent, which includes changes upstream of what it watches. If it
   * watches nothing else, that is the whole world.
   */
  onWorldUpdate<T = Json>(nodes: string | string[], handler: UpdateHandler<T>): this;
  onWorldUpdate(handler: UpdateHandler): this;
  onWorldUpdate(...given: [UpdateHandler] | [string | string[], UpdateHandler]): this {
    const [nodes, handler] = given.length === 1 ? [[], given[0]] : given;
    const handle = (update: WorldUpdate) => handler(update.value, update);
    return this.#add({ kind: "world_update", nodes: [nodes].flat().map(normal), handle });
  }

  /** Calls the handler when a value that this agent backed has lost. */
  onConflictLost(handle: (notice: ConflictLost) => unknown): this {
    return this.#add({ kind: "conflict_lost", nodes: [], handle });
  }

  /** Calls the function whenever the node is ready, and writes what it returns. */
  produces<Inputs = Record<string, Json>>(
    node: string,
    make: (inputs: Inputs, redo: Redo) => unknown,
    options: ProducerOptions = {},
  ): this {
    if (options.concurrency !== undefined && !(options.concurrency >= 1)) {
      throw new SetupError("a producer's concurrency must be at least 1");
    }
    const fromRedo = (redo: Redo) => make(redo.inputs as Inputs, redo);
    return this.#add({ ...options, kind: "redo", node: normal(node), make: fromRedo });
  }

  /**
   * Calls the function for conflicts that the rules cannot decide. This needs the admin token,
   * which is taken from the local `mwa up` unless a token was given.
   */
  arbiter(judge: Judge): this {
    return this.#add({ kind: "case", judge, admin: new Connection(this.#options, "admin.json") });
  }

  /** Calls the handler after any other has failed, which is also logged. */
  onError(handler: ErrorHandler): this {
    this.#errorHandlers.push(handler);
    return this;
  }

  #add(handler: Handler): this {
    this.#handlers.push(handler);
    return this;
  }

  /**
   * Starts the handlers in the background, and resolves once the agent is registered. Call it again
   * to start handlers that were added since.
   */
  async connect(): Promise<void> {
    await this.#connect();
  }

  async #connect(): Promise<Session> {
    if (!this.#session || this.#session.isStopping) {
      this.#session = new Session(this.#remote, this.#errorHandlers);
      this.#started = 0;
    }
    const session = this.#session;
    const added = this.#handlers.slice(this.#started);
    this.#started = this.#handlers.length;
    try {
      await this.#startHandlers(session, added);
    } catch (error) {
      session.stop(0);
      throw error;
    }
    return session;
  }

  async #startHandlers(session: Session, added: Handler[]): Promise<void> {
    const { connection, agent } = this.#remote;
    const shape = await connection.shape(true);
    for (const handler of added) if (handler.kind === "case") await arbitrate(session, handler);
    if (added.every(({ kind }) => kind === "case")) return;

    const bare = (nodes: string[]) => [...new Set(nodes.map((node) => shape.bare(normal(node))))];
    const lists = this.#handlers.flatMap((h) => (h.kind === "world_update" ? [h.nodes] : []));
    const named = bare([...(this.#options.watches ?? []), ...lists.flat()]);
    const watches = lists.length && !named.length ? shape.names : named;
    const produces = bare(this.#handlers.flatMap((h) => (h.kind === "redo" ? [h.node] : [])));
    const request = { agent, watches, produces, resend: true };
    const place = await connection.call<{ revision: number; seq: number }>("register", request);
    const registration = { ...place, watches, shape };
    for (const handler of added) {
      if (handler.kind === "redo") session.keepRunning(produce(session, handler, registration));
      else if (handler.kind !== "case") session.keepRunning(listen(session, handler, registration));
    }
  }

  /**
   * Connects, and then does not resolve until `stop`, Ctrl-C or SIGTERM. It rejects if the agent
   * cannot go on, as when its token is revoked.
   */
  async start(): Promise<void> {
    if (!running.size) for (const signal of SIGNALS) process.prependListener(signal, interrupt);
    running.add(this);
    try {
      const error = await (await this.#connect()).finished;
      if (error) throw error;
    } finally {
      running.delete(this);
      if (!running.size) for (const signal of SIGNALS) process.off(signal, interrupt);
    }
  }

  /** Gives running handlers time to finish, then hands their work back. */
  async stop({ graceMs = 5000 } = {}): Promise<void> {
    this.#session?.stop(graceMs);
    if (!inHandler.getStore()) await this.#session?.finished;
  }
}

/** An agent that only judges. Start it like any other. */
export function arbiter(judge: Judge, options: Partial<AgentOptions> = {}): WorldAgent {
  return new WorldAgent({ name: "arbiter", ...options }).arbiter(judge);
}
