// The page's tables.
const SHOWN_ONLY_IF_CHOSEN = ["live", "growth", "indirect", "cyclic", "resident-mapped", "held"];

const figureColumn = (key, title, metric, value, variance) =>
  ({ ...numberColumn(key, title, value), show: (row) => formatFigure(metric, value(row), variance(row) ?? 0) });

const metricColumn = (metric, value = (row) => row.costs[metric.index], variance = (row) => row.variances?.[metric.index]) =>
  figureColumn(metric.name, metric.name === "leaked" ? "At exit" : capitalised(metric.name), metric, value, variance);

// Each metric, with the chosen one always in view.
function costColumns(wanted = () => true) {
  return metrics.filter(wanted)
    .filter((metric) => metric === view.metric || !SHOWN_ONLY_IF_CHOSEN.includes(metric.name))
    .map((metric) => (metric === view.metric ? metricColumn(metric) : optional(metricColumn(metric))));
}

function addStack(sum, stack) {
  for (const key of ["value", "variance", "width"]) sum[key] += stack[key];
}

// Adds each stack's value to the groups of its frames: to its innermost as `self`, and once to each
// as `inclusive`. A group whose frames differ shows no line and no address.
function groupStacks(groupOf) {
  const groups = [];
  const noSum = () => ({ value: 0, variance: 0, width: 0 });
  for (const stack of selection.stacks) {
    if (!stack.value) continue;
    for (const frame of stack.frames) {
      const group = (groups[groupOf(frame)] ??= { frame, frames: new Set(), self: noSum(), inclusive: noSum() });
      if (group.lastStack !== stack) addStack(group.inclusive, stack);
      group.frames.add(frame);
      group.lastStack = stack;
    }
    addStack(groups[groupOf(stack.frames[0])].self, stack);
  }
  // This is the order of those whose self cost is equal.
  return groups.filter(Boolean).sort((a, b) => b.inclusive.value - a.inclusive.value);
}

let functionRows, lineRows;
function groupSelection() {
  functionRows = groupStacks((frame) => frame.function);
  lineRows = groupStacks((frame) => frame.index).filter(({ frame }) => frame.file && frame.line);
}

function placeOfGroup({ frame, frames: all }) {
  const isShared = [...all].every((other) => placeOf(other) === placeOf(frame));
  return isShared ? placeOf(frame) : frame.file || frame.module;
}

function drawGroups(id, rows) {
  const sumColumns = (key) => [
    figureColumn(key, capitalised(key), view.metric, (row) => row[key].value, (row) => row[key].variance),
    optional(numberColumn(`${key}-share`, "%", (row) => row[key].width, (width) => formatShare(width, selection.whole))),
  ];
  drawTable(id, [
    ...sumColumns("self"),
    ...sumColumns("inclusive"),
    textColumn("name", "Function", (row) => names[row.frame.name]),
    textColumn("place", "Location", placeOfGroup),
  ], rows.filter((row) => !view.isSearching || [...row.frames].some(isFoundFrame)), "-self", rows.length);
}

function drawStacks() {
  // The other metrics describe the whole recording, not the chosen time.
  const figures = view.hasTime ? [metricColumn(view.metric, (stack) => stack.value, (stack) => stack.variance)]
    : costColumns((metric) => metric.isByThread || !narrowsToThread());
  drawTable("stacks", [...figures, ...stackColumns("stacks"), ...heldByColumns()],
    selection.stacks.filter(isFoundStack), `-${view.metric.name}`, stacks.size);
}

const growing = records(lists.growing,
  ["node", "rate", "rateText", "live", "kind", "isCaller", "members", "process", "remark"]);
// By enum growth_kind.
const GROWTH_DOUBTS = ["", "it cannot be told yet whether it only replaces older blocks",
  "probably only replaces older blocks"];

function isAtOrBelow(node, caller) {
  while (node > caller) node -= lists.nodes[2 * node];
  return node === caller;
}

function meanVariancePerByte(group) {
  const weight = (site) => liveAt(site, lastMoment) + 1;
  return sumOf(group, (site) => weight(site) * variancePerByte(site)) / sumOf(group, weight) || 0;
}

const sitesOfLine = (frame) =>
  [...stacks.values()].filter((stack) => stack.frames.includes(frame)).flatMap((stack) => stack.sites);

function drawGrowing() {
  const remark = (row) => [row.members > 1 && `${row.members} stacks of this line together`, row.process, row.remark,
    GROWTH_DOUBTS[row.kind]].filter(Boolean).join("; ");
  const sitesOf = (row) => (row.sites ??= row.isCaller
    ? sites.filter((site) => isAtOrBelow(site.node, row.node))
    : row.members > 1 ? sitesOfLine(ownFrameOf(framesOf(row.node))) : (stacks.get(row.node)?.sites ?? []));
  const isShown = (row) => sitesOf(row).some(isChosen);
  const variance = (row) => (hasEstimates ? row.live * meanVariancePerByte(sitesOf(row)) : 0);
  // A rate is as uncertain as the bytes that it has led to.
  const rateError = (row) => formatError(liveMetric, variance(row) * (row.rate / row.live) ** 2 || 0);
  byId("growth-conclusion").textContent = lists.growthConclusion[0] ?? "";
  drawTable("growing", [
    { ...numberColumn("rate", "Rate", (row) => (row.kind ? -1 / row.rate : row.rate)),
      show: (row) => row.rateText + rateError(row).replace(/B$/, "B/s") },
    figureColumn("live", "Live at the end", liveMetric, (row) => row.live, variance),
    ...stackColumns("growing"),
    ...heldByColumns(),
    ...(growing.some(remark) ? [{ ...textColumn("remark", "Note", remark), className: "faint" }] : []),
  ], growing.filter(isShown), "-rate", lists.growthConclusion.length);
  byId("growing").hidden = !growing.length;
}

function drawFailures() {
  drawTable("failures", [
    numberColumn("size", "Largest size", (row) => row.size, formatBytes),
    numberColumn("calls", "Calls", (row) => row.calls, formatCount),
    numberColumn("time", "Last at", (row) => row.lastNs, formatTime),
    ...stackColumns("failures"),
  ], records(lists.failures, ["node", "size", "calls", "lastNs"]), "-time");
}

// Each process directly under its parent, with `depth` and `position` set.
function processesInTreeOrder() {
  const top = { depth: -1, children: [] };
  for (const process of processes) {
    const parent = processes[process.parent] ?? top;
    Object.assign(process, { depth: parent.depth + 1, children: [] });
    parent.children.push(process);
  }
  const ordered = [];
  for (const pending = top.children.reverse(); pending.length; ) {
    const process = pending.pop();
    process.position = ordered.length;
    if (process.listed) ordered.push(process);
    for (const child of process.children.reverse()) pending.push(child);
  }
  return ordered;
}

// A button that shows only the stacks of a process or thread, or all of them again.
function chooser(kind, row, text, indent = 0) {
  const isOn = view[kind] === row && (kind === "thread" || !view.thread);
  const id = `${kind}-${row.index}`;
  const onclick = () => {
    choose({ process: null, thread: null, [kind]: isOn ? null : row.index });
    byId(id).focus({ preventScroll: true });
    if (!isOn) byId("flame").parentNode.scrollIntoView();
  };
  const button = element("button", { id, onclick, className: "chooser two-lines", title: text }, text);
  button.style.marginLeft = `${indent}ch`;
  button.setAttribute("aria-pressed", isOn);
  return button;
}

// Processes and threads have figures only for the whole recording.
const isOfWholeRecording = (metric) => !view.hasTime || metric !== view.metric;

// Gives each process and thread the variances of its own sites.
function sumVariances() {
  for (const site of hasEstimates ? sites : []) {
    const thread = threads[site.thread];
    for (const [owner, row] of thread ? [["thread", thread], ["process", processes[thread.process]]] : [])
      row.variances = figuresOf(site, owner).variances.map((variance, i) => variance + (row.variances?.[i] ?? 0));
  }
}

const orderedProcesses = processesInTreeOrder();
function drawProcesses() {
  const command = (process) => chooser("process", process,
    `${process.depth ? "\u2514 " : ""}${process.command || "(unknown)"}${process.gap && ` (${process.gap})`}`,
    Math.min(Math.max(process.depth - 1, 0), 20) * 2);
  drawTable("processes", [
    textColumn("tree", "Command", (process) => process.position, command),
    numberColumn("pid", "Pid", (process) => process.pid, String),
    ...costColumns(isOfWholeRecording),
    optional({
      ...numberColumn("rss", "Peak RSS", (process) => process.peakRss),
      show: ({ peakRss, rssIsAtLeast }) => (peakRss ? formatBytes(peakRss) + (rssIsAtLeast ? "+" : "") : "-"),
    }),
    numberColumn("exit", "Exit", (process) => process.status, String),
  ], orderedProcesses);
}

const activeThreads = threads.filter((thread) => thread.isActive);
const isThreaded = activeThreads.some((thread) => thread.tid !== processes[thread.process].pid);
function drawThreads() {
  const nameOf = (thread) => thread.name || `thread ${thread.tid}`;
  drawTable("threads", [
    textColumn("name", "Name", nameOf, (thread) => chooser("thread", thread, nameOf(thread))),
    numberColumn("tid", "Tid", (thread) => thread.tid, String),
    numberColumn("pid", "Pid", (thread) => processes[thread.process].pid, String),
    ...costColumns((metric) => metric.isByThread && metric.name !== "mapped" && isOfWholeRecording(metric)),
  ], activeThreads.filter((thread) => isThreaded && (!view.process || thread.process === view.process.index)),
  `-${view.metric.name}`);
}

function barColumn(rows, value) {
  const most = Math.max(...rows.map(value));
  return textColumn("bar", "", value, (row) =>
    element("div", { className: "share", style: `width:${(100 * value(row)) / most}%` }));
}

function drawSizes() {
  const sizes = records(lists.sizes, ["limit", "allocations", "bytes", "allocationsVariance", "bytesVariance"]);
  drawTable("sizes", [
    numberColumn("limit", "Up to", (size) => size.limit, formatBytes),
    figureColumn("count", "Allocations", metricNamed("count"), (size) => size.allocations, (size) => size.allocationsVariance),
    figureColumn("bytes", "Bytes", metricNamed("allocated"), (size) => size.bytes, (size) => size.bytesVariance),
    barColumn(sizes, (size) => size.allocations),
  ], sizes);
}

function drawResidency() {
  const parts = records(lists.rssParts, ["title", "bytes"]);
  const [subject, conclusion] = lists.residency;
  if (subject) byId("rss-conclusion").textContent = `RSS was ${subject}. ${conclusion}`;
  drawTable("rss-parts", [
    numberColumn("bytes", "Bytes", (part) => part.bytes, formatBytes),
    { ...textColumn("part", "Part", (part) => part.title), className: "label" },
    barColumn(parts, (part) => part.bytes),
  ], parts, "-bytes");
}
