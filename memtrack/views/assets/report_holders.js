// Who holds the heap: a flame graph from the roots down, and the stacks of the chosen holder. The
// first step stands for the whole heap.
const holders = records(lists.holders, ["text", "parent", "bytes", "retained", "growth"]);
const holderShares = records(lists.holderShares, ["holder", "other"]);
const heldStacks = records(lists.heldStacks, ["holder", "node", "bytes"]);
const heldByNode = groupBy(heldStacks, (held) => held.node);
const HOLDERS_HINT = "Roots are at the top. Click a holder to zoom, and to list the stacks that allocated what it holds.";

for (const holder of holders) {
  holder.children = [];
  holder.parent = holder.index ? holders[holder.parent] : undefined;
  holder.depth = holder.parent ? holder.parent.depth + 1 : 0;
  holder.root = holder.depth > 1 ? holder.parent.root : holder;
  if (holder.bytes) holder.parent?.children.push(holder);
}
for (const holder of holders) holder.children.sort((a, b) => b.bytes - a.bytes);

function isWithin(holder, above) {
  while (holder.index > above.index) holder = holder.parent;
  return holder === above;
}

const chosenHolder = () => holders[numberIn(parameters.get("holder"), Infinity)] ?? holders[0];

function describeHolder(holder) {
  const shared = holder.bytes - holder.retained;
  const others = new Set(holderShares.filter((share) => isWithin(holders[share.holder], holder))
    .map((share) => holders[share.other].root.text));
  return [
    `${holder.text}: ${formatBytes(holder.bytes)}, ${formatShare(holder.bytes, holders[0].bytes)}`,
    shared && `${formatBytes(shared)} of it is shared${others.size ? ` with ${[...others].slice(0, 5).join(", ")}` : ""}`,
    holder.growth && `${formatGrowth(holder.growth)} since an earlier scan`,
  ].filter(Boolean).join("; ");
}

function holderElement(holder, start, share, focus) {
  const made = element("div", { className: "frame", holder, role: "button", tabIndex: share > 0.015 ? 0 : -1 });
  made.setAttribute("aria-label", holder.text);
  if (share > 0.015) made.textContent = holder.text;
  made.classList.toggle("caller", holder.depth < focus.depth);
  made.classList.toggle("shared", holder.retained < holder.bytes / 2);
  made.style.cssText = `left:${100 * start}%;width:${100 * share}%;top:${holder.depth * ROW_HEIGHT}px;` +
    `background-color:${colourOf(holder.text)}`;
  return made;
}

function drawHolderGraph(focus) {
  const graph = byId("holders");
  const hadFocus = graph.contains(document.activeElement);
  const smallest = (focus.bytes * SMALLEST_BOX_PIXELS) / (graph.clientWidth || 1000);
  const boxes = [];
  for (let holder = focus.parent; holder; holder = holder.parent) boxes.unshift(holderElement(holder, 0, 1, focus));
  for (const pending = [[focus, 0]]; pending.length; ) {
    let [holder, start] = pending.shift();
    boxes.push(holderElement(holder, start, holder.bytes / focus.bytes || 1, focus));
    for (const child of holder.children.filter((each) => each.bytes >= smallest)) {
      pending.push([child, start]);
      start += child.bytes / focus.bytes;
    }
  }
  graph.replaceChildren(...boxes);
  graph.style.height = `${(boxes.at(-1).holder.depth + 1) * ROW_HEIGHT}px`;
  if (hadFocus) boxes[focus.depth].focus();
}

function drawHolders() {
  const focus = chosenHolder();
  const held = focus ? heldStacks.filter(({ holder }) => isWithin(holders[holder], focus)) : [];
  const rows = [...groupBy(held, ({ node }) => node)].map(([node, all]) => ({ node, bytes: sumOf(all, (each) => each.bytes) }));
  drawTable("held", [numberColumn("bytes", "Held", (row) => row.bytes, formatBytes), ...stackColumns("held")],
    focus?.index ? rows : [], "-bytes", heldStacks.length);
  if (!heldStacks.length) return;
  byId("held").hidden = !focus.index;
  byId("holders-total").textContent = `${formatBytes(holders[0].bytes)} ${lists.holderMoment[0]}`;
  byId("holders-reset").disabled = !focus.index;
  byId("holder-details").textContent = focus.index ? describeHolder(focus) : HOLDERS_HINT;
  drawHolderGraph(focus);
}

// For each root that holds a stack's blocks, largest first: the step below it that has most of them.
function holdersOfNode(node) {
  const sum = (all) => sumOf(all, (held) => held.bytes);
  return [...groupBy(heldByNode.get(node) ?? [], (held) => holders[held.holder].root).values()]
    .sort((a, b) => sum(b) - sum(a)).map((all) => holders[all.sort((a, b) => b.bytes - a.bytes)[0].holder]);
}

function holderLink(holder) {
  const onclick = () => {
    choose({ holder: holder.index });
    byId("holders").parentNode.scrollIntoView();
    byId("holders").children[holder.depth].focus({ preventScroll: true });
  };
  return element("button", { className: "chooser holder-link", onclick }, holder.root.text);
}

const heldByColumns = () => (heldStacks.length ? [textColumn("holder", "Held by",
  (row) => holdersOfNode(row.node)[0]?.root.text ?? "",
  (row) => element("span", {}, ...holdersOfNode(row.node).slice(0, 3).map(holderLink)))] : []);

const zoomToHolder = (holder) => holder && choose({ holder: holder.index || null });
byId("holders").onclick = ({ target }) => zoomToHolder(target.holder);
byId("holders").onkeydown = (event) => {
  if (event.key !== "Enter" && event.key !== " " && event.key !== "Escape") return;
  event.preventDefault();
  zoomToHolder(event.key === "Escape" ? holders[0] : event.target.holder);
};
byId("holders-reset").onclick = () => zoomToHolder(holders[0]);
for (const type of ["mouseover", "focusin"])
  byId("holders").addEventListener(type, ({ target }) => {
    if (target.holder) byId("holder-details").textContent = describeHolder(target.holder);
  });
