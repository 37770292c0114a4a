// Sortable tables. Only their first rows are put in the page.
const FIRST_ROWS = 15;

const textColumn = (title, value, show) => ({ title, value, show, className: "code" });
const numberColumn = (title, value, format) =>
  ({ title, value, show: (row) => format(value(row)), className: "number" });
const costColumns = () => metrics.map((metric, i) =>
  numberColumn(capitalised(metric.name), (row) => row.costs[i], formatterOf(metric)));

function drawTable(id, columns, rows, sortedBy) {
  let shown = FIRST_ROWS;
  let descending = true;

  function sort() {
    const { value } = columns[sortedBy];
    const sign = descending ? -1 : 1;
    rows = rows.map((row) => [value(row), row])
      .sort(([a], [b]) => sign * ((a > b) - (a < b))).map(([, row]) => row);
  }

  function header(column, i) {
    const onclick = () => {
      descending = i === sortedBy ? !descending : column.className === "number";
      sortedBy = i;
      sort();
      draw();
      byId(id).querySelectorAll("th button")[i].focus();
    };
    const cell = element("th", { className: column.className === "number" ? "number" : "" },
      element("button", { onclick }, column.title));
    if (i === sortedBy) cell.setAttribute("aria-sort", descending ? "descending" : "ascending");
    return cell;
  }

  function draw() {
    const body = element("tbody");
    for (const row of rows.slice(0, shown))
      body.append(element("tr", {}, ...columns.map(({ className, show, value }) =>
        element("td", { className }, (show ?? value)(row)))));
    const onclick = () => {
      shown *= 4;
      draw();
    };
    byId(id).replaceChildren(
      element("table", {}, element("thead", {}, element("tr", {}, ...columns.map(header))), body),
      element("button", { onclick, hidden: rows.length <= shown },
        `Show more of ${formatCount(rows.length)}`));
  }

  if (sortedBy !== undefined) sort();
  draw();
}

function drawFunctions() {
  const metric = metrics[choice.metric];
  const functions = [];
  for (const site of sites) {
    const cost = site.costs[choice.metric];
    for (let node = site.node; cost && node; node = parentOf(node)) {
      const frame = frameOf(node);
      const entry = (functions[frame.name] ??= { frame, self: 0, inclusive: 0, dearest: 0 });
      if (entry.lastSite !== site) entry.inclusive += cost; // once, however it recurses
      entry.lastSite = site;
      if (node !== site.node) continue;
      entry.self += cost;
      if (cost > entry.dearest) Object.assign(entry, { frame, dearest: cost });
    }
  }
  const rows = functions.filter((row) => !choice.found || choice.found[row.frame.name]);
  rows.sort((a, b) => b.inclusive - a.inclusive); // the order of those whose self cost is equal
  const share = (value) => formatShare(value, metric.total);
  drawTable("functions", [
    numberColumn("Self", (row) => row.self, formatterOf(metric)),
    numberColumn("%", (row) => row.self, share),
    numberColumn("Inclusive", (row) => row.inclusive, formatterOf(metric)),
    numberColumn("%", (row) => row.inclusive, share),
    textColumn("Function", (row) => names[row.frame.name]),
    textColumn("Location", (row) => placeOf(row.frame)),
  ], rows, 0);
}

function stackElement(site) {
  const [leaf, ...callers] = stackOf(site);
  const caption = element("summary", {}, names[leaf.name]);
  if (callers.length)
    caption.append(element("span", { className: "faint" }, ` \u2190 ${names[callers[0].name]}`));
  const stack = element("details", {}, caption);
  stack.addEventListener("toggle", () => {
    for (const frame of callers)
      stack.append(element("div", {}, `${names[frame.name]} `,
        element("span", { className: "faint" }, placeOf(frame))));
  }, { once: true });
  return stack;
}

function drawStacks() {
  drawTable("stacks", [
    ...costColumns(),
    textColumn("Stack", (site) => names[site.path[0]], stackElement),
    textColumn("Location", (site) => placeOf(frameOf(site.node))),
  ], sites.filter(isFound), choice.metric);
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

function drawProcesses() {
  const command = (process) =>
    element("div", {
      className: "two-lines",
      title: process.command,
      style: `padding-left:${Math.min(Math.max(process.depth - 1, 0), 20) * 2}ch`,
    }, `${process.depth ? "\u2514 " : ""}${process.command}${process.unseen && " (unseen)"}`);
  drawTable("processes", [
    textColumn("Command", (process) => process.position, command),
    numberColumn("Pid", (process) => process.pid, String),
    ...costColumns(),
    numberColumn("Peak RSS", (process) => process.peakRss, formatBytes),
    numberColumn("Exit", (process) => process.status, String),
  ], processesInTreeOrder());
}

function drawSizes() {
  const sizes = records(lists.sizes, ["limit", "allocations", "bytes"]);
  const most = Math.max(...sizes.map((size) => size.allocations));
  const bar = (size) =>
    element("div", { className: "share", style: `width:${(100 * size.allocations) / most}%` });
  byId("size-classes").hidden = !sizes.length;
  drawTable("sizes", [
    numberColumn("Up to", (size) => size.limit, formatBytes),
    numberColumn("Allocations", (size) => size.allocations, formatCount),
    numberColumn("Bytes", (size) => size.bytes, formatBytes),
    textColumn("", (size) => size.allocations, bar),
  ], sizes);
}
