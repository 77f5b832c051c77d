// Agents and crews: who is there, what they are doing, and what models have cost.

import { Refusal } from "./api.js";
import { byId, h, show } from "./dom.js";
import { badge, count, cut, dollars, empty, figure, section, some, table } from "./parts.js";
import { timeline } from "./timeline.js";

const AGENTS = 200;
const CONFLICTS = 200;
/** A crew keeps each member's state in this family. */
const CREW = "crew_member";

export async function drawAgents(world) {
  const [listed, presence, { claims }, { conflicts }, crew, events] = await Promise.all([
    world.call("get_agents", { limit: AGENTS }),
    world.get("presence"),
    world.call("get_claims"),
    world.call("get_conflicts", { newest_first: true, limit: CONFLICTS }),
    readCrew(world),
    world.readEvents(),
  ]);
  const agents = listed.agents.map((agent) => ({
    ...agent,
    seats: presence.subscribers.filter((seat) => seat.agent === agent.agent),
    holds: claims
      .filter((claim) => claim.agent === agent.agent)
      .map((claim) => claim.node ?? claim.skill),
  }));
  const calls = conflicts.flatMap((conflict) => conflict.resolution?.consulted ?? []);
  const nobody = () =>
    empty(
      "No agent has joined",
      "An agent appears here when it registers what it watches or produces.",
    );
  const more = listed.next && h("p.faint", `These are the first ${AGENTS}.`);
  const working = claims.length > 0 && Date.now();
  show(byId("agents"), [
    crew.length > 0 && ["crew", crew, () => section("Crew", members(crew))],
    [
      "agents",
      agents,
      () =>
        agents.length > 0
          ? section("Agents", roster(agents), more)
          : crew.length > 0
            ? h("div")
            : nobody(),
    ],
    world.isAdmin && [
      "timeline",
      [world.name, world.revision, working],
      () => section("Recent work", timeline(events)),
    ],
    ["cost", [calls, crew], () => section("Model cost", cost(calls, crew))],
  ]);
}

async function readCrew(world) {
  try {
    const { facts } = await world.call("get_world", { family: CREW });
    return Object.entries(facts).map(([node, { value }]) => ({
      ...value,
      name: node.slice(CREW.length + 1, -1),
    }));
  } catch (error) {
    if (error instanceof Refusal && ["unknown_node", "invalid_request"].includes(error.code))
      return [];
    throw error;
  }
}

function roster(agents) {
  const presence = ({ seats, seq }) => {
    if (seats.length === 0) return badge("away", "not seen");
    const behind = seq - Math.min(...seats.map((seat) => seat.sent));
    return behind > 0 ? badge("behind", `${behind} behind`) : badge("connected");
  };
  const row = (agent) => [
    h("strong", agent.agent),
    presence(agent),
    some(agent.watches),
    some(agent.produces),
    some(agent.holds),
    agent.seq,
  ];
  return table(["Agent", "State", "Watches", "Produces", "Holds", "Notices"], agents.map(row));
}

function members(crew) {
  const text = (field) => String(field ?? "");
  const row = ({ name, skill, state, completed, failed, restarts, error }) => [
    h("strong", name),
    text(skill),
    badge(text(state)),
    ...[completed, failed, restarts].map(text),
    cut(text(error), 300),
  ];
  return table(
    ["Member", "Skill", "State", "Completed", "Failed", "Restarts", "Last error"],
    crew.map(row),
  );
}

function cost(calls, crew) {
  const sum = (items, field) =>
    items.reduce((total, item) => total + (Number(item[field]) || 0), 0);
  const unpriced = calls.filter((call) => call.cost_usd === null && call.input_tokens > 0).length;
  return h(
    "div.columns",
    figure(
      dollars(sum(calls, "cost_usd")),
      `arbiter, last ${CONFLICTS} conflicts${unpriced > 0 ? `; ${count(unpriced, "call")} of unknown price` : ""}`,
    ),
    figure(
      (sum(calls, "input_tokens") + sum(calls, "output_tokens")).toLocaleString(),
      `tokens in ${count(calls.length, "arbiter call")}`,
    ),
    crew.length > 0 && figure(dollars(sum(crew, "cost_usd")), "crew members"),
  );
}
