// Keeps #live as the server has it. It is morphed, which leaves focus, scroll and open details alone.
import { setServerTime } from "./times.js";

const SILENT_FOR_MS = 25_000; // the server beats every 10 s
const RETRY_MS = 1_500;
const WORDS = {
  live: "Live",
  held: "Paused for your selection",
  lost: "Reconnecting…",
  trouble: "Not updating",
};

const region = document.getElementById("live");
let source, timer, unshown;

function show(state, detail = "") {
  if (document.body.dataset.line === state) return;
  document.body.dataset.line = state;
  document.getElementById("line").textContent = WORDS[state];
  const stale = document.getElementById("stale");
  stale.hidden = state === "live" || state === "held";
  stale.lastElementChild.textContent =
    state === "lost"
      ? "runyard cannot be reached. This is how things last stood; the page catches up by itself."
      : `The fleet cannot be read, so this is how things last stood. ${detail}`;
}

function draw() {
  if (unshown === undefined) return;
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(region, true)) return show("held");
  htmx.swap({ text: unshown, target: region, swap: "innerMorph", sourceElement: region });
  unshown = undefined;
  show("live");
}

function hangUp() {
  clearTimeout(timer);
  source?.close();
}

function lost() {
  hangUp();
  show("lost");
  timer = setTimeout(reconnect, RETRY_MS);
}

// An EventSource does not tell a refusal from a dead server.
async function reconnect() {
  const answer = await fetch("/live", { signal: AbortSignal.timeout(5000) }).catch(() => null);
  if (answer?.status === 401) location.reload();
  else if (answer?.ok) connect();
  else lost();
}

// A browser has only six connections to one server, so a hidden tab gives its own up.
function connect() {
  hangUp();
  if (document.hidden) return;
  const on = (name, handle) =>
    source.addEventListener(name, ({ data }) => {
      clearTimeout(timer);
      timer = setTimeout(lost, SILENT_FOR_MS);
      handle(data);
    });
  source = new EventSource(region.dataset.source);
  source.onerror = lost;
  timer = setTimeout(lost, SILENT_FOR_MS);
  on("beat", (data) => {
    setServerTime(Number(data));
    if (!document.body.dataset.line) show("live");
  });
  on("trouble", (data) => show("trouble", data));
  on("message", (data) => {
    unshown = data;
    draw();
  });
}

if (region) {
  document.addEventListener("visibilitychange", connect);
  document.addEventListener("selectionchange", draw);
  addEventListener("pagehide", hangUp);
  addEventListener("pageshow", ({ persisted }) => persisted && connect());
  connect();
}
