// Text from the model reaches the page only through `append`, which makes text nodes of it.
"use strict";

const [WIDTH, HEIGHT, COLUMN, ROW, MARGIN] = [200, 56, 220, 80, 100];
const MAX_LISTED = 200;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const everything = [];
let shown, chosen, found = new Set();

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** A line of a list, which leads to `target` if there is one. */
function row(text, note, target) {
  const made = element(target ? "button" : "div", "row", text, element("small", "", note));
  if (target) made.onclick = () => choose(target, true);
  return made;
}

/** Links each box to its graph, its sources and its readers, and does the same in its regions. */
function link(graph, parent) {
  for (const box of graph) {
    const blank = { inputs: [], outputs: [], merged: [], attrs: [], regions: [], steps: [], readers: [] };
    Object.assign(box, { ...blank, ...box, graph, parent });
    box.sources = [...new Set(box.inputs.map((port) => graph[port.from]).filter(Boolean))];
    box.sources.forEach((source) => source.readers.push(box));
    const ports = [...box.inputs.filter((port) => port.from === null), ...box.outputs];
    box.words = [box.op, box.name, ...box.merged, ...ports.flatMap((port) => [port.name, port.type])];
    everything.push(box);
    box.regions.forEach((region) => link(region, box));
  }
}

/** Gives each box a row below its sources, and a place in that row near theirs. */
function layOut(graph) {
  for (const box of graph) box.row = box.sources.reduce((row, source) => Math.max(row, source.row + 1), 0);
  // A side branch moves down beside its reader, where that shortens more edges than it stretches.
  for (const box of graph.toReversed()) {
    if (box.readers.length && box.readers.length >= box.sources.length) {
      box.row = box.readers.reduce((row, reader) => Math.min(row, reader.row - 1), Infinity);
    }
  }
  const rows = [];
  graph.forEach((box) => (rows[box.row] ??= []).push(box));
  const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / (numbers.length || 1);
  rows.forEach((boxes) => {
    // The pull to the middle keeps a deep model from drifting sideways.
    for (const box of boxes) box.wanted = 0.5 * mean(box.sources.map((source) => source.x));
    boxes.sort((a, b) => a.wanted - b.wanted);
    boxes.forEach((box, index) => (box.x = index ? Math.max(box.wanted, boxes[index - 1].x + COLUMN) : box.wanted));
    const excess = mean(boxes.map((box) => box.x - box.wanted));
    for (const box of boxes) box.x -= excess;
  });
  const left = graph.reduce((least, box) => Math.min(least, box.x), 0);
  for (const box of graph) [box.x, box.y] = [box.x - left + MARGIN, box.row * ROW + MARGIN / 4];
}

/** An edge that skips rows goes round the side of the boxes between. */
function curve(from, to) {
  const [top, bottom] = [from.y + HEIGHT, to.y];
  if (to.row === from.row + 1) {
    const [a, b, middle] = [from.x + WIDTH / 2, to.x + WIDTH / 2, (top + bottom) / 2];
    return `M${a},${top} C${a},${middle} ${b},${middle} ${b},${bottom}`;
  }
  const [a, b, gap] = [from.x + WIDTH - 30, to.x + WIDTH - 30, ROW - HEIGHT];
  const side = Math.max(a, b) + 32 + 6 * Math.log2(to.row - from.row);
  return `M${a},${top} Q${side},${top} ${side},${top + gap} V${bottom - gap} Q${side},${bottom} ${b},${bottom}`;
}

const slowestOf = (steps) => steps.reduce((slowest, step) => (step.seconds > slowest.seconds ? step : slowest), steps[0]);

function drawBox(box, longest) {
  const type = (box.outputs[0] ?? box.inputs[0])?.type ?? "";
  const step = slowestOf(box.steps);
  const title = element("b", "", step?.ops.includes("+") ? step.ops : box.op, box.regions.length ? " ▸" : "");
  box.element = element("button", box.end ? "box end" : "box", title, element("small", "", box.name), element("small", "", type));
  if (step) {
    box.element.prepend(element("span", "time", step.time + (box.steps.length > 1 ? " +" : "")));
    box.element.style.setProperty("--share", `${(60 * step.seconds) / longest}%`);
  }
  Object.assign(box.element.style, { left: `${box.x}px`, top: `${box.y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` });
  box.element.classList.toggle("found", found.has(box));
  box.element.onclick = () => choose(box, false);
  return box.element;
}

function draw(graph) {
  layOut(graph);
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [edges, longest] = [svg("svg"), slowestOf(data.steps)?.seconds];
  const sheet = element("div", "sheet", edges);
  for (const box of graph) {
    box.edges = [];
    for (const source of box.sources) {
      const path = edges.appendChild(svg("path"));
      path.setAttribute("d", curve(source, box));
      for (const end of [source, box]) end.edges.push(path);
    }
    sheet.append(drawBox(box, longest));
  }
  const extent = (axis, size) => `${graph.reduce((most, box) => Math.max(most, box[axis]), 0) + size + MARGIN}px`;
  Object.assign(sheet.style, { width: extent("x", WIDTH), height: extent("y", HEIGHT), zoom: byId("zoom").value });
  byId("view").replaceChildren(sheet);
  shown = graph;
}

function describe(box) {
  const port = (it, target) => row(it.name || target?.name || "(no name)", it.type, target);
  const sections = {
    Inside: box.parent ? [row(box.parent.name, box.parent.op, box.parent)] : [],
    Regions: box.regions.map((region, index) => row(`Open region ${index + 1}`, "", region[0])),
    Kernels: box.steps.map((step) => row(`${step.ops}: ${step.time}`, `${step.kernel}, giving ${step.result}`)),
    "Merged into it": box.merged.map((name) => row(name, "")),
    Attributes: box.attrs.map((attr) => row(attr, "")),
    Inputs: box.inputs.map((it) => port(it, box.graph[it.from])),
    Outputs: box.outputs.map((it) => row(it.name || "(no name)", it.type)),
    "Read by": box.readers.map((reader) => row(reader.name, reader.op, reader)),
  };
  const parts = Object.entries(sections).filter(([, rows]) => rows.length);
  const lists = parts.flatMap(([title, rows]) => [element("h2", "", title), ...rows.slice(0, MAX_LISTED)]);
  byId("details").replaceChildren(element("h1", "", box.op), element("p", "", box.name), ...lists);
}

const centre = () => chosen?.element.scrollIntoView({ block: "center", inline: "center" });

function choose(box, scrolls) {
  if (box.graph !== shown) draw(box.graph);
  const mark = (it, on) => it && [it.element, ...it.edges].forEach((part) => part.classList.toggle("chosen", on));
  mark(chosen, false);
  mark((chosen = box), true);
  describe(box);
  if (scrolls) centre();
}

/** The matches of the search, or else the slowest steps, or else the inputs and outputs. */
function list() {
  const query = byId("search").value.trim().toLowerCase();
  found = new Set(everything.filter((box) => query && box.words.some((word) => word.toLowerCase().includes(query))));
  shown.forEach((box) => box.element.classList.toggle("found", found.has(box)));
  const boxRow = (box) => row(box.name, box.op, box);
  const stepRow = (step) => row(`${step.time}  ${step.ops}`, step.name, data.graph[step.owner]);
  const [heading, items, toRow] = query
    ? [`${found.size} found`, [...found], boxRow]
    : data.steps.length
      ? ["Slowest steps", data.steps.toSorted((a, b) => b.seconds - a.seconds), stepRow]
      : ["Inputs and outputs", data.graph.filter((box) => box.end), boxRow];
  byId("heading").replaceChildren(heading, items.length > MAX_LISTED ? `, the first ${MAX_LISTED}` : "");
  byId("list").replaceChildren(...items.slice(0, MAX_LISTED).map(toRow));
}

link(data.graph, null);
for (const step of data.steps) {
  data.graph[step.owner]?.steps.push(step);
  data.graph[step.owner]?.words.push(step.ops, step.kernel);
}
document.title = data.title;
byId("title").append(data.title);
byId("summary").append(`${everything.filter((box) => !box.end).length} nodes after the passes`);
if (data.steps.length) byId("summary").append(`, run in ${data.steps.length} steps`);
draw(data.graph);
if (data.graph.length) choose(data.graph[0], true);
list();

byId("search").oninput = list;
byId("search").onkeydown = (event) => {
  const matches = [...found];
  if (event.key === "Enter" && matches.length) choose(matches[(matches.indexOf(chosen) + 1) % matches.length], true);
};
byId("zoom").oninput = () => {
  byId("view").firstChild.style.zoom = byId("zoom").value;
  centre();
};
