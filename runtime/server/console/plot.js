// Draws the lanes of the chart. It knows nothing of pointers or keys.

import { svg } from "./dom.js";
import { clipped, compact, dollars, whole } from "./format.js";
import { lossKind } from "./reasons.js";

export const GUTTER = 84;
const WINDOW_HEIGHT = 150;
const BAR_HEIGHT = 36;
const MARK_ROW = 14;
const THINNEST = 3; // pixels; steps that would be thinner share a column
const WIDEST = 52;

const GLYPHS = {
  handoff: "m-3.5 -3.5h7v7h-7z",
  summarised: "m0 -4.5l4.5 4.5l-4.5 4.5l-4.5 -4.5z",
  evicted: "m-3.5 -3h7l-3.5 6.5z",
  shortened: "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0 -6 0z",
  snapshot: "m-1 -4.5h2v9h-2z",
  failed: "m0 -4l4 7.5h-8z",
};

/** The numbers of the steps that have each kind of mark. */
export function marksOf(memory) {
  const marks = Object.fromEntries(Object.keys(GLYPHS).map((kind) => [kind, new Set()]));
  for (const loss of memory.losses) marks[lossKind(loss)]?.add(loss.step);
  for (const step of memory.steps) if (step.snapshot) marks.snapshot.add(step.step);
  for (const number of memory.failures.keys()) marks.failed.add(number);
  return marks;
}

const box = (x0, x1, y0, y1) => (y1 > y0 ? `M${x0} ${y0}H${x1}V${y1}H${x0}z` : "");
const shape = (name, parts) => svg("path", { class: `paint ${name}`, d: parts.join("") });
const sizeOf = (step) => step.usage?.input_tokens || step.tokens;
const greatest = (items, measure) => items.reduce((a, b) => (measure(b) > measure(a) ? b : a));

function gutterLabel(y, text, name = "") {
  return svg("text", { x: GUTTER - 8, y: y + 3.5, "text-anchor": "end", class: name }, text);
}

function roundStep(span, count) {
  const power = 10 ** Math.floor(Math.log10(span / count));
  return Math.max(1, [1, 2, 5, 10].find((n) => n * power >= span / count) * power);
}

function stageLane({ steps, x }, top) {
  const starts = steps.filter((step, index) => step.stage !== steps[index - 1]?.stage);
  const bands = starts.map((step, index) => {
    const left = x(step.step);
    const width = Math.max(x(starts[index + 1]?.step ?? steps.at(-1).step + 1) - left - 2, 0.5);
    return [
      svg("rect", { class: "band", x: left, y: top, width, height: 18, rx: 4 }),
      width > 34 && svg("text", { class: "strong", x: left + 7, y: top + 12.5 },
        clipped(step.stage, Math.floor((width - 10) / 6.4))),
    ];
  });
  return [26, gutterLabel(top + 9, "stage"), bands];
}

function windowLane({ memory, columns, steps, width }, top) {
  const fullest = greatest(steps, sizeOf);
  const roomy = sizeOf(fullest) < fullest.room * 0.4; // then the limit would flatten the chart
  const most = Math.max(sizeOf(fullest) * (roomy ? 1.15 : 1), roomy ? 1 : fullest.room * 1.02);
  const y = (tokens) => top + WINDOW_HEIGHT * (1 - tokens / most);
  const paths = new Map();
  for (const column of columns) {
    let below = 0;
    for (const { colour, tokens } of memory.layers(greatest(column.steps, sizeOf))) {
      if (!paths.has(colour)) paths.set(colour, []);
      paths.get(colour).push(box(column.x0, column.x1, y(below + tokens), y(below)));
      below += tokens;
    }
  }
  const grid = [];
  for (let tokens = 0; tokens <= most; tokens += roundStep(most, 4)) {
    const line = { class: "grid", x1: GUTTER, x2: width, y1: y(tokens), y2: y(tokens) };
    grid.push(svg("line", line), gutterLabel(y(tokens), compact(tokens)));
  }
  const rooms = columns.map(({ x0, x1, steps: [{ room }] }, index) => {
    const joined = room === columns[index - 1]?.steps[0].room;
    return room > most ? "" : joined ? `H${x1}` : `M${x0} ${y(room)}H${x1}`;
  });
  const note = `room for ${compact(fullest.room)} of ${compact(fullest.window)} tokens`;
  return [
    WINDOW_HEIGHT + 8,
    grid,
    [...paths].map(([colour, parts]) => shape(colour, parts)),
    svg("path", { class: "limit", d: rooms.join("") }),
    svg("text", { class: "halo", x: width, y: top + (roomy ? 9 : 16), "text-anchor": "end" }, note),
  ];
}

function foundLane({ found, columns }, top) {
  if (!found) return [0];
  const lit = columns.filter((column) => column.steps.some((step) => found.seen[step.step - 1]));
  return [
    MARK_ROW + 2,
    gutterLabel(top + 7, "could read it", "strong"),
    shape("track", [box(GUTTER, columns.at(-1).x1, top + 3, top + 11)]),
    shape("found", lit.map(({ x0, x1 }) => box(x0, x1, top + 3, top + 11))),
  ];
}

function markLanes({ memory, columns, width }, top) {
  const rows = Object.entries(marksOf(memory)).filter(([, numbers]) => numbers.size);
  const drawn = rows.map(([kind, numbers], index) => {
    const y = top + MARK_ROW * (index + 0.5);
    const marked = columns.filter((column) => column.steps.some((step) => numbers.has(step.step)));
    return [
      gutterLabel(y, kind),
      svg("line", { class: "grid", x1: GUTTER, x2: width, y1: y, y2: y }),
      shape(`mark ${kind}`, marked.map(({ x0, x1 }) => `M${(x0 + x1) / 2} ${y}${GLYPHS[kind]}`)),
    ];
  });
  return [rows.length * MARK_ROW + 10, drawn];
}

/** Stacked bars. `parts` gives a column's values, in the order of `names`. */
function barLane({ columns, width }, top, [title, detail], names, most, parts) {
  const y = (value) => top + BAR_HEIGHT * (1 - value / (most || 1));
  const paths = names.map(() => []);
  for (const { x0, x1, steps } of columns) {
    let below = 0;
    parts(steps).forEach((value, index) => {
      paths[index].push(box(x0, x1, y(below + value), y(below)));
      below += value;
    });
  }
  return [
    BAR_HEIGHT + 10,
    gutterLabel(top + 11, title, "strong"),
    gutterLabel(top + 25, detail),
    svg("line", { class: "grid", x1: GUTTER, x2: width, y1: y(0), y2: y(0) }),
    names.map((name, index) => shape(name, paths[index])),
  ];
}

function cacheLane(scene, top) {
  const sum = (steps, field) => steps.reduce((all, step) => all + (step.usage?.[field] ?? 0), 0);
  const shares = (steps) => {
    const [all, read] = [sum(steps, "input_tokens"), sum(steps, "cache_read_tokens")];
    return all ? [read / all, 1 - read / all] : [];
  };
  return barLane(scene, top, ["cache reads", "0–100%"], ["read", "track"], 1, shares);
}

function costLane(scene, top) {
  const priced = scene.steps.some((step) => step.usage?.cost_usd);
  const parts = (step) => priced
    ? [step.usage?.cost_usd ?? 0, scene.memory.asideCost(step.step)]
    : [(step.usage?.input_tokens ?? 0) + (step.usage?.output_tokens ?? 0) - (step.usage?.cache_read_tokens ?? 0), 0];
  const total = (step) => parts(step)[0] + parts(step)[1];
  const most = total(greatest(scene.steps, total));
  const titles = priced ? ["cost per call", `to ${dollars(most)}`] : ["new tokens", `to ${compact(most)}`];
  return barLane(scene, top, titles, ["cost", "summarised"], most, (steps) => parts(greatest(steps, total)));
}

function axisLane({ steps, x, width, pitch }, top) {
  const every = roundStep(70 / pitch, 1.4);
  const shown = steps.filter(({ step }) => step % every === 0 && x(step + 0.5) < width - 12);
  const labels = shown.map(({ step }) =>
    svg("text", { x: x(step + 0.5), y: top + 6, "text-anchor": "middle" }, whole(step)));
  return [12, gutterLabel(top + 2.5, "step"), labels];
}

/** The steps from `first` to `last`. `x(n)` is where step n begins, and `stepAt` its inverse. */
export function plot(memory, first, last, width, found) {
  const steps = memory.steps.slice(first - 1, last);
  const pitch = Math.min((width - GUTTER) / steps.length, WIDEST);
  const x = (number) => GUTTER + (number - first) * pitch;
  const columns = [];
  const size = Math.ceil(THINNEST / pitch);
  const gap = pitch > 14 ? 1 : 0;
  for (let index = 0; index < steps.length; index += size) {
    const some = steps.slice(index, index + size);
    const [x0, x1] = [some[0].step, some.at(-1).step + 1].map((number) => Math.round(x(number)));
    columns.push({ steps: some, x0: x0 + gap, x1: x1 - gap });
  }
  const scene = { memory, steps, columns, x, width, pitch, found };
  const hatch = svg("pattern",
    { id: "hatch", width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" },
    svg("rect", { width: 5, height: 5, class: "hatch-ground" }),
    svg("rect", { width: 1.6, height: 5, class: "hatch-line" }));
  const nodes = [hatch];
  let height = 0;
  for (const lane of [stageLane, windowLane, foundLane, markLanes, cacheLane, costLane, axisLane]) {
    const [tall, ...drawn] = lane(scene, height);
    nodes.push(drawn);
    height += tall;
  }
  const stepAt = (at) => Math.min(Math.max(first + Math.floor((at - GUTTER) / pitch), first), last);
  return { nodes, height, x, stepAt };
}
