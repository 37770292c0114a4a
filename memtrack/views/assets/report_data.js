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
  "startNs", "peakNs", "liveNs", "endNs", "intervalNs", "stepNs"]);
const metrics = records(lists.metrics, ["name", "title", "isBytes", "isByThread", "variance", "leastVariance"]);
const frames = records(lists.frames, ["name", "function", "file", "line", "ownness", "module", "offset"]);
const sites = records(lists.sites, ["node", "thread", "firstLive", "trail",
  "processPeak", "threadPeak", "processMapped", "variances"], metrics.length);
const processes = records(lists.processes,
  ["pid", "parent", "listed", "command", "status", "gap", "peakRss", "rssIsAtLeast"], metrics.length);
const threads = records(lists.threads,
  ["process", "tid", "name", "isActive", "sharesStacks"], metrics.length);
const points = records(lists.timeline, ["heap", "rss", "mapped"]);
const names = lists.names;

const metricNamed = (name) => metrics.find((metric) => metric.name === name);
const liveMetric = metricNamed("live");
const hasEstimates = Boolean(about.isSampled) || metrics.some((metric) => metric.variance);

// A function is a name in one file or module. Each is represented by one of its frames.
const functions = [];
for (const frame of frames) functions[frame.function] ??= frame;

// A node's frames, innermost first.
function framesOf(node) {
  const found = [];
  for (; node; node -= lists.nodes[2 * node]) found.push(frames[lists.nodes[2 * node + 1]]);
  return found;
}

// The innermost of the frames that are most surely the user's own; see own_code.h.
const ownFrameOf = (stackFrames) => stackFrames.reduce((best, frame) => (frame.ownness > best.ownness ? frame : best));

// The sites of one stack differ only in their threads.
const stacks = new Map();
for (const site of sites) {
  if (!stacks.has(site.node))
    stacks.set(site.node, { node: site.node, frames: framesOf(site.node), sites: [] });
  stacks.get(site.node).sites.push(site);
}

// A moment is the edge between two steps, and counts the steps before it. The last moment is the
// end of the recording. As with --at, the processes that had just exited still hold their blocks
// then, so it takes the place of the steps that follow their exits.
let lastChangeNs = about.liveNs;
for (const { trail } of sites)
  for (let i = 0; i + 1 < trail.length; i += 2)
    if (trail[i + 1] > 0) lastChangeNs = Math.max(lastChangeNs, about.startNs + trail[i] * about.stepNs + 1);
const lastMoment = Math.max(1, Math.ceil((lastChangeNs - about.startNs) / about.stepNs));
const timeOf = (moment) => (moment >= lastMoment ? about.endNs : about.startNs + moment * about.stepNs);

function liveAt(site, moment) {
  if (moment >= lastMoment) return site.costs[liveMetric.index];
  const { trail } = site;
  let live = site.firstLive;
  for (let i = 0; i + 1 < trail.length && trail[i] < moment; i += 2) live += trail[i + 1];
  return live;
}

// A trail has no variances. Those at other moments follow from the site's blocks as a whole.
function variancePerByte({ costs, variances }) {
  const [{ index: allocated }, { index: live }] = [metricNamed("allocated"), liveMetric];
  return (variances[allocated] + variances[live]) / (costs[allocated] + costs[live]) || 0;
}

const varianceAt = (site, moment) =>
  moment >= lastMoment ? site.variances[liveMetric.index] : liveAt(site, moment) * variancePerByte(site);

// Growth is made of the blocks that are live at only one end. At most, that is all of them, or the
// change and whatever replaced a freed block.
function varianceBetween(site, from, to) {
  const [before, after] = [liveAt(site, from), liveAt(site, to)];
  const freed = site.firstLive + site.costs[metricNamed("allocated").index] - liveAt(site, lastMoment);
  return Math.min(before + after, Math.abs(after - before) + 2 * freed) * variancePerByte(site);
}
