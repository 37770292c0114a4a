// Fills the header, connects the controls, and redraws what a change of view has made stale.
// A tile leads to the stacks behind its figure, or else to the section that explains it.
function tile({ label, value, note, metric }) {
  const section = metricNamed(metric) ? "flame" : label === "Failed" ? "failures"
    : label.includes("RSS") ? (lists.rssParts.length ? "rss-parts" : "processes") : undefined;
  const onclick = (event) => {
    event.preventDefault();
    if (metricNamed(metric)) choose({ ...NO_TIME, metric, process: null, thread: null, search: null, zoom: null, stacks: null });
    byId(section).parentNode.scrollIntoView();
    Object.assign(byId(section), { tabIndex: -1 }).focus({ preventScroll: true });
  };
  return element("div", {},
    element("dt", {}, section ? element("a", { href: metric ? `#metric=${metric}` : "#", onclick }, label) : label),
    element("dd", { className: "value" }, value), element("dd", { className: "note" }, note));
}

function drawHeader() {
  document.title = `${about.command} \u2013 memtrack`;
  byId("command").textContent = about.command;
  byId("filter").textContent = about.filter && `Only ${about.filter}`;
  byId("opening").append(...lists.opening.map((sentence) => element("p", {}, sentence)));
  for (const caveat of about.caveats.split("\n").filter(Boolean))
    byId("warnings").append(element("p", { className: "warning" }, caveat));
  byId("summary").append(...records(lists.summary, ["label", "value", "note", "metric"]).map(tile));
  for (const { name, title } of metrics)
    byId("metric").append(element("option", { value: name }, capitalised(title)));
}

function chip(text, changes) {
  return element("button", { className: "chip", title: "Remove this choice", onclick: () => choose(changes) },
    `${text} \u00d7`);
}

function remarkOnSelection() {
  if (view.process && view.metric.name === "held") return "; holders are not kept by process, so export with --pid";
  if (view.process && !view.metric.isByThread && !selection.total)
    return "; the process had none at the reading that is shown, so export with --pid to see its own";
  if (view.thread && !view.metric.isByThread) return " in the whole process, as pages are not kept by thread";
  const isPartial = threads.some((thread) => thread.sharesStacks && view.process && isChosen({ thread: thread.index }));
  if (isPartial) return "; there are too many stacks to keep all by thread, so export with --pid or --tid";
  if (view.process && view.metric.name === "peak") return `, the ${view.thread ? "thread" : "process"}'s own peak`;
  return selection.stacks.some((stack) => stack.value < 0)
    ? `; the graph shows the ${formatBytes(selection.whole)} in functions that grew` : "";
}

// The flags that give the same figures on the command line, where a rounded time might not.
function timeFlags() {
  const exact = (moment) => `${(timeOf(moment) / 1e9).toFixed(9).replace(/\.?0+$/, "")}s`;
  return view.range ? `--from ${exact(view.range[0])} --to ${exact(view.range[1])}`
    : view.hasTime ? `--at ${exact(view.moment)}` : "";
}

function drawControls() {
  const chips = [];
  if (view.range) chips.push(chip(`from ${view.range.map(timeOf).map(formatTime).join(" to ")}`, NO_TIME));
  else if (view.hasTime) chips.push(chip(`at ${formatTime(timeOf(view.moment))}`, NO_TIME));
  if (view.thread) chips.push(chip(`thread ${view.thread.tid} ${view.thread.name}`.trimEnd(), { thread: null }));
  else if (view.process) chips.push(chip(`process ${view.process.pid}`, { process: null }));
  byId("chosen").replaceChildren(...chips);
  byId("metric").value = view.metric.name;
  byId("inverted").checked = view.inverted;
  if (byId("search").value !== view.search) byId("search").value = view.search;
  byId("total").textContent = formatFigure(view.metric, selection.total, selection.variance, true) + remarkOnSelection();
  byId("time-flags").textContent = timeFlags();
}

function drawMatched() {
  let matched = 0;
  for (const stack of view.isSearching ? flameRoot.stacks : []) if (isFoundStack(stack)) matched += stack.width;
  byId("matched").textContent = view.isSearching ? `${formatShare(matched, flameRoot.value)} matches` : "";
}

// Each step is run when one of the URL's keys that it depends on has changed.
const SELECTING = ["metric", "at", "range", "process", "thread"];
const steps = [
  [SELECTING, selectStacks, groupSelection],
  [["metric", "process", "thread"], findChosenSeries],
  [["search"], searchFrames],
  [[...SELECTING, "span", "hide"], drawChart],
  [[...SELECTING, "inverted"], rebuildFlame],
  [[...SELECTING, "inverted", "zoom", "search"], drawFlame],
  [[...SELECTING, "search"], drawMatched],
  [[...SELECTING, "search", "functions"], () => drawGroups("functions", functionRows)],
  [[...SELECTING, "search", "lines"], () => drawGroups("lines", lineRows)],
  [[...SELECTING, "search", "stacks"], drawStacks],
  [[...SELECTING, "processes"], drawProcesses],
  [[...SELECTING, "threads"], drawThreads],
  [["process", "thread", "growing"], drawGrowing],
  [["holder", "held"], drawHolders],
  [["open"], openChosenStacks],
  [["failures"], drawFailures],
  [["rss-parts"], drawResidency],
  [["sizes"], drawSizes],
];

// A search shortens the tables. The page keeps its length, and the tables that the reader has
// scrolled past keep theirs, so that nothing moves.
const searchedTables = ["functions", "lines", "stacks"].map(byId);
function holdLayout() {
  for (const table of searchedTables) {
    const { top, height } = table.getBoundingClientRect();
    if (top < byId("controls").offsetHeight) table.style.minHeight ||= `${height}px`;
  }
  document.body.style.minHeight = `${scrollY + innerHeight}px`;
}

function releaseLayout() {
  for (const table of searchedTables) table.style.minHeight = "";
  document.body.style.minHeight = "";
}

let drawnFrom;
function draw() {
  readView();
  const isStale = (key) => !drawnFrom || drawnFrom.get(key) !== parameters.get(key);
  if (SELECTING.some(isStale) || (isStale("search") && !view.search)) releaseLayout();
  else if (isStale("search")) holdLayout();
  for (const [keys, ...actions] of steps) if (keys.some(isStale)) for (const action of actions) action();
  drawControls();
  if (isStale("search")) revealMatch();
  drawnFrom = parameters;
}

const controlsAreInView = () => byId("controls").getBoundingClientRect().bottom <= innerHeight;

byId("metric").onchange = () => choose({ ...NO_TIME, metric: byId("metric").value });
byId("inverted").onchange = () => choose({ inverted: byId("inverted").checked ? 1 : null, zoom: null });
byId("search").oninput = () => choose({ search: byId("search").value || null }, "typing");
byId("reset").onclick = () => zoomTo(flameRoot);
window.onresize = () => {
  drawChart();
  drawFlame();
};
window.onpopstate = window.onpageshow = () => {
  lastGesture = undefined;
  draw();
};
window.onkeydown = (event) => {
  if (event.target === byId("search")) return;
  if (event.key === "Escape") zoomTo(flameRoot);
  if (event.key === "/") {
    event.preventDefault();
    byId("search").focus({ preventScroll: controlsAreInView() });
  }
};

sumVariances();
drawHeader();
draw();
