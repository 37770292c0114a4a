// Numbers as amount.c writes them, and small helpers for building the page.

// printf rounds an exact tie to the even digit, where toFixed rounds it up.
function fixed(value, digits) {
  const exact = value.toFixed(digits + 40);
  const kept = exact.slice(0, -40).replace(/\.$/, "");
  return /50{39}$/.test(exact) && kept.at(-1) % 2 === 0 ? kept : value.toFixed(digits);
}

function scaled(value, step, units) {
  if (value < 0) return `-${scaled(-value, step, units)}`;
  if (value < step) return `${Math.round(value)} ${units[0]}`;
  let unit = 0;
  for (; value >= step - 0.5 && unit + 1 < units.length; unit++) value /= step;
  return `${fixed(value, (value < 9.995) + (value < 99.95))} ${units[unit]}`;
}

const formatBytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
const formatTime = (ns) => (ns ? scaled(ns, 1000, ["ns", "\u00b5s", "ms", "s"]) : "0");
const formatCount = (value) => value.toLocaleString("en-US");
const formatGrowth = (value) => (value > 0 ? "+" : "") + formatBytes(value);
const formatShare = (part, whole) => `${fixed(whole ? (100 * part) / whole : 0, 1)}%`;
const formatterOf = (metric) =>
  metric.name === "growth" ? formatGrowth : metric.isBytes ? formatBytes : formatCount;
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const placeOf = ({ file, line, module, offset }) => (file ? (line ? `${file}:${line}` : file) : module + offset);
const sumOf = (items, value) => items.reduce((sum, item) => sum + value(item), 0);

// One standard error, to follow an estimate. Nothing for an exact figure.
function formatError(metric, variance) {
  if (!hasEstimates || metric.name.endsWith("mapped") || !(variance || about.isSampled)) return "";
  return ` \u00b1 ${(metric.isBytes ? formatBytes : formatCount)(Math.round(Math.sqrt(variance)))}`;
}

// A total may lack samples, and so does a figure of zero.
function formatFigure(metric, value, variance, isTotal = false) {
  const mayLackSamples = (isTotal || !value) && (metric.isBytes || variance < 1);
  return formatterOf(metric)(value) +
    formatError(metric, Math.max(variance, mayLackSamples ? metric.leastVariance : 0));
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
