// Who worked on what and when, read from recent events.

import { h } from "./dom.js";
import { clock, look } from "./parts.js";

const LANES = 40;
/** What a crew writes about itself is not its members' work. */
const BOOKKEEPING = /^crew_(member|recipe|run|task)\b/;

/** Work runs from its claim, or else from its redo, to its answer. Other writes take no time. */
function spans(events, now) {
  const begun = new Map();
  const done = [];
  const end = (agent, node, time, state) => {
    done.push({ agent, node, from: begun.get(node)?.from ?? time, to: time, state });
    begun.delete(node);
  };
  for (const event of events) {
    const { type, claim } = event;
    const from = Date.parse(event.time);
    if (type === "redo_requested") {
      for (const node of event.nodes) begun.set(node, { from });
    } else if (type === "claimed" && claim.node && begun.get(claim.node)?.token !== claim.token) {
      begun.set(claim.node, { from, agent: claim.agent, token: claim.token });
    } else if (type === "released") {
      const [node, work] = [...begun].find(([, { token }]) => token === event.token) ?? [];
      const ending = event.again ? "offered again" : event.expired ? "failed" : "released";
      if (work) end(work.agent, node, from, ending);
    } else if (type === "redo_failed") {
      end(event.agent, event.node, from, "failed");
    } else if (type === "written") {
      for (const { node, outcome, run, follows } of event.episodes) {
        // What the rules did in an agent's name is not its work, and only an answer ends a run.
        if (follows) continue;
        if (!run || run.role === "answer") end(event.agent, node, from, outcome.status);
        else done.push({ agent: event.agent, node, from, to: from, state: outcome.status });
      }
    }
  }
  const running = [...begun].filter(([, { agent }]) => agent);
  return [
    ...done,
    ...running.map(([node, { agent, from }]) => ({ agent, node, from, to: now, state: "working" })),
  ];
}

export function timeline(events) {
  const all = spans(events, Date.now()).filter(({ node }) => !BOOKKEEPING.test(node));
  if (all.length === 0) return h("p.faint", "Work appears here as agents write.");
  const first = all.reduce((least, span) => Math.min(least, span.from), Infinity);
  const last = all.reduce((most, span) => Math.max(most, span.to), first + 1);
  const share = (span_ms) => `${(99.5 * span_ms) / (last - first)}%`;
  const bar = ({ node, from, to, state }) => {
    const [tone, sign] = look(state);
    const title = `${node}: ${state}, ${to - from} ms`;
    return h(
      `span.bar.${tone}`,
      { title, style: { left: share(from - first), width: share(to - from) } },
      `${sign} ${node}`,
    );
  };
  // So that a run does not cover what it wrote on the way.
  const byStart = (one, other) => one.from - other.from;
  const lanes = [...Map.groupBy(all, (span) => span.agent)].slice(0, LANES);
  return h(
    "div.box",
    lanes.map(([agent, own]) =>
      h("div.lane", h("span", agent), h("div.track", own.slice(-200).sort(byStart).map(bar))),
    ),
    h(
      "div.axis",
      h("span", clock(first)),
      h("span", `${((last - first) / 1000).toFixed(1)} s`),
      h("span", clock(last)),
    ),
  );
}
