// The time slider, which moves the map through the revisions.

import { byId } from "./dom.js";
import { clock } from "./parts.js";

const STEP_MS = 450;
/** A long log is replayed in strides. */
const MOST_STEPS = 200;

let player;

function stop() {
  clearInterval(player);
  player = undefined;
  byId("play").textContent = "Replay";
}

export function drawSlider(world, time, refresh) {
  const slider = byId("slider");
  const latest = world.status.revision;
  const moveTo = (revision) => {
    world.at = revision < world.status.revision ? revision : null;
    if (world.at === null) stop();
    refresh();
  };
  slider.max = latest;
  slider.value = world.at ?? latest;
  slider.oninput = () => {
    stop();
    moveTo(slider.valueAsNumber);
  };
  byId("moment").value =
    `Revision ${world.revision} of ${latest}${time ? ` · ${clock(time)}` : ""}`;
  byId("live").ariaPressed = world.at === null;
  byId("live").onclick = () => moveTo(Infinity);
  byId("play").onclick = () => {
    if (player) return stop();
    byId("play").textContent = "Pause";
    player = setInterval(
      () => moveTo((world.at ?? Infinity) + Math.ceil(latest / MOST_STEPS)),
      STEP_MS,
    );
    moveTo(world.at ?? 1);
  };
}
