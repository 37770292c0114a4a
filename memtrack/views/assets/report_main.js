// Fills the header, connects the controls, and redraws what a change of view has made stale.
function drawHeader() {
  document.title = `${about.command} \u2013 memtrack`;
  byId("command").textContent = about.command;
  byId("filter").textContent = about.filter && `Only ${about.filter}`;
  for (const caveat of about.caveats.split("\n").filter(Boolean))
    byId("warnings").append(element("p", { className: "warning" }, caveat));
  for (const { label, value, note } of records(lists.summary, ["label", "value", "note"]))
    byId("summary").append(element("div", {}, element("dt", {}, label),
      element("dd", { className: "value" }, value), element("dd", { className: "note" }, note)));
  for (const { name, title } of metrics)
    byId("metric").append(element("option", { value: name }, capitalised(title)));
}

function chip(text, changes) {
  return element("button", { className: "chip", title: "Remove this choice", onclick: () => choose(changes) },
    `${text} \u00d7`);
}

function remarkOnSelection() {
  if (view.process && !view.metric.isByThread)
    return "; resident pages are not kept by thread, so export with --pid to see one process's";
  const isPartial = threads.some((thread) => thread.sharesStacks && view.process && isChosen({ thread: thread.index }));
  if (isPartial) return "; there are too many stacks to keep all by thread, so export with --pid or --tid";
  if (view.process && view.metric.name === "peak") return ", its share of the whole heap's peak";
  return selection.whole > selection.total ? `; the graph shows the ${formatBytes(selection.whole)} that grew` : "";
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
  byId("total").textContent = `${about.isSampled ? "about " : ""}` +
    `${formatterOf(view.metric)(selection.total)}${remarkOnSelection()}`;
}

function drawMatched() {
  let matched = 0;
  for (const stack of view.isSearching ? flameRoot.stacks : []) if (isFoundStack(stack)) matched += stack.value;
  byId("matched").textContent = view.isSearching ? `${formatShare(matched, flameRoot.value)} matches` : "";
}

// Each step is run when one of the URL's keys that it depends on has changed.
const SELECTING = ["metric", "at", "range", "process", "thread"];
const steps = [
  [SELECTING, selectStacks, groupSelection],
  [["process", "thread"], findChosenSeries],
  [["search"], searchFunctions],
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
  [["failures"], drawFailures],
  [["rss-parts"], drawResidency],
  [["sizes"], drawSizes],
];

let drawnFrom;
function draw() {
  readView();
  const isStale = (key) => !drawnFrom || drawnFrom.get(key) !== parameters.get(key);
  for (const [keys, ...actions] of steps) if (keys.some(isStale)) for (const action of actions) action();
  drawControls();
  if (isStale("search")) revealMatch();
  drawnFrom = parameters;
}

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
    byId("search").focus();
  }
};

drawHeader();
draw();
