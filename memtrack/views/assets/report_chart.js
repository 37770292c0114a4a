// Heap, RSS and mapped memory over time. The chart is also where a moment or a range is chosen.
const CHART = { height: 230, left: 70, top: 22, bottom: 206 };
const CLICK_PIXELS = 4;
const allSeries = [["heap", "Heap"], ["rss", processes.length > 1 ? "RSS, largest process" : "RSS"], ["mapped", "Mapped"]]
  .map(([key, title]) => ({ key, title, stepNs: about.intervalNs, values: points.map((point) => point[key]) }))
  .filter((series) => series.values.some(Boolean));
let chartScale; // of what is drawn now
let chosenSeries = [];

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// The live bytes of some sites at the end of each step, each site's multiplied by its weight.
function sumTrails(group, weightOf) {
  const values = new Array(lastMoment).fill(0);
  for (const site of group) {
    const weight = weightOf(site);
    values[0] += weight * site.firstLive;
    for (let i = 0; i + 1 < site.trail.length && site.trail[i] < lastMoment; i += 2)
      values[site.trail[i]] += weight * site.trail[i + 1];
  }
  for (let step = 1; step < lastMoment; step++) values[step] += values[step - 1];
  values[lastMoment - 1] = sumOf(group, (site) => weightOf(site) * liveAt(site, lastMoment));
  return values;
}

// For each step, the variance of each live byte of some sites.
function noiseOf(group) {
  if (!hasEstimates || !liveMetric) return undefined;
  const [bytes, variances] = [sumTrails(group, () => 1), sumTrails(group, variancePerByte)];
  const usual = meanVariancePerByte(group);
  return bytes.map((live, step) => (live ? Math.max(variances[step], 0) / live : usual));
}

// The heap of the chosen process or thread.
function findChosenSeries() {
  chosenSeries = [];
  if (!view.process || !liveMetric) return;
  const chosen = sites.filter(isChosen);
  const title = narrowsToThread() ? `Thread ${view.thread.tid}` : `Process ${view.process.pid}`;
  chosenSeries = [{ key: "chosen", title, stepNs: about.stepNs, values: sumTrails(chosen, () => 1), noise: noiseOf(chosen) }];
}

const indexAt = (series, ns) => Math.floor((ns - about.startNs) / series.stepNs);

function highestOf(series) {
  const { fromNs, toNs } = chartScale;
  return Math.max(0, ...series.values.slice(indexAt(series, fromNs), indexAt(series, toNs - 1) + 1));
}

// An RSS of zero means that no reading was taken: before the first, or after the last exit.
function formatSeries(series, value, ns) {
  if (series.key === "rss" && !value) return "unknown";
  if (series.key === "heap") series.noise ??= noiseOf(sites);
  if (!series.noise) return formatBytes(value);
  const peak = metricNamed("peak");
  if (series.key === "heap" && value === Math.max(...series.values)) return formatFigure(peak, value, peak.variance, true);
  ns ??= about.startNs + Math.max(series.values.indexOf(value), 0) * series.stepNs;
  const step = Math.min(Math.floor((ns - about.startNs) / about.stepNs), lastMoment - 1);
  return formatFigure(liveMetric, value, value * series.noise[step], true);
}

// Shows each series' value at a time, or its highest.
function fillLegend(ns) {
  for (const label of byId("legend").children) {
    const { series } = label;
    const value = ns === undefined ? highestOf(series) : (series.values[indexAt(series, ns)] ?? 0);
    label.lastChild.textContent = ` ${series.title} ${formatSeries(series, value, ns)}`;
  }
  byId("legend-time").textContent = ns === undefined ? "(the highest values)" : `at ${formatTime(ns)}`;
}

function legendEntry(series) {
  const { key } = series;
  const onchange = () => {
    const hidden = view.hidden.filter((other) => other && other !== key);
    if (!view.hidden.includes(key)) hidden.push(key);
    choose({ hide: hidden.join(".") || null });
    byId(`show-${key}`).focus();
  };
  return element("label", { series, style: `color: var(--${key})` },
    element("input", {
      type: "checkbox", id: `show-${key}`, checked: !view.hidden.includes(key), onchange,
      style: `accent-color: var(--${key})`,
    }), "");
}

function drawAxes(svg, ceiling, byteStep) {
  const { fromNs, toNs, right, xOf, yOf } = chartScale;
  for (let bytes = 0; bytes <= ceiling; bytes += byteStep) {
    const y = yOf(bytes);
    svg.append(shape("line", { class: "grid", x1: CHART.left, x2: right, y1: y, y2: y }),
      shape("text", { class: "bytes", x: CHART.left - 8, y: y + 4, "text-anchor": "end" }, formatBytes(bytes)));
  }
  const roughStep = (toNs - fromNs) / Math.max(2, right / 130);
  const decade = 10 ** Math.floor(Math.log10(roughStep));
  const timeStep = decade * [1, 2, 5, 10].find((factor) => factor * decade >= roughStep);
  for (let ns = Math.ceil(fromNs / timeStep) * timeStep; xOf(ns) < right - 20; ns += timeStep)
    svg.append(shape("text", { class: "time", x: xOf(ns), y: CHART.bottom + 17, "text-anchor": "middle" }, formatTime(ns)));
}

function seriesShape(series) {
  const { fromNs, toNs, xOf, yOf } = chartScale;
  const end = Math.min(indexAt(series, toNs - 1) + 1, series.values.length);
  let d = `M${CHART.left},${CHART.bottom}`;
  for (let i = indexAt(series, fromNs); i < end; i++)
    d += `V${yOf(series.values[i])}H${xOf(Math.min(about.startNs + (i + 1) * series.stepNs, toNs))}`;
  return shape("path", { class: `series ${series.key}`, style: `color: var(--${series.key})`, d: `${d}V${CHART.bottom}` });
}

function drawPeak(svg) {
  const { fromNs, toNs, right, xOf, yOf } = chartScale;
  if (allSeries[0].key !== "heap" || view.hidden.includes("heap")) return;
  if (about.peakNs < fromNs || about.peakNs > toNs) return;
  const peak = Math.max(...allSeries[0].values);
  const [x, y] = [Math.min(xOf(about.peakNs), right), yOf(peak)];
  svg.append(shape("circle", { class: "peak", cx: x, cy: y, r: 4 }),
    shape("text", { id: "peak", class: "peak", x, y: y - 9, "text-anchor": x > right / 2 ? "end" : "start" },
      `peak ${formatSeries(allSeries[0], peak)} at ${formatTime(about.peakNs)}`));
}

function markMoments(from, to) {
  const { right, xOf } = chartScale;
  const [x1, x2] = [from, to].map((moment) => Math.min(Math.max(xOf(timeOf(moment)), CHART.left), right));
  byId("marked").setAttribute("d", `M${x1},${CHART.top}H${x2}V${CHART.bottom}H${x1}Z`);
}

function drawChart() {
  byId("over-time").hidden = !allSeries.length;
  if (!allSeries.length) return;
  const series = [...allSeries, ...chosenSeries];
  const shown = series.filter(({ key }) => !view.hidden.includes(key));
  const width = byId("chart").clientWidth;
  const right = Math.max(width - 10, CHART.left + 1);
  const [fromNs, toNs] = view.span?.map(timeOf) ?? [about.startNs, about.startNs + points.length * about.intervalNs];
  chartScale = { fromNs, toNs, right };
  const highest = Math.max(1, ...shown.map(highestOf));
  const byteStep = 2 ** Math.max(0, Math.ceil(Math.log2(highest / 5)));
  const ceiling = Math.ceil(highest / byteStep) * byteStep;
  chartScale.xOf = (ns) => CHART.left + ((right - CHART.left) * (ns - fromNs)) / (toNs - fromNs);
  chartScale.yOf = (bytes) => CHART.bottom - ((CHART.bottom - CHART.top) * bytes) / ceiling;

  const svg = shape("svg", { width, height: CHART.height, "aria-hidden": true });
  drawAxes(svg, ceiling, byteStep);
  svg.append(...shown.sort((a, b) => highestOf(b) - highestOf(a)).map(seriesShape));
  svg.append(shape("path", { id: "marked" }), shape("path", { id: "cursor" }));
  drawPeak(svg);
  byId("chart").replaceChildren(svg);
  if (view.hasTime) markMoments(...(view.range ?? [view.moment, view.moment]));
  byId("legend").replaceChildren(...series.map(legendEntry));
  fillLegend();
  byId("zoom-time").disabled = !view.range;
  byId("whole-time").disabled = !view.span;
  byId("chart-hint").hidden = !liveMetric;
}

function timeUnder(event) {
  const { fromNs, toNs, right } = chartScale;
  const x = event.clientX - byId("chart").getBoundingClientRect().left;
  const share = Math.min(Math.max((x - CHART.left) / (right - CHART.left), 0), 0.99999);
  return fromNs + share * (toNs - fromNs);
}

const momentUnder = (event) =>
  Math.min(Math.round((timeUnder(event) - about.startNs) / about.stepNs), lastMoment);

function chooseMoments(first, second, gesture) {
  const range = `${Math.min(first, second)}-${Math.max(first, second)}`;
  choose(first === second ? { at: first, range: null } : { at: null, range }, gesture);
}

let dragStart;
byId("chart").onpointerdown = (event) => {
  if (event.button || !liveMetric) return;
  if (event.target.classList.contains("peak")) return choose({ ...NO_TIME, metric: "peak" });
  dragStart = event;
  byId("chart").setPointerCapture(event.pointerId);
};
byId("chart").onpointermove = (event) => {
  const ns = timeUnder(event);
  byId("cursor").setAttribute("d", `M${chartScale.xOf(ns)},${CHART.top}V${CHART.bottom}`);
  fillLegend(ns);
  if (dragStart) markMoments(momentUnder(dragStart), momentUnder(event));
};
byId("chart").onpointerup = (event) => {
  if (!dragStart) return;
  const end = Math.abs(event.clientX - dragStart.clientX) < CLICK_PIXELS ? dragStart : event;
  chooseMoments(momentUnder(dragStart), momentUnder(end));
  dragStart = undefined;
};
byId("chart").onpointercancel = () => {
  dragStart = undefined;
  drawChart();
};
byId("chart").onpointerleave = () => {
  byId("cursor").removeAttribute("d");
  fillLegend();
};
// With Shift, the keys move one end of a range and leave its anchor. For a range that they did not
// make, the first key chooses the end.
let keyed = {};
byId("chart").onkeydown = (event) => {
  const stride = Math.ceil((view.span ? view.span[1] - view.span[0] : lastMoment) / 50);
  const step = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity }[event.key];
  if (!step || !liveMetric) return;
  event.preventDefault();
  const [from, to] = view.range ?? [view.moment ?? (step < 0 ? lastMoment : 0)];
  const isLeft = keyed.range === `${view.range}` ? keyed.anchor === to : step < 0;
  const [anchor, end] = isLeft ? [to ?? from, from] : [from, to ?? from];
  const moved = Math.min(Math.max(end + step, 0), lastMoment);
  chooseMoments(event.shiftKey ? anchor : moved, moved, "chart keys");
  keyed = { anchor, range: `${view.range}` };
};
byId("zoom-time").onclick = () => choose({ span: view.range.join("-") });
byId("whole-time").onclick = () => choose({ span: null });
