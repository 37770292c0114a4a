// What the reader has chosen lives in the URL, and the page is always drawn from that. So reload,
// Back and a pasted link all give the same view. A value that makes no sense is ignored.
let parameters = new URLSearchParams();
const view = {};

function numberIn(text, limit) {
  return /^\d+$/.test(text) && Number(text) <= limit ? Number(text) : undefined;
}

function pairIn(text, limit) {
  const [from, to] = (text ?? "").split("-").map((part) => numberIn(part, limit));
  return from < to ? [from, to] : undefined;
}

function readView() {
  parameters = new URLSearchParams(location.hash.slice(1));
  const get = (key) => parameters.get(key);
  view.range = liveMetric && pairIn(get("range"), lastMoment);
  view.moment = liveMetric && !view.range ? numberIn(get("at"), lastMoment) : undefined;
  view.hasTime = Boolean(view.range) || view.moment !== undefined;
  view.metric = view.hasTime ? metricNamed(view.range ? "growth" : "live")
    : (metricNamed(get("metric")) ?? metricNamed(about.metric));
  view.thread = threads[numberIn(get("thread"), Infinity)];
  view.process = processes[view.thread?.process ?? numberIn(get("process"), Infinity)];
  view.span = pairIn(get("span"), lastMoment);
  view.hidden = (get("hide") ?? "").split(".");
  view.inverted = parameters.has("inverted");
  view.zoom = get("zoom")?.split(".").map(Number) ?? [];
  view.open = new Set(get("open")?.split("."));
  view.search = get("search") ?? "";
}

// Null removes a key. Steps of one gesture, such as typing, replace each other in the history.
let lastGesture;
function choose(changes, gesture) {
  const next = new URLSearchParams(parameters);
  for (const [key, value] of Object.entries(changes))
    if (value === null) next.delete(key);
    else next.set(key, value);
  if (`${next}` !== `${parameters}`)
    history[gesture && gesture === lastGesture ? "replaceState" : "pushState"](null, "", `#${next}`);
  lastGesture = gesture;
  draw();
}

const NO_TIME = { at: null, range: null };
