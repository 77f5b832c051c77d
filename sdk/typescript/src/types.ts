/** What the server answers. Fields keep the protocol's spelling. */

/** An integer that a `number` would round is a `bigint`. */
export type Json = null | boolean | number | bigint | string | Json[] | { [key: string]: Json };

export type Status = "applied" | "agreed" | "rejected" | "contested" | "escalated_to_human";

/** Each node with the revision of the fact that was read, or 0 if it was unset. */
export type BasedOn = Record<string, number>;

export interface Fact<T = Json> {
  value: T;
  revision: number;
  agent: string;
  confidence: number;
  reason: string | null;
  supporters: string[];
  inputs: BasedOn;
  /** The inputs that its author did not read: parents, taken as they were at the write. */
  assumed?: string[];
  /** The failed members without which a `partial` node was made. */
  missing?: string[];
  /** The nodes whose runs wrote it beside their own. */
  belongs_to?: string[];
  stale: boolean;
  stale_path?: string[];
  contested: boolean;
  valid_from: string;
  valid_to: string | null;
}

export interface Score {
  revision: number;
  score: number;
  probability: number;
  criteria: Record<string, number>;
}

export interface Resolution {
  decision: "apply_proposed" | "keep_existing" | "escalate";
  reason: string;
  rule_applied: string;
  confidence: number;
  scoring: Score[];
}

/** The outcome of a write or a retraction. */
export interface Receipt {
  status: Status;
  revision: number;
  node: string;
  /** What now stands on the node. */
  fact: Fact | null;
  resolution?: Resolution;
  changed?: string[];
  conflict?: number;
}

export interface TransactionReceipt {
  status: Status;
  revision: number;
  receipts: Receipt[];
}

export interface Episode {
  revision: number;
  time: string;
  agent: string;
  action: "write" | "retraction";
  value: Json;
  /** On a `merge` node: the items that it took out. `value` then has those that it put in. */
  removed?: Json[];
  status: Status;
  confidence: number;
  reason: string | null;
  resolution?: Resolution;
}

/** A node that keeps the world from settling, and who can act. */
export interface Waiting {
  node: string;
  cause: string;
  detail: string;
  agents: string[];
  /** Absent where a person is to write or confirm the node, and not to rule on it. */
  conflict?: number;
  cycle?: string[];
  /** All that the producer said of its failure, such as a stack. */
  error?: string;
}

export interface WorldView {
  revision: number;
  settled: boolean;
  /** A producer has failed or a cycle was stopped, and nothing else can move. */
  stuck: boolean;
  waiting: Waiting[];
  facts: Record<string, Fact>;
}

export interface WorldUpdate {
  type: "world_update";
  /** 0 for a fact that already stood when the handler started. */
  seq: number;
  revision: number;
  node: string;
  value: Json;
  fact_revision: number;
  retracted?: boolean;
  agent: string;
  reason: string | null;
  affected_nodes: string[];
}

/** The node to produce, and what changed since its fact was made. */
export interface Redo {
  node: string;
  /** Which member of a family it is: `a.ts` for `review[a.ts]`. */
  key?: string;
  /** The value of each parent that is set, family members one by one. */
  inputs: Record<string, Json>;
  changed: { node: string; retracted: boolean; agent: string | null; reason: string | null }[];
  based_on: BasedOn;
  omitted?: string[];
  /** For a `partial` node: the members that have failed, and are no part of `inputs`. */
  missing?: string[];
}

export interface ConflictLost {
  type: "conflict_lost";
  seq: number;
  revision: number;
  node: string;
  conflict: number | null;
  winner_node: string;
  winner_revision: number;
  winner_value: Json;
  reason: string;
  rule_applied: string;
  winner_score: number | null;
  loser_score: number | null;
  update_plan: string[][];
}

export type Notice = WorldUpdate | ConflictLost | (Redo & { type: "redo"; seq: number });

export interface Claim {
  token: number;
  agent: string;
  node?: string;
  skill?: string;
  expires_at: string;
}

export interface Rival {
  revision: number;
  node: string;
  agent: string;
  value: Json;
  confidence: number;
  reason: string | null;
  supporters: string[];
  standing: boolean;
  stale: boolean;
}

export interface Conflict {
  id: number;
  node: string;
  status: "open" | "escalated" | "resolved" | "void";
  opened_at: string;
  rivals: Rival[];
  leader: number | null;
  resolution: Resolution | null;
}

/** A conflict that the rules could not decide. */
export interface Case {
  conflict: number;
  seen: number;
  node: string;
  description: string;
  guidance: string[];
  constraints: string[];
  /** Best score first. */
  rivals: Rival[];
  scoring: Score[];
  context: Record<string, Json>;
  threshold: number;
}

export interface CausalStep {
  node: string;
  fact: Fact;
  standing: boolean;
  verdict: Resolution | null;
}

export interface Why {
  node: string;
  /** The node's fact, then the facts that it rests on, nearest first. Empty if it is unset. */
  steps: CausalStep[];
  truncated?: boolean;
}

/** What a change to a node would touch. */
export interface Impact {
  node: string;
  /** Facts that would go stale, in the batches in which they would be redone. */
  stale: string[][];
  downstream: string[];
  watchers: string[];
  producers: string[];
}

export interface MapView {
  map: { nodes: Record<string, Json> } & Record<string, Json>;
  /** The revision that set this map. */
  revision: number;
}

export interface MapChange {
  applied: boolean;
  revision: number;
  difference: string[];
  stale: string[];
  /** Facts whose node is removed. */
  closed: string[];
  /** Standing facts that the new map forbids. Any of these refuses the change. */
  violations: string[];
}

/** What bears on a node or a question. */
export interface Context {
  revision: number;
  focus: string[];
  nodes: {
    node: string;
    relation: "focus" | "upstream" | "downstream" | "constraint";
    description: string;
    fact: Pick<Fact, "value" | "revision" | "agent" | "reason" | "stale" | "contested"> | null;
  }[];
  constraints: string[];
  conflicts: Json[];
  based_on: BasedOn;
  truncated?: boolean;
}
