// The inbox: rivals side by side, and a button to rule.

import { byId, h, show } from "./dom.js";
import { badge, clock, empty, percent, some, whole } from "./parts.js";

const RIVALS_SHOWN = 24;
/** What has been typed, by conflict, so that a new rival doesn't wipe it. */
const reasons = new Map();

export async function drawConflicts(world, refresh) {
  const asked = [
    { status: "escalated", limit: 50 },
    { status: "open", limit: 20 },
    { newest_first: true, limit: 20 },
  ];
  const [escalated, open, latest] = await Promise.all(
    asked.map((query) => world.call("get_conflicts", query)),
  );
  const waiting = [...escalated.conflicts, ...open.conflicts];
  const ended = latest.conflicts.filter(({ status }) => status === "resolved" || status === "void");
  const part = (conflict) => [
    `${world.name} ${conflict.id}`,
    [conflict, world.isAdmin],
    () => box(world, conflict, refresh),
  ];
  const calm = () =>
    empty(
      "No conflict is waiting",
      "When agents disagree and the arbiter is unsure, their values appear here for you to rule on.",
    );
  show(byId("conflicts"), [
    waiting.length > 0 ? ["waiting", 0, () => h("h3", "Waiting")] : ["calm", 0, calm],
    ...waiting.map(part),
    escalated.next && [
      "more",
      0,
      () => h("p.faint", "More are waiting; they move up as you rule on these."),
    ],
    ended.length > 0 && ["ended", 0, () => h("h3", "Decided lately")],
    ...ended.map(part),
  ]);
}

function box(world, conflict, refresh) {
  const { id, node, status, rivals, leader, resolution } = conflict;
  const isWaiting = status === "open" || status === "escalated";
  const key = `${world.name} ${id}`;
  const mistake = h("p.mistake", { role: "alert" });
  const oninput = () => reasons.set(key, reason.value);
  const reason = h("input", {
    placeholder: "Your reason (optional); the losers are told",
    ariaLabel: `Reason for conflict ${id}`,
    value: reasons.get(key) ?? "",
    oninput,
  });
  const rule = async (winner) => {
    try {
      await world.call("resolve", {
        conflict: id,
        winner,
        reason: reason.value || "ruled in the dashboard",
      });
      reasons.delete(key);
      refresh();
    } catch (error) {
      mistake.textContent = error.message;
    }
  };
  const mayRule = world.isAdmin && isWaiting;
  const column = (rival) => {
    const score = resolution?.scoring.find(({ revision }) => revision === rival.revision);
    const evidence = [
      ["Reason", rival.reason],
      ["Confidence", percent(rival.confidence)],
      ["Backed by", some(rival.supporters)],
      ["Rests on", some(Object.keys(rival.inputs))],
      ["Score", score && `${score.score.toFixed(2)}, ${percent(score.probability)} likely right`],
    ];
    const isLeader = rival.revision === leader;
    const marks = [
      rival.standing && badge("standing", isWaiting ? "standing" : "stood"),
      isLeader && badge("fresh", isWaiting ? "leads" : "won"),
      rival.stale && badge("stale"),
    ];
    return h(
      isLeader ? "div.rival.leader" : "div.rival",
      h(
        "div",
        h("strong", rival.agent),
        rival.node !== node && ` on ${rival.node}`,
        marks.map((mark) => mark && [" ", mark]),
      ),
      whole(rival.value),
      h(
        "dl",
        evidence.map(([label, text]) => text && [h("dt", label), h("dd", text)]),
      ),
      mayRule &&
        h("button.primary", { onclick: () => rule(rival.revision) }, `Rule for ${rival.agent}`),
    );
  };
  const rank = (rival) => (rival.standing || rival.revision === leader ? 0 : 1);
  const shown =
    rivals.length > RIVALS_SHOWN
      ? rivals.toSorted((one, other) => rank(one) - rank(other)).slice(0, RIVALS_SHOWN)
      : rivals;
  return h(
    "article.box",
    h("h2", node, " ", badge(status), conflict.overturned && [" ", badge("stale", "overturned")]),
    h(
      "p.faint",
      `Conflict ${id} · ${clock(conflict.opened_at)} · ${resolution?.reason ?? "with the arbiter"}`,
    ),
    resolution?.consulted?.map(({ model, reason, error }) =>
      h("p.faint", `${model}: ${error ?? reason}`),
    ),
    mayRule ? reason : isWaiting && h("p.faint", "Ruling needs the admin token."),
    h("div.columns", shown.map(column)),
    rivals.length > shown.length &&
      h(
        "p.faint",
        `${rivals.length - shown.length} more rivals: `,
        h("code", `mwa conflicts ${id}`),
      ),
    mistake,
  );
}
