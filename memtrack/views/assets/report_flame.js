// The flame graph, drawn from the top down. A box is the sites whose stacks begin alike, from
// either end. Its children are grouped only once it is wide enough to draw, so the work follows
// what is on the screen rather than the size of the profile.
const ROW_HEIGHT = 18;
const SMALLEST_BOX_PIXELS = 2;
let flameRoot, flameFocus;

function childrenOf(box) {
  if (box.children) return box.children;
  const byName = new Map();
  for (const site of box.sites) {
    const { path } = site;
    if (box.depth >= path.length) continue;
    const name = path[choice.inverted ? box.depth : path.length - 1 - box.depth];
    let child = byName.get(name);
    if (!child) byName.set(name, (child = { name, parent: box, depth: box.depth + 1, value: 0, sites: [] }));
    child.value += site.costs[choice.metric];
    child.sites.push(site);
  }
  return (box.children = [...byName.values()].sort((a, b) => b.value - a.value));
}

function colourOf(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (Math.imul(hash, 31) + name.charCodeAt(i)) | 0;
  hash = Math.imul(hash, 0x9e3779b1) >>> 0;
  return `hsl(${16 + (hash >>> 27)} 85% ${66 + ((hash >>> 8) % 8)}%)`;
}

function describe(box) {
  const value = formatterOf(metrics[choice.metric])(box.value);
  return `${names[box.name]} (${value}, ${formatShare(box.value, flameRoot.value)})`;
}

function boxElement(box, start, share) {
  const made = element("div", { className: "frame", box, title: describe(box) });
  if (share > 0.015) made.textContent = names[box.name];
  made.classList.toggle("caller", box.depth < flameFocus.depth);
  made.classList.toggle("match", Boolean(box.depth && choice.found?.[box.name]));
  made.style.cssText = `left:${100 * start}%;width:${100 * share}%;` +
    `top:${box.depth * ROW_HEIGHT}px;background:${colourOf(names[box.name])}`;
  return made;
}

function drawFlame() {
  const smallest = (flameFocus.value * SMALLEST_BOX_PIXELS) / (byId("flame").clientWidth || 1000);
  const drawn = document.createDocumentFragment();
  let rows = 1;
  for (let box = flameFocus.parent; box; box = box.parent) drawn.append(boxElement(box, 0, 1));
  for (const pending = [[flameFocus, 0]]; pending.length; ) {
    let [box, start] = pending.pop();
    drawn.append(boxElement(box, start, box.value / flameFocus.value || 1));
    rows = Math.max(rows, box.depth + 1);
    for (const child of childrenOf(box)) {
      if (child.value < smallest) break;
      pending.push([child, start]);
      start += child.value / flameFocus.value;
    }
  }
  byId("flame").replaceChildren(drawn);
  byId("flame").style.height = `${rows * ROW_HEIGHT}px`;
  byId("reset").disabled = flameFocus === flameRoot;

  let matched = 0;
  if (choice.found)
    for (const site of flameRoot.sites) if (isFound(site)) matched += site.costs[choice.metric];
  byId("matched").textContent = choice.found ? `${formatShare(matched, flameRoot.value)} matches` : "";
}

function zoom(box) {
  flameFocus = box;
  drawFlame();
}

function rebuildFlame() {
  const costly = sites.filter((site) => site.costs[choice.metric]);
  flameRoot = { name: 0, depth: 0, value: metrics[choice.metric].total, sites: costly };
  byId("details").textContent = "Click a frame to zoom; Escape zooms out.";
  zoom(flameRoot);
}

byId("flame").onclick = ({ target }) => target.box && zoom(target.box);
byId("flame").onmouseover = ({ target }) => {
  if (target.box) byId("details").textContent = describe(target.box);
};
