// The profile that html.c wrote. Users' text only ever becomes a text node or a property, never
// markup.
const byId = (id) => document.getElementById(id);
const lists = JSON.parse(byId("profile").textContent);
for (const list of Object.values(lists)) list.pop();

// Splits a flat list into objects with the given keys, and `costCount` more values as `costs`.
function records(list, keys, costCount = 0) {
  const all = [];
  for (let at = 0; at < list.length; at += costCount) {
    const record = { index: all.length };
    for (const key of keys) record[key] = list[at++];
    if (costCount) record.costs = list.slice(at, at + costCount);
    all.push(record);
  }
  return all;
}

const [about] = records(lists.about, ["command", "filter", "caveats", "metric", "isSampled",
  "startNs", "peakNs", "liveNs", "intervalNs", "stepNs"]);
const metrics = records(lists.metrics, ["name", "title", "isBytes", "isByThread"]);
const frames = records(lists.frames, ["name", "function", "file", "line", "module"]);
const sites = records(lists.sites, ["node", "thread", "firstLive", "trail"], metrics.length);
const processes = records(lists.processes,
  ["pid", "parent", "listed", "command", "status", "gap", "peakRss", "rssIsAtLeast"], metrics.length);
const threads = records(lists.threads,
  ["process", "tid", "name", "isActive", "sharesStacks"], metrics.length);
const points = records(lists.timeline, ["heap", "rss", "mapped"]);
const names = lists.names;

const metricNamed = (name) => metrics.find((metric) => metric.name === name);
const liveMetric = metricNamed("live");

// A function is a name in one file or module. Each is represented by one of its frames.
const functions = [];
for (const frame of frames) functions[frame.function] ??= frame;

// A node's frames, innermost first.
function framesOf(node) {
  const found = [];
  for (; node; node -= lists.nodes[2 * node]) found.push(frames[lists.nodes[2 * node + 1]]);
  return found;
}

// The sites of one stack differ only in their threads.
const stacks = new Map();
for (const site of sites) {
  if (!stacks.has(site.node))
    stacks.set(site.node, { node: site.node, frames: framesOf(site.node), sites: [] });
  stacks.get(site.node).sites.push(site);
}

// A moment is the edge between two steps, and counts the steps before it. From the last moment on,
// live bytes are those of the end, when exiting processes still held their blocks.
let endNs = about.liveNs;
for (const { trail } of sites)
  for (let i = 0; i + 1 < trail.length; i += 2)
    if (trail[i + 1] > 0) endNs = Math.max(endNs, about.startNs + trail[i] * about.stepNs + 1);
const lastMoment = Math.max(1, Math.ceil((endNs - about.startNs) / about.stepNs));
const timeOf = (moment) => Math.min(about.startNs + moment * about.stepNs, endNs);

function liveAt(site, moment) {
  if (moment >= lastMoment) return site.costs[liveMetric.index];
  const { trail } = site;
  let live = site.firstLive;
  for (let i = 0; i + 1 < trail.length && trail[i] < moment; i += 2) live += trail[i + 1];
  return live;
}
