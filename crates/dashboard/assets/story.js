// An event as a sentence.

import { h } from "./dom.js";
import { badge, count, some, written } from "./parts.js";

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
      const [episode, ...others] = event.episodes;
      const { outcome } = episode;
      const status =
        outcome.status !== "applied" && outcome.status !== "backdated" && badge(outcome.status);
      return [
        deed(episode, agent, link(episode.node)),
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
    case "rested":
      return [link(event.node), " now rests on another of its supports"];
    case "registered":
      return [agent, " registered"];
    case "redo_requested":
      return `Redo sent for ${some(event.nodes)}`;
    case "redo_failed":
      return [agent, " could not produce ", link(event.node), `: ${event.reason.split("\n")[0]}`];
    case "chain_stopped":
      return `The cycle of ${some(event.cycle)} used up its laps`;
    case "resumed":
      return [agent, " asked for a redo of ", link(event.node)];
    case "claimed":
      return [agent, " holds ", event.claim.node ? link(event.claim.node) : event.claim.skill];
    case "released":
      if (event.again) return `Claim ${event.token} ran out, and its work is offered again`;
      return `Claim ${event.token} ${event.expired ? "ran out" : "was released"}`;
    case "erased":
      return "A secret was erased";
    case "created":
      return "The world was created";
    case "upgraded":
      return `The rules of format ${event.format} hold from here on`;
    case "clock_set_back":
      return "The clock went back, and later dates with it";
    case "map_changed":
      return "The map changed";
    default:
      return event.type;
  }
}

/** An episode that `follows` is logged in an agent's name, but the agent did nothing. */
function deed(episode, agent, node) {
  const { action, follows, removed, reason } = episode;
  const isRetraction = action === "retraction";
  if (follows && !isRetraction && !removed) {
    return [agent, "'s ", written(episode), " on ", node, " was judged again"];
  }
  const [who, why] = follows ? ["The rules", h("div.faint", reason)] : [agent];
  if (isRetraction) return [who, " retracted ", node, why];
  return [who, removed ? [" edited ", node, ": "] : [" wrote ", node, " "], written(episode), why];
}
