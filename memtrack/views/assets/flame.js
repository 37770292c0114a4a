// Zoom and search for the standalone flame graph. The controls are made here, so that they are
// absent where scripts do not run, such as in an img element.
"use strict";
(() => {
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
  for (const [name, value] of Object.entries({ x: root.width - 490, y: 4, width: 502, height: 28 }))
    area.setAttribute(name, value);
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
    const scale = root.width / focus.width;
    for (const frame of frames) {
      const isCaller = frame.y < focus.y && holdsMiddle(frame, focus);
      const isInside = frame.y >= focus.y && holdsMiddle(focus, frame);
      frame.group.style.display = isCaller || isInside ? "" : "none";
      frame.group.classList.toggle("caller", isCaller);
      if (isCaller) place(frame, root.x, root.width);
      else if (isInside) place(frame, root.x + (frame.x - focus.x) * scale, frame.width * scale);
    }
    reset.disabled = focus === root;
  }

  function highlight() {
    const wanted = search.value.toLowerCase();
    const matches = [];
    for (const frame of frames) {
      const isMatch = wanted !== "" && frame !== root && frame.name.toLowerCase().includes(wanted);
      frame.group.classList.toggle("match", isMatch);
      if (isMatch) matches.push(frame);
    }
    let covered = 0;
    let end = 0;
    for (const { x, width } of matches.sort((a, b) => a.x - b.x)) {
      covered += Math.max(0, x + width - Math.max(x, end));
      end = Math.max(end, x + width);
    }
    matched.textContent = wanted && `${((100 * covered) / root.width).toFixed(1)}% matches`;
  }

  for (const frame of frames) {
    frame.group.addEventListener("click", () => zoom(frame));
    frame.group.addEventListener("mouseenter", () => (details.textContent = frame.tooltip));
  }
  reset.addEventListener("click", () => zoom(root));
  search.addEventListener("input", highlight);
  window.addEventListener("keydown", (event) => {
    if (event.key === "Escape") zoom(root);
    if (event.key === "/" && event.target !== search) {
      event.preventDefault();
      search.focus();
    }
  });
})();
