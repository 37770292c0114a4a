// Heap, RSS and mapped memory over time, with the heap's peak marked.
const points = records(lists.timeline, ["heap", "rss", "mapped"]);
const rssTitle = processes.length > 1 ? "RSS, summed" : "RSS";
const allSeries = [["heap", "Heap"], ["rss", rssTitle], ["mapped", "Mapped"]]
  .map(([key, title]) => ({ key, title, highest: Math.max(...points.map((point) => point[key])) }))
  .filter((series) => series.highest);

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// Shows each series' value at a point, or its highest.
function drawLegend(index) {
  const entries = allSeries.map(({ key, title, highest }) =>
    element("span", { style: `color: var(--${key})` },
      `\u25a0 ${title} ${formatBytes(index === undefined ? highest : points[index][key])}`));
  const when = index === undefined ? "at most" : `at ${formatTime(index * about.intervalNs)}`;
  byId("legend").replaceChildren(...entries, element("span", { className: "faint" }, when));
}

function drawChart() {
  byId("over-time").hidden = !allSeries.length;
  if (!allSeries.length) return;
  const width = byId("chart").clientWidth;
  const [height, left, right, top, bottom] = [230, 70, width - 10, 22, 206];
  const highest = Math.max(...allSeries.map((series) => series.highest));
  const byteStep = 2 ** Math.max(0, Math.ceil(Math.log2(highest / 5)));
  const ceiling = Math.ceil(highest / byteStep) * byteStep;
  const duration = points.length * about.intervalNs;
  const xOf = (ns) => left + ((right - left) * ns) / duration;
  const yOf = (bytes) => bottom - ((bottom - top) * bytes) / ceiling;
  const svg = shape("svg", { width, height, role: "img", "aria-label": "Memory over time" });

  for (let bytes = 0; bytes <= ceiling; bytes += byteStep) {
    const y = yOf(bytes);
    svg.append(shape("line", { class: "grid", x1: left, x2: right, y1: y, y2: y }),
      shape("text", { x: left - 8, y: y + 4, "text-anchor": "end" }, formatBytes(bytes)));
  }
  const roughStep = duration / Math.max(2, width / 130);
  const decade = 10 ** Math.floor(Math.log10(roughStep));
  const timeStep = decade * [1, 2, 5, 10].find((factor) => factor * decade >= roughStep);
  for (let ns = 0; xOf(ns) < right - 20; ns += timeStep)
    svg.append(shape("text", { x: xOf(ns), y: bottom + 17, "text-anchor": "middle" }, formatTime(ns)));

  for (const { key } of [...allSeries].reverse()) {
    const steps = points.map((point, i) => `V${yOf(point[key])}H${xOf((i + 1) * about.intervalNs)}`);
    svg.append(shape("path", {
      class: `series ${key}`, style: `color: var(--${key})`,
      d: `M${left},${bottom}${steps.join("")}V${bottom}`,
    }));
  }
  if (allSeries[0].key === "heap") {
    const [x, y] = [xOf(about.peakNs), yOf(allSeries[0].highest)];
    const anchor = x > width / 2 ? "end" : "start";
    svg.append(shape("circle", { class: "peak", cx: x, cy: y, r: 4 }),
      shape("text", { id: "peak", class: "peak", x, y: y - 9, "text-anchor": anchor },
        `peak ${formatBytes(allSeries[0].highest)} at ${formatTime(about.peakNs)}`));
  }

  const cursor = svg.appendChild(shape("path", { class: "cursor" }));
  svg.onmousemove = (event) => {
    const x = Math.min(Math.max(event.clientX - svg.getBoundingClientRect().left, left), right - 1);
    cursor.setAttribute("d", `M${x},${top}V${bottom}`);
    drawLegend(Math.floor(((x - left) / (right - left)) * points.length));
  };
  svg.onmouseleave = () => {
    cursor.removeAttribute("d");
    drawLegend();
  };
  byId("chart").replaceChildren(svg);
  drawLegend();
}
