// The stacks that the view selects, what each is worth in it, and which of them a search finds.

// Resident pages are kept by process only.
const narrowsToThread = () => view.thread && view.metric.isByThread;

function isChosen(site) {
  if (narrowsToThread()) return site.thread === view.thread.index;
  return !view.process || threads[site.thread]?.process === view.process.index;
}

// A site's costs and their variances. Its peaks are its shares of those of the `owner`, which is
// "process" or "thread"; without one, of the whole recording's.
function figuresOf(site, owner) {
  if (!owner) return site;
  const [costs, variances] = [[...site.costs], [...site.variances]];
  const [peak, mapped] = [metricNamed("peak"), metricNamed("mapped")];
  if (peak) {
    costs[peak.index] = owner === "thread" ? site.threadPeak : site.processPeak;
    variances[peak.index] = site.variances[metrics.length + (owner === "thread")];
  }
  if (mapped) costs[mapped.index] = site.processMapped;
  return { costs, variances };
}

function addSite(stack, site) {
  const { costs, variances } = figuresOf(site, narrowsToThread() ? "thread" : view.process && "process");
  stack.costs = stack.costs?.map((cost, i) => cost + costs[i]) ?? costs;
  stack.variances = stack.variances?.map((variance, i) => variance + variances[i]) ?? variances;
  if (view.range) stack.value += liveAt(site, view.range[1]) - liveAt(site, view.range[0]);
  else stack.value += view.hasTime ? liveAt(site, view.moment) : costs[view.metric.index];
  if (!hasEstimates) return;
  if (view.range) stack.variance += varianceBetween(site, ...view.range);
  else stack.variance += view.hasTime ? varianceAt(site, view.moment) : variances[view.metric.index];
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return groups;
}

// A cache that one caller filled and another refreshes has not grown. So what a function's stacks
// lost comes off the widths of those that gained, first among the stacks that share most frames.
function offsetLosses(group, depth = 0) {
  if (!group.some((stack) => stack.width < 0) || !group.some((stack) => stack.width > 0)) return;
  for (const [id, part] of groupBy(group, (stack) => stack.frames[depth]?.function))
    if (id !== undefined) offsetLosses(part, depth + 1);
  if (!depth) return;
  const gained = sumOf(group, (stack) => Math.max(stack.width, 0));
  const lost = sumOf(group, (stack) => Math.max(-stack.width, 0));
  for (const stack of group)
    if (stack.width) stack.width *= 1 - Math.min(gained, lost) / (stack.width > 0 ? gained : lost);
}

// The stacks of the chosen process or thread, each with its `costs` there, the `value` that is
// shown, and its `width` in the graph. `whole` is the sum of the widths, which shares are shares of.
const selection = {};

function selectStacks() {
  selection.stacks = [];
  for (const stack of stacks.values()) {
    Object.assign(stack, { value: 0, variance: 0, costs: undefined, variances: undefined });
    for (const site of stack.sites) if (isChosen(site)) addSite(stack, site);
    stack.width = stack.value;
    if (stack.costs && (!view.hasTime || stack.value)) selection.stacks.push(stack);
  }
  offsetLosses(selection.stacks);
  for (const stack of selection.stacks) stack.width = stack.width < 0.5 ? 0 : stack.width;
  selection.total = sumOf(selection.stacks, (stack) => stack.value);
  selection.whole = sumOf(selection.stacks, (stack) => stack.width);
  selection.variance = view.process || view.hasTime
    ? sumOf(selection.stacks, (stack) => stack.variance) : view.metric.variance;
}

// `app.c:1` is that line alone. It is not line 10, nor a line of webapp.c if app.c exists.
function lineTest(wanted) {
  const [, file, line] = wanted.match(/^(.*[^:]):(\d+)$/) ?? [];
  const hasFile = (ending) => (frame) => `/${frame.file.toLowerCase()}`.endsWith(ending);
  const isInFile = file && [hasFile(`/${file.replace(/^\//, "")}`), hasFile(file)].find((test) => frames.some(test));
  return isInFile && ((frame) => frame.line === Number(line) && isInFile(frame));
}

function searchFrames() {
  const wanted = view.search.trim().toLowerCase();
  const isWanted = lineTest(wanted) || ((frame) =>
    [names[frame.name], placeOf(frame), frame.module].some((text) => text.toLowerCase().includes(wanted)));
  view.isSearching = Boolean(wanted);
  for (const frame of frames) frame.isFound = view.isSearching && frame.index > 0 && isWanted(frame);
}

const isFoundFrame = (frame) => frame.isFound;
const isFoundStack = (stack) => !view.isSearching || stack.frames.some(isFoundFrame);
