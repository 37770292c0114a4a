// Zoom and search for the standalone flame graph. The controls are made here, so that they are
// absent where scripts do not run, such as in an img element. flame.c defines `tree`.
(() => {
  "use strict";
  const CHARACTER_WIDTH = 7;
  const svg = document.documentElement;
  const details = document.getElementById("details");
  const frames = Array.from(document.getElementById("frames").children, (group) => {
    const [title, rect, label] = group.children;
    const tooltip = title.textContent;
    const [x, y, width] = ["x", "y", "width"].map((name) => Number(rect.getAttribute(name)));
    const name = tooltip.slice(0, tooltip.lastIndexOf(" ("));
    return { group, rect, label, tooltip, name, x, y, width };
  });
  const root = frames[0];
  const height = svg.viewBox.baseVal.height;
  let focused = root;

  const area = document.createElementNS(svg.namespaceURI, "foreignObject");
  const controls = document.createElementNS("http://www.w3.org/1999/xhtml", "div");
  const control = (tag, properties) =>
    controls.appendChild(
      Object.assign(document.createElementNS(controls.namespaceURI, tag), properties));
  const matched = control("span", { id: "matched" });
  const search = control("input", { id: "search", type: "search", placeholder: "Search (/)" });
  const reset = control("button", { id: "reset", textContent: "Reset zoom", disabled: true });
  controls.style.cssText =
    "display:flex;gap:8px;justify-content:end;align-items:center;font:13px sans-serif;padding:2px";
  svg.appendChild(area).append(controls);

  function place(frame, x, width) {
    const room = Math.floor((width - 6) / CHARACTER_WIDTH);
    const { name } = frame;
    frame.rect.setAttribute("x", x);
    frame.rect.setAttribute("width", width);
    frame.label.setAttribute("x", x + 3);
    frame.label.textContent =
      room < 3 ? "" : name.length <= room ? name : name.slice(0, room - 1) + "\u2026";
  }

  // Testing middles, not edges, is safe against the rounding of coordinates.
  const holdsMiddle = (outer, inner) =>
    Math.abs(inner.x + inner.width / 2 - (outer.x + outer.width / 2)) < outer.width / 2;

  function zoom(focus) {
    const pageWidth = Math.max(svg.clientWidth, 320);
    const graphWidth = pageWidth - 2 * root.x;
    const scale = graphWidth / focus.width;
    // In a narrow window, the controls take the subtitle's line rather than cover the title.
    const isNarrow = pageWidth < 900;
    svg.setAttribute("viewBox", `0 0 ${pageWidth} ${height}`);
    for (const [name, value] of Object.entries({ y: isNarrow ? 26 : 4, width: pageWidth - 8, height: 28 }))
      area.setAttribute(name, value);
    document.getElementById("subtitle")?.setAttribute("visibility", isNarrow ? "hidden" : "visible");
    focused = focus;
    for (const frame of frames) {
      const isCaller = frame.y < focus.y && holdsMiddle(frame, focus);
      const isInside = frame.y >= focus.y && holdsMiddle(focus, frame);
      frame.group.style.display = isCaller || isInside ? "" : "none";
      frame.group.classList.toggle("caller", isCaller);
      if (isCaller) place(frame, root.x, graphWidth);
      else if (isInside) place(frame, root.x + (frame.x - focus.x) * scale, frame.width * scale);
    }
    reset.disabled = focus === root;
  }

  // Counts in the whole tree, since frames that are too narrow to draw can add up to much.
  function matchedShare(isWanted) {
    const { names, nodes } = tree;
    const matches = names.map(isWanted);
    const isCovered = new Uint8Array(nodes.length / 3);
    let covered = 0;
    for (let i = 1; i < isCovered.length; i++) {
      const [distance, name, width] = [nodes[3 * i], nodes[3 * i + 1], nodes[3 * i + 2]];
      if (!isCovered[i - distance] && matches[name]) covered += width;
      isCovered[i] = isCovered[i - distance] || matches[name];
    }
    return covered / (nodes[2] || 1);
  }

  function highlight() {
    const wanted = search.value.toLowerCase();
    const isWanted = (name) => wanted !== "" && name.toLowerCase().includes(wanted);
    for (const frame of frames) frame.group.classList.toggle("match", frame !== root && isWanted(frame.name));
    matched.textContent = wanted && `${(100 * matchedShare(isWanted)).toFixed(1)}% matches`;
  }

  for (const frame of frames) {
    frame.group.addEventListener("click", () => zoom(frame));
    frame.group.addEventListener("mouseenter", () => (details.textContent = frame.tooltip));
  }
  reset.addEventListener("click", () => zoom(root));
  search.addEventListener("input", highlight);
  window.addEventListener("resize", () => zoom(focused));
  zoom(root);
  window.addEventListener("keydown", (event) => {
    if (event.key === "Escape") zoom(root);
    if (event.key === "/" && event.target !== search) {
      event.preventDefault();
      search.focus();
    }
  });
})();
