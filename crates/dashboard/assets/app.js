// Signs in, picks the world and the view, and keeps them current.

import { drawAgents } from "./agents.js";
import { hasToken, Refusal, request, signIn, signOut, takeTokenFromLink } from "./api.js";
import { drawConflicts } from "./conflicts.js";
import { byId, h, show } from "./dom.js";
import { drawHealth } from "./health.js";
import { drawMap } from "./map.js";
import { badge } from "./parts.js";
import { pause, World } from "./world.js";

const VIEWS = { map: drawMap, conflicts: drawConflicts, agents: drawAgents, health: drawHealth };
const RETRY_MS = 1000;
const LIST_EVERY_MS = 5000;

let identity;
let world;
let listedAt = 0;
/** Aborted when the user asks for something, which ends the wait for a change. */
let round = new AbortController();
const refresh = () => round.abort();

function reveal(id) {
  for (const section of document.querySelectorAll("main > *")) section.hidden = section.id !== id;
  for (const tab of byId("tabs").children) tab.ariaCurrent = tab.hash === `#${id}` ? "page" : null;
  for (const part of ["worlds", "tabs", "standing"]) byId(part).hidden = !Object.hasOwn(VIEWS, id);
  byId("sign-out").hidden = !hasToken();
}

function announce(text) {
  byId("banner").hidden = !text;
  if (byId("banner").textContent !== text) byId("banner").textContent = text;
}

async function pickWorld() {
  identity ??= await request("whoami");
  const wanted = new URLSearchParams(location.search).get("world") ?? world?.name;
  if (world && world.name === wanted && Date.now() - listedAt < LIST_EVERY_MS) return;
  const { worlds } = await request("worlds");
  listedAt = Date.now();
  const name = worlds.includes(wanted) ? wanted : worlds[0];
  show(
    byId("worlds"),
    worlds.map((each) => [each, 0, () => h("option", each)]),
  );
  byId("worlds").value = name;
  if (name !== world?.name) world = name && new World(name, identity.role === "admin");
}

/** Draws everything once. False when there is no world to follow. */
async function draw() {
  await pickWorld();
  if (!world) {
    reveal("no-world");
    return false;
  }
  const view = Object.hasOwn(VIEWS, location.hash.slice(1)) ? location.hash.slice(1) : "map";
  reveal(view);
  if (view !== "map") world.at = null;
  await world.readStatus();
  const { settled, escalated_conflicts } = world.status;
  document.title = `${world.name} · MWA`;
  show(byId("standing"), [["settled", settled, () => badge(settled ? "settled" : "unsettled")]]);
  Object.assign(byId("inbox-count"), {
    hidden: escalated_conflicts === 0,
    textContent: escalated_conflicts,
  });
  await VIEWS[view](world, refresh);
  return true;
}

function recover(error) {
  if (error.name === "AbortError") return;
  if (!(error instanceof Refusal)) {
    console.warn(error);
    return announce("The server does not answer. This page will carry on when it is back.");
  }
  if (error.code === "unauthorized") leave();
  if (error.code === "unknown_world") world = undefined;
  if (world && error.code === "unknown_node") world.chosen = null;
  announce(error.message);
}

function leave() {
  signOut();
  identity = world = undefined;
}

async function follow() {
  for (;;) {
    round = new AbortController();
    const { signal } = round;
    try {
      if (!hasToken()) {
        reveal("sign-in");
        await pause(60_000, signal);
        continue;
      }
      const began = performance.now();
      const hasWorld = await draw();
      announce("");
      // A busy world must leave the page time for its user, and the server time for its agents.
      await pause(hasWorld ? 100 + 2 * (performance.now() - began) : RETRY_MS, signal);
      if (hasWorld) await world?.awaitChange(signal);
    } catch (error) {
      recover(error);
      await pause(hasToken() ? RETRY_MS : 0, signal);
    }
  }
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(byId("token").value);
  byId("token").value = "";
  refresh();
};
byId("sign-out").onclick = () => {
  leave();
  location.reload();
};
byId("worlds").onchange = (event) => {
  history.replaceState(null, "", `?world=${event.target.value}${location.hash}`);
  refresh();
};
byId("theme").onclick = () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("mwa.theme", dataset.theme);
};
addEventListener("hashchange", () => {
  // What is on the page was drawn for the rights of the old token.
  if (takeTokenFromLink()) location.reload();
  else refresh();
});

document.documentElement.dataset.theme = localStorage.getItem("mwa.theme") ?? "";
takeTokenFromLink();
follow();
