// The flame graph, drawn from the top down. Each box stands for the stacks that share their first
// frames, counted from either the outermost or the innermost end. A box's children are worked out
// only once it is wide enough to draw, so the work depends on what is on the screen and not on the
// size of the profile.
const ROW_HEIGHT = 18;
const SMALLEST_BOX_PIXELS = 2;
const FLAME_HINT = "Click a frame to zoom; Escape zooms out. The arrow keys and Enter do the same.";
let flameRoot, flameFocus;

const frameAt = ({ frames }, depth) => frames[view.inverted ? depth : frames.length - 1 - depth];

function childrenOf(box) {
  if (box.children) return box.children;
  const byFunction = new Map();
  for (const stack of box.stacks) {
    const id = frameAt(stack, box.depth)?.function;
    if (id === undefined) continue;
    let child = byFunction.get(id);
    if (!child)
      byFunction.set(id, (child = { frame: functions[id], parent: box, depth: box.depth + 1, value: 0, variance: 0, stacks: [] }));
    child.value += stack.width;
    child.variance += stack.variance;
    child.stacks.push(stack);
  }
  return (box.children = [...byFunction.values()].sort((a, b) => b.value - a.value));
}

function colourOf(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (Math.imul(hash, 31) + name.charCodeAt(i)) | 0;
  hash = Math.imul(hash, 0x9e3779b1) >>> 0;
  return `hsl(${16 + (hash >>> 27)} 85% ${66 + ((hash >>> 8) % 8)}%)`;
}

function describe({ frame, value, variance, parent }) {
  const figures = `${formatFigure(view.metric, Math.round(value), variance, !parent)}, ${formatShare(value, flameRoot.value)}`;
  return `${names[frame.name]} (${figures}) ${frame.file || frame.module}`.trimEnd();
}

function boxElement(box, start, share) {
  const name = names[box.frame.name];
  const made = element("div", { className: "frame", box, title: describe(box), role: "button" });
  made.tabIndex = box === flameFocus ? 0 : -1;
  if (share > 0.015) made.textContent = name;
  made.classList.toggle("caller", box.depth < flameFocus.depth);
  made.classList.toggle("match", view.isSearching && box.depth > 0 &&
    box.stacks.some((stack) => isFoundFrame(frameAt(stack, box.depth - 1))));
  made.style.cssText = `left:${100 * start}%;width:${100 * share}%;` +
    `top:${box.depth * ROW_HEIGHT}px;background:${colourOf(name)}`;
  return (box.element = made);
}

function holdsMatch(box) {
  return box.stacks.some((stack) => {
    for (let depth = box.depth - 1; depth < stack.frames.length; depth++)
      if (isFoundFrame(frameAt(stack, depth))) return true;
    return false;
  });
}

// The zoom is kept as a path of functions. As much of it is followed as the graph still has.
function findFocus() {
  let box = flameRoot;
  for (const id of view.zoom) {
    const child = childrenOf(box).find((each) => each.frame.function === id);
    if (!child) break;
    box = child;
  }
  return box;
}

function drawFlame() {
  const flame = byId("flame");
  const hadFocus = flame.contains(document.activeElement);
  const drawn = document.createDocumentFragment();
  flameFocus = findFocus();
  const smallest = (flameFocus.value * SMALLEST_BOX_PIXELS) / (flame.clientWidth || 1000);
  let rows = 1;
  for (let box = flameFocus.parent; box; box = box.parent) drawn.append(boxElement(box, 0, 1));
  for (const pending = [[flameFocus, 0]]; pending.length; ) {
    let [box, start] = pending.pop();
    const made = drawn.appendChild(boxElement(box, start, box.value / flameFocus.value || 1));
    rows = Math.max(rows, box.depth + 1);
    for (const child of childrenOf(box)) {
      if (child.value >= smallest) {
        pending.push([child, start]);
        start += child.value / flameFocus.value;
      } else if (!view.isSearching) {
        break;
      } else if (holdsMatch(child)) {
        made.classList.add("hides-match");
        break;
      }
    }
  }
  flame.replaceChildren(drawn);
  flame.style.height = `${rows * ROW_HEIGHT}px`;
  byId("reset").disabled = flameFocus === flameRoot;
  byId("details").textContent = FLAME_HINT;
  if (hadFocus) flameFocus.element.focus();
}

function rebuildFlame() {
  const costly = selection.stacks.filter((stack) => stack.width > 0);
  flameRoot = { frame: frames[0], depth: 0, value: selection.whole, variance: selection.variance, stacks: costly };
}

// Scrolls the graph, and never the page, to the widest match.
function revealMatch() {
  const matches = [...byId("flame").querySelectorAll(".match")];
  const candidates = matches.length ? matches : [...byId("flame").querySelectorAll(".hides-match")];
  const widest = candidates.sort((a, b) => b.box.value - a.box.value || a.box.depth - b.box.depth)[0];
  if (!widest) return;
  const flame = byId("flame");
  flame.scrollTop = Math.min(Math.max(flame.scrollTop, widest.offsetTop + ROW_HEIGHT - flame.clientHeight), widest.offsetTop);
}

function zoomTo(box) {
  const path = [];
  for (; box.parent; box = box.parent) path.unshift(box.frame.function);
  choose({ zoom: path.join(".") || null });
}

function neighbourOf(box, key) {
  const isDrawn = (other) => other.element?.isConnected;
  if (key === "ArrowUp") return box.parent;
  if (key === "ArrowDown") return childrenOf(box).find(isDrawn);
  const row = [...byId("flame").children].filter((other) => other.box.depth === box.depth)
    .sort((a, b) => a.offsetLeft - b.offsetLeft);
  return row[row.indexOf(box.element) + (key === "ArrowLeft" ? -1 : 1)]?.box;
}

byId("flame").onclick = ({ target }) => target.box && zoomTo(target.box);
byId("flame").onkeydown = (event) => {
  const { key, target: { box } } = event;
  if (!box || !(key.startsWith("Arrow") || key === "Enter" || key === " ")) return;
  event.preventDefault();
  if (key.startsWith("Arrow")) neighbourOf(box, key)?.element.focus();
  else zoomTo(box);
};
for (const type of ["mouseover", "focusin"])
  byId("flame").addEventListener(type, ({ target }) => {
    if (target.box) byId("details").textContent = describe(target.box);
  });
