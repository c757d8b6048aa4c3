import "./actions.js";
import "./live.js";
import { drawCharts } from "./charts.js";
import { setServerTime, tellTimes } from "./times.js";

const dark = matchMedia("(prefers-color-scheme: dark)");

document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : dark.matches;
  localStorage.theme = dataset.theme = isDark ? "light" : "dark";
  drawCharts(true);
});
dark.addEventListener("change", () => drawCharts(true));

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  (document.querySelector("main [type=search]") ?? document.getElementById("find")).focus();
});

// A filter loads its page anew, and must not throw the reader back to the top of it.
document.addEventListener("click", ({ target }) => {
  const link = target.closest("a[data-stay]");
  if (link) sessionStorage.stay = JSON.stringify([link.id, scrollY]);
});
if (sessionStorage.stay) {
  const [id, top] = JSON.parse(sessionStorage.stay);
  sessionStorage.removeItem("stay");
  document.getElementById(id)?.focus({ preventScroll: true });
  scrollTo({ top });
}

function refresh() {
  tellTimes();
  drawCharts();
}

setServerTime(Number(document.body.dataset.now));
document.addEventListener("htmx:after:swap", refresh);
setInterval(tellTimes, 1000);
refresh();
