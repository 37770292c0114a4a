// A stack in a table: a caption that tells it from the other rows, which opens to all its frames.
async function copyStack(stackFrames, list, button) {
  const text = stackFrames.map((frame) => `${names[frame.name]}  ${placeOf(frame)}`.trimEnd()).join("\n");
  try {
    await navigator.clipboard.writeText(`${text}\n`);
    button.textContent = "Copied";
  } catch {
    // A page that came over plain HTTP, or sits in a frame, may not use the clipboard.
    getSelection().selectAllChildren(list);
    button.textContent = "Selected; press Ctrl+C";
  }
}

// For each node, the depths at which it parts from others whose captions would read the same.
function findPartings(nodes) {
  const partings = new Map(nodes.map((node) => [node, []]));
  const rows = [...partings.keys()].map((node) => ({ node, frames: framesOf(node) }));
  const alike = groupBy(rows, ({ frames: [inner, caller] }) => `${inner.name} ${placeOf(inner)} ${caller?.name}`);
  for (const pending = [...alike.values()].map((group) => [group, 1]); pending.length; ) {
    const [group, depth] = pending.pop();
    if (group.length < 2) continue;
    const parts = groupBy(group, (row) => row.frames[depth]);
    for (const [frame, part] of parts) {
      if (!frame) continue;
      if (parts.size > 1) for (const { node } of part) partings.get(node).push(depth);
      pending.push([part, depth + 1]);
    }
  }
  return partings;
}

function callersText(stackFrames, partings) {
  const own = stackFrames.indexOf(ownFrameOf(stackFrames));
  let [text, last] = ["", 0];
  for (const depth of [...new Set([1, own || 1, ...partings])].sort((a, b) => a - b)) {
    const frame = stackFrames[depth];
    if (!frame) break;
    const place = partings.includes(depth) ? ` ${placeOf(frame).split("/").pop()}` : "";
    text += `${depth > last + 1 ? " \u2190 \u2026" : ""} \u2190 ${names[frame.name]}${place}`;
    last = depth;
  }
  return text;
}

function stackElement(table, node, partings) {
  const key = `${table}-${node}`;
  const stackFrames = framesOf(node);
  const caption = element("summary", {}, names[stackFrames[0].name],
    element("span", { className: "faint" }, callersText(stackFrames, partings)));
  const stack = element("details", { open: view.open.has(key) }, caption);
  stack.dataset.key = key;

  function fill() {
    if (!stack.open || stack.children.length > 1) return;
    const list = element("div", { className: "frames" });
    for (const frame of stackFrames)
      list.append(element("div", { className: isFoundFrame(frame) ? "found" : "" },
        `${names[frame.name]}  `, element("span", { className: "faint" }, placeOf(frame))));
    const copy = element("button", { className: "copy", onclick: () => copyStack(stackFrames, list, copy) }, "Copy");
    stack.append(list, copy);
  }

  caption.onclick = (event) => {
    event.preventDefault();
    view.open[stack.open ? "delete" : "add"](key);
    choose({ open: [...view.open].join(".") || null }, "opening");
    fill();
  };
  stack.ontoggle = fill;
  fill();
  return stack;
}

function openChosenStacks() {
  for (const stack of document.querySelectorAll("details[data-key]")) stack.open = view.open.has(stack.dataset.key);
}

function stackColumns(table) {
  const innermost = (row) => frames[lists.nodes[2 * row.node + 1]];
  let partings;
  return [
    {
      ...textColumn("name", "Stack", (row) => names[innermost(row).name],
        (row) => stackElement(table, row.node, partings.get(row.node))),
      prepare: (rows) => (partings = findPartings(rows.map((row) => row.node))),
    },
    optional(textColumn("place", "Location", (row) => placeOf(ownFrameOf(row.frames ?? framesOf(row.node))))),
  ];
}
