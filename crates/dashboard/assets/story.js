// An event as a sentence.

import { h } from "./dom.js";
import { badge, brief, count, some } from "./parts.js";

const DECISIONS = {
  apply_proposed: "the challenger won",
  keep_existing: "the standing value stays",
  escalate: "a person has to decide",
};

/** `link` makes a node's name into something to click. */
export function sentence(event, link) {
  const agent = h("strong", event.agent ?? event.claim?.agent);
  switch (event.type) {
    case "written": {
      const [{ node, action, value, outcome }, ...others] = event.episodes;
      const deed =
        action === "retraction"
          ? [" retracted ", link(node)]
          : [" wrote ", link(node), " ", h("code", brief(value))];
      const status =
        outcome.status !== "applied" && outcome.status !== "backdated" && badge(outcome.status);
      return [
        agent,
        deed,
        others.length > 0 && ` and ${count(others.length, "other")}`,
        " ",
        status,
      ];
    }
    case "judged":
      return [
        `Conflict ${event.conflict} on `,
        link(event.node),
        `: ${DECISIONS[event.resolution.decision]}`,
      ];
    case "registered":
      return [agent, " registered"];
    case "redo_requested":
      return `Redo sent for ${some(event.nodes)}`;
    case "redo_failed":
      return [agent, " could not produce ", link(event.node), `: ${event.reason}`];
    case "chain_stopped":
      return `The cycle of ${some(event.cycle)} used up its laps`;
    case "resumed":
      return [agent, " asked for a redo of ", link(event.node)];
    case "claimed":
      return [agent, " holds ", event.claim.node ? link(event.claim.node) : event.claim.skill];
    case "released":
      return `Claim ${event.token} ${event.expired ? "ran out" : "was released"}`;
    case "created":
      return "The world was created";
    default:
      return "The map changed";
  }
}
