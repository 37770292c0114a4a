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

function isChosen(site) {
  if (view.thread) return site.thread === view.thread.index;
  return !view.process || threads[site.thread]?.process === view.process.index;
}

function valueOf(site) {
  if (view.range) return liveAt(site, view.range[1]) - liveAt(site, view.range[0]);
  return view.hasTime ? liveAt(site, view.moment) : site.costs[view.metric.index];
}

// The stacks of the chosen process or thread, each with its `costs` there and the `value` that is
// shown. `whole` is what shares are shares of: for growth, all that grew.
const selection = { stacks: [], total: 0, whole: 0 };

function selectStacks() {
  Object.assign(selection, { stacks: [], total: 0, whole: 0 });
  for (const stack of stacks.values()) {
    stack.value = 0;
    stack.costs = undefined;
    for (const site of stack.sites) {
      if (!isChosen(site)) continue;
      stack.value += valueOf(site);
      stack.costs = stack.costs?.map((cost, i) => cost + site.costs[i]) ?? site.costs;
    }
    if (!stack.costs || (view.hasTime && !stack.value)) continue;
    selection.stacks.push(stack);
    selection.total += stack.value;
    selection.whole += Math.max(stack.value, 0);
  }
}

function searchFunctions() {
  const wanted = view.search.trim().toLowerCase();
  view.isSearching = Boolean(wanted);
  for (const frame of functions) if (frame) frame.isFound = false;
  for (const frame of wanted ? frames.slice(1) : [])
    if ([names[frame.name], placeOf(frame), frame.module].some((text) => text.toLowerCase().includes(wanted)))
      functions[frame.function].isFound = true;
}

const isFoundFrame = (frame) => functions[frame.function].isFound;
const isFoundStack = (stack) => !view.isSearching || stack.frames.some(isFoundFrame);
