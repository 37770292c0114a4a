// Fills the header, and connects the controls.
const MOST_UNSEEN_LISTED = 5;

function drawHeader() {
  const warn = (text) => byId("warnings").append(element("p", { className: "warning" }, text));
  document.title = `${about.command} \u2013 memtrack`;
  byId("command").textContent = about.command;
  byId("filter").textContent = about.filter && `Only ${about.filter}`;
  if (about.incomplete) warn(`This trace is incomplete: ${about.incomplete}.`);
  const unseen = processes.filter((process) => process.listed && process.unseen);
  for (const process of unseen.slice(0, MOST_UNSEEN_LISTED))
    warn(`The allocations of process ${process.pid} are missing: ${process.unseen}`);
  for (const { label, value, note } of records(lists.summary, ["label", "value", "note"]))
    byId("summary").append(element("div", {}, element("dt", {}, label),
      element("dd", { className: "value" }, value), element("dd", { className: "note" }, note)));
}

function chooseMetric() {
  choice.metric = byId("metric").selectedIndex;
  choice.inverted = byId("inverted").checked;
  rebuildFlame();
  drawFunctions();
  drawStacks();
}

function search() {
  const wanted = byId("search").value.toLowerCase();
  choice.found = wanted ? names.map((name) => name.toLowerCase().includes(wanted)) : null;
  drawFlame();
  drawFunctions();
  drawStacks();
}

for (const { name, title } of metrics)
  byId("metric").append(
    element("option", { value: name, selected: name === about.metric }, capitalised(title)));
byId("metric").onchange = byId("inverted").onchange = chooseMetric;
byId("search").oninput = search;
byId("reset").onclick = () => zoom(flameRoot);
window.onresize = drawChart;
window.onkeydown = (event) => {
  if (event.key === "Escape") zoom(flameRoot);
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
};

drawHeader();
drawChart();
chooseMetric();
drawProcesses();
drawSizes();
