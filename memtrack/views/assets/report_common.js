// The profile that html.c wrote, and helpers for the other scripts. Users' text only ever
// becomes a text node or a property, never markup.
const byId = (id) => document.getElementById(id);
const lists = JSON.parse(byId("profile").textContent);
for (const list of Object.values(lists)) list.pop();

// Splits a flat list into objects with the given keys, and `costCount` more values as `costs`.
function records(list, keys, costCount = 0) {
  const all = [];
  for (let at = 0; at < list.length; at += costCount) {
    const record = {};
    for (const key of keys) record[key] = list[at++];
    if (costCount) record.costs = list.slice(at, at + costCount);
    all.push(record);
  }
  return all;
}

const [about] = records(lists.about,
  ["command", "filter", "incomplete", "metric", "peakNs", "intervalNs"]);
const metrics = records(lists.metrics, ["name", "title", "isBytes", "total"]);
const frames = records(lists.frames, ["name", "file", "line", "module"]);
const sites = records(lists.sites, ["node"], metrics.length);
const processes = records(lists.processes,
  ["pid", "parent", "listed", "command", "status", "unseen", "peakRss"], metrics.length);
const names = lists.names;

const parentOf = (node) => node - lists.nodes[2 * node];
const frameOf = (node) => frames[lists.nodes[2 * node + 1]];

// A site's frames, innermost first.
function stackOf(site) {
  const stack = [];
  for (let node = site.node; node; node = parentOf(node)) stack.push(frameOf(node));
  return stack;
}

for (const site of sites) site.path = stackOf(site).map((frame) => frame.name);

const placeOf = ({ file, line, module }) => (file ? (line ? `${file}:${line}` : file) : module);

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit + 1 < units.length; unit++) value /= step;
  return `${value.toFixed(unit ? (value < 9.995) + (value < 99.95) : 0)} ${units[unit]}`;
}

const formatBytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
const formatTime = (ns) => (ns ? scaled(ns, 1000, ["ns", "\u00b5s", "ms", "s"]) : "0");
const formatCount = (value) => value.toLocaleString("en-US");
const formatterOf = (metric) => (metric.isBytes ? formatBytes : formatCount);
const formatShare = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// What the controls have chosen. `found` flags, by name, the functions that the search matches.
const choice = { metric: 0, inverted: false, found: null };
const isFound = (site) => !choice.found || site.path.some((name) => choice.found[name]);
