// The page's tables.
const openStacks = new Set();
const SHOWN_ONLY_IF_CHOSEN = ["live", "growth", "indirect", "cyclic", "resident-mapped"];

const metricColumn = (metric, value = (row) => row.costs[metric.index]) =>
  numberColumn(metric.name, metric.name === "leaked" ? "At exit" : capitalised(metric.name), value, formatterOf(metric));

// Each metric, with the chosen one always in view.
function costColumns(wanted = () => true) {
  return metrics.filter(wanted)
    .filter((metric) => metric === view.metric || !SHOWN_ONLY_IF_CHOSEN.includes(metric.name))
    .map((metric) => (metric === view.metric ? metricColumn(metric) : optional(metricColumn(metric))));
}

const shareColumn = (key, value) =>
  numberColumn(key, "%", value, (part) => formatShare(part, selection.whole));

// Adds each stack's value to the groups of its frames: to its innermost as `self`, and once to each
// as `inclusive`. A group's `line` is 0 if its frames have several.
function groupStacks(groupOf) {
  const groups = [];
  for (const stack of selection.stacks) {
    if (!stack.value) continue;
    for (const frame of stack.frames) {
      const group = (groups[groupOf(frame)] ??= { frame, line: frame.line, self: 0, inclusive: 0 });
      if (group.lastStack !== stack) group.inclusive += stack.value;
      if (group.line !== frame.line) group.line = 0;
      group.lastStack = stack;
    }
    groups[groupOf(stack.frames[0])].self += stack.value;
  }
  // This is the order of those whose self cost is equal.
  return groups.filter(Boolean).sort((a, b) => b.inclusive - a.inclusive);
}

let functionRows, lineRows;
function groupSelection() {
  functionRows = groupStacks((frame) => frame.function);
  lineRows = groupStacks((frame) => frame.index).filter(({ frame }) => frame.file && frame.line);
}

function drawGroups(id, rows) {
  const format = formatterOf(view.metric);
  drawTable(id, [
    numberColumn("self", "Self", (row) => row.self, format),
    optional(shareColumn("self-share", (row) => row.self)),
    numberColumn("inclusive", "Inclusive", (row) => row.inclusive, format),
    optional(shareColumn("inclusive-share", (row) => row.inclusive)),
    textColumn("name", "Function", (row) => names[row.frame.name]),
    textColumn("place", "Location", (row) => placeOf({ ...row.frame, line: row.line })),
  ], rows.filter((row) => !view.isSearching || isFoundFrame(row.frame)), "-self", rows.length);
}

async function copyStack(stackFrames, list, button) {
  const text = stackFrames.map((frame) => `${names[frame.name]}  ${placeOf(frame)}`.trimEnd()).join("\n");
  try {
    await navigator.clipboard.writeText(`${text}\n`);
    button.textContent = "Copied";
  } catch {
    // A page that came over plain HTTP, or sits in a frame, may not use the clipboard.
    getSelection().selectAllChildren(list);
    button.textContent = "Selected; press Ctrl+C";
  }
}

function stackElement(table, node) {
  const key = `${table} ${node}`;
  const stackFrames = framesOf(node);
  const caption = element("summary", {}, names[stackFrames[0].name]);
  if (stackFrames.length > 1)
    caption.append(element("span", { className: "faint" }, ` \u2190 ${names[stackFrames[1].name]}`));
  const stack = element("details", { open: openStacks.has(key) }, caption);

  function fill() {
    if (!stack.open || stack.children.length > 1) return;
    const list = element("div", { className: "frames" });
    for (const frame of stackFrames)
      list.append(element("div", { className: isFoundFrame(frame) ? "found" : "" },
        `${names[frame.name]}  `, element("span", { className: "faint" }, placeOf(frame))));
    const copy = element("button", { className: "copy", onclick: () => copyStack(stackFrames, list, copy) }, "Copy");
    stack.append(list, copy);
  }

  // The toggle event comes too late for a table that is redrawn at once.
  caption.onclick = () => openStacks[stack.open ? "delete" : "add"](key);
  stack.ontoggle = fill;
  fill();
  return stack;
}

function stackColumns(table) {
  const innermost = (row) => frames[lists.nodes[2 * row.node + 1]];
  return [
    textColumn("name", "Stack", (row) => names[innermost(row).name], (row) => stackElement(table, row.node)),
    optional(textColumn("place", "Location", (row) => placeOf(innermost(row)))),
  ];
}

function drawStacks() {
  // The other metrics describe the whole recording, not the chosen time.
  const figures = view.hasTime ? [metricColumn(view.metric, (stack) => stack.value)] : costColumns();
  drawTable("stacks", [...figures, ...stackColumns("stacks")],
    selection.stacks.filter(isFoundStack), `-${view.metric.name}`, stacks.size);
}

const growing = records(lists.growing,
  ["node", "rate", "rateText", "live", "kind", "isCaller", "process", "remark"]);
// By enum growth_kind.
const GROWTH_DOUBTS = ["", "it cannot be told yet whether it only replaces older blocks",
  "probably only replaces older blocks"];

function isAtOrBelow(node, caller) {
  while (node > caller) node -= lists.nodes[2 * node];
  return node === caller;
}

function drawGrowing() {
  const remark = (row) => [row.process, row.remark, GROWTH_DOUBTS[row.kind]].filter(Boolean).join("; ");
  const isShown = ({ node, isCaller }) => isCaller
    ? sites.some((site) => isChosen(site) && isAtOrBelow(site.node, node))
    : stacks.get(node)?.sites.some(isChosen);
  byId("growth-conclusion").textContent = lists.growthConclusion[0] ?? "";
  drawTable("growing", [
    { ...numberColumn("rate", "Rate", (row) => (row.kind ? -1 / row.rate : row.rate)), show: (row) => row.rateText },
    numberColumn("live", "Live at the end", (row) => row.live, formatBytes),
    ...stackColumns("growing"),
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
  const sizes = records(lists.sizes, ["limit", "allocations", "bytes"]);
  drawTable("sizes", [
    numberColumn("limit", "Up to", (size) => size.limit, formatBytes),
    numberColumn("count", "Allocations", (size) => size.allocations, formatCount),
    numberColumn("bytes", "Bytes", (size) => size.bytes, formatBytes),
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
