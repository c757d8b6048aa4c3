// Draws each [data-chart]: {at, unit, lines: [{label, values, bars}], marks?, levels?}.
import { span } from "./times.js";

const HEIGHT = 190;
const SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
const COUNTS = [0.5, ...[1, 10, 100, 1e3, 1e4, 1e5, 1e6].flatMap((ten) => [ten, 2 * ten, 5 * ten])];
const drawn = new Map();

const units = {
  s: (value) => (value < 10 ? `${+value.toFixed(1)} s` : span(value)),
  count: (value) => value.toLocaleString(undefined, { maximumFractionDigits: 1 }),
};

function colour(box, name) {
  box.style.color = `var(--${name})`;
  const resolved = getComputedStyle(box).color;
  box.style.color = "";
  return resolved;
}

// The first of two is the outer one, such as a p95 or the slots on offer, and is drawn as a grey backdrop.
function seriesOf(box, line, isBackdrop, word) {
  const solid = colour(box, isBackdrop ? "muted" : "fill");
  const tint = (alpha) => solid.replace(")", `, ${alpha})`);
  const { bars, stepped } = uPlot.paths;
  return {
    label: line.label,
    stroke: solid,
    width: line.bars ? 0 : 1,
    fill: tint(line.bars ? (isBackdrop ? 0.65 : 1) : isBackdrop ? 0.1 : 0.55),
    paths: line.bars ? bars({ size: [0.8, 24, 1] }) : stepped({ align: 1 }),
    points: { show: false, filter: line.bars ? undefined : loners, size: 5, fill: solid },
    value: (_, value) => (value == null ? "" : word(value)),
  };
}

// A point between two gaps has no line to show it.
function loners(chart, index) {
  const values = chart.data[index];
  return [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
}

function drawMarks(chart, marks, stroke) {
  const { ctx, bbox } = chart;
  ctx.save();
  Object.assign(ctx, { strokeStyle: stroke, lineWidth: devicePixelRatio });
  ctx.setLineDash([3, 4]);
  ctx.beginPath();
  for (const x of marks.map((at) => chart.valToPos(at, "x", true))) {
    if (x < bbox.left || x > bbox.left + bbox.width + 1) continue;
    ctx.moveTo(x, bbox.top);
    ctx.lineTo(x, bbox.top + bbox.height);
  }
  ctx.stroke();
  ctx.restore();
}

function draw(box) {
  const { at, unit, lines, marks = [], levels } = JSON.parse(box.dataset.chart);
  const word = levels ? (value) => levels[value] ?? "" : units[unit];
  const muted = colour(box, "muted");
  const axis = {
    stroke: muted,
    font: `11px ${getComputedStyle(box).fontFamily}`,
    grid: { stroke: colour(box, "rule"), width: 1 },
    ticks: { show: false },
  };
  const top = levels ? levels.length - 1 : 1;
  const day = { month: "short", day: "numeric" }, hour = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const dated = (seconds, form) => new Date(seconds * 1000).toLocaleString(undefined, form);
  const tick = (seconds) => dated(seconds, dated(seconds, hour) === dated(midnight(), hour) ? day : hour);
  const options = {
    width: box.clientWidth,
    height: HEIGHT,
    padding: [10, 16, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (_, __, most) => [0, Math.max(top, (most ?? 0) * (levels ? 1 : 1.08))] } },
    axes: [
      { ...axis, size: 28, space: 70, grid: { show: false }, values: (_, ticks) => ticks.map(tick) },
      { ...axis, size: 62, space: 26, incrs: levels ? [1] : unit === "s" ? SECONDS : COUNTS, values: (_, ticks) => ticks.map(word) },
    ],
    series: [
      { label: " ", value: (_, seconds) => (seconds == null ? "" : dated(seconds, { ...day, ...hour })) },
      ...lines.map((line, index) => seriesOf(box, line, index < lines.length - 1, word)),
    ],
    legend: { markers: { width: 1 } },
    hooks: { draw: [(chart) => drawMarks(chart, marks, muted)] },
  };
  return new uPlot(options, [at, ...lines.map((line) => line.values)], box);
}

const midnight = () => new Date().setHours(0, 0, 0, 0) / 1000;

const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) drawn.get(target)?.chart.setSize({ width: target.clientWidth, height: HEIGHT });
});

export function drawCharts(again = false) {
  for (const [box, { chart, data }] of drawn) {
    if (!again && box.isConnected && box.dataset.chart === data) continue;
    chart.destroy();
    resizes.unobserve(box);
    drawn.delete(box);
  }
  for (const box of document.querySelectorAll("[data-chart]")) {
    if (drawn.has(box)) continue;
    drawn.set(box, { chart: draw(box), data: box.dataset.chart });
    resizes.observe(box);
  }
}
