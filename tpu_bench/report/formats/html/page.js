"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const darkness = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue("--" + name).trim();

// Plotly reads tags in its labels, so users' text is escaped for it.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) groups.has(key(item)) ? groups.get(key(item)).push(item) : groups.set(key(item), [item]);
  return groups;
}

function axis(title, more) {
  return { title: { text: plain(title), standoff: 8 }, gridcolor: colour("line"), zeroline: false, automargin: true, ...more };
}

// `choices` maps each entry of the section's list to what `draw` turns into traces and a layout.
function chart(id, choices, draw) {
  const section = document.getElementById(id);
  if (!section) return;
  const picker = section.querySelector("select");
  const values = [...choices.values()];
  for (const name of choices.keys()) picker.add(new Option(name));
  function show() {
    const [traces, layout] = draw(values[picker.selectedIndex]);
    const look = {
      margin: { l: 10, r: 10, t: 24, b: 10 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { color: colour("faint"), family: "system-ui, sans-serif" },
      colorway: colour("series").split(" "),
      legend: { orientation: "h", y: -0.25 },
    };
    Plotly.newPlot(section.querySelector(".chart"), traces, { ...look, ...layout }, { responsive: true, displayModeBar: false });
  }
  picker.addEventListener("change", show);
  darkness.addEventListener("change", show);
  show();
}

chart("trends", new Map(data.trends.map((trend) => [trend.name + (trend.steps.length ? " (has a step)" : ""), trend])), (trend) => {
  const runs = trend.runs.map((index) => data.runs[index]);
  const x = runs.map((run) => run.started);
  const line = { dash: "dash", width: 1.5, color: colour("doubt") };
  return [
    [{ x, y: trend.values, text: runs.map((run) => plain(run.id)), mode: "lines+markers", marker: { size: x.length > 60 ? 3 : 7 }, hoverinfo: "y+text" }],
    {
      xaxis: axis("UTC"),
      yaxis: axis(trend.unit),
      shapes: trend.steps.map((step) => ({ type: "line", x0: x[step.at], x1: x[step.at], yref: "paper", y0: 0, y1: 1, line })),
      annotations: trend.steps.map((step) => ({ x: x[step.at], yref: "paper", y: 1, yanchor: "bottom", text: step.change, showarrow: false, font: { color: line.color } })),
    },
  ];
});

chart("tradeoff", grouped(data.tradeoff, (point) => point.metric), (points) => [
  [...grouped(points, (point) => point.target)].map(([target, own]) => ({
    name: plain(target),
    x: own.map((point) => point.ms),
    y: own.map((point) => point.score),
    text: own.map((point) => plain(point.model + " " + point.prec)),
    // One label for each variant: the targets' points often lie too close together for one each.
    texttemplate: own.map((point) => (points.find((other) => other.model === point.model && other.prec === point.prec) === point ? "%{text}" : " ")),
    mode: points.length > 24 ? "markers" : "markers+text",
    textposition: "top center",
    textfont: { size: 10 },
    marker: { size: 11 },
    cliponaxis: false,
  })),
  { xaxis: axis("ms a batch", { type: "log" }), yaxis: axis(points[0].metric), showlegend: true },
]);

chart("distributions", grouped(data.distributions, (row) => row.model), (rows) => [
  rows.map((row) => ({
    name: plain(row.name.replace(row.model + " ", "")) + ", " + row.rounds + " rounds",
    x: row.ms,
    y: row.ms.map((_, index) => (100 * index) / (row.ms.length - 1)),
    mode: "lines",
  })),
  { xaxis: axis("ms", { type: "log" }), yaxis: axis("% of rounds"), showlegend: true },
]);

chart("curves", new Map(data.curves.map((curve) => [curve.name, curve.lines])), (lines) => [
  Object.entries(lines).map(([name, points], index) => ({
    name: plain(name),
    x: points.map((point) => point[0]),
    y: points.map((point) => point[1]),
    mode: "lines",
    line: { dash: index ? "dash" : "solid" },
  })),
  { xaxis: axis("step"), yaxis: axis(""), showlegend: true },
]);

chart("load", grouped(data.load, (point) => point.case), (unordered) => {
  const points = [...unordered].sort((a, b) => a["response time"] - b["response time"]);
  const traces = ["response time", "response time p99", "TTFT", "TTFT p99"].map((name) => ({
    name,
    x: points.map((point) => point.throughput),
    y: points.map((point) => point[name]),
    text: points.map((point) => plain(point.level)),
    mode: "lines+markers",
    line: { dash: name.endsWith("p99") ? "dot" : "solid" },
  }));
  return [traces.filter((trace) => trace.y.some(Boolean)), { xaxis: axis("tokens a second"), yaxis: axis("ms", { type: "log" }), showlegend: true }];
});

chart("roofline", grouped(data.roofline, (point) => point.roof + ", " + point.peak.toPrecision(3) + " TOPS"), (points) => {
  const { peak, bandwidth } = points[0];
  const intensities = [peak / bandwidth, ...points.map((point) => point.intensity)];
  const x = [Math.min(...intensities) / 3, peak / bandwidth, Math.max(...intensities) * 3];
  const estimated = points.some((point) => point.name.includes("estimated")) ? " (has estimates)" : "";
  return [
    [
      { name: "variants" + estimated, x: points.map((point) => point.intensity), y: points.map((point) => point.tops), text: points.map((point) => plain(point.name)), mode: "markers", marker: { size: 11 } },
      { name: "limit", x, y: x.map((intensity) => Math.min(peak, intensity * bandwidth)), mode: "lines", line: { color: colour("faint") } },
    ],
    { xaxis: axis("operations a byte", { type: "log" }), yaxis: axis("TOPS", { type: "log" }) },
  ];
});

chart("timelines", new Map(Object.entries(data.timelines)), (spans) => [
  [{
    type: "bar",
    orientation: "h",
    base: spans.map((span) => span.start),
    x: spans.map((span) => span.seconds),
    y: spans.map((span) => span.lane),
    text: spans.map((span) => plain(span.step)),
    textposition: "inside",
    textangle: 0,
    hoverinfo: "text",
    hovertext: spans.map((span) => plain(span.step) + ": " + span.seconds.toFixed(1) + " s, " + plain(span.status)),
    marker: { color: spans.map((span) => (span.status === "ok" ? colour("series").split(" ")[0] : colour("bad"))), line: { color: colour("card"), width: 1 } },
  }],
  { barmode: "overlay", xaxis: axis("seconds"), yaxis: { visible: false, range: [Math.max(4, ...spans.map((span) => span.lane)) + 0.6, 0.4] }, uniformtext: { minsize: 9, mode: "hide" } },
]);

const results = document.querySelector("#results tbody");
document.querySelector("#results input").addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  for (const row of results.rows) row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
});
document.querySelectorAll("#results th").forEach((title, column, titles) => title.addEventListener("click", () => {
  const sign = title.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of titles) other.removeAttribute("aria-sort");
  title.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  function order(a, b) {
    if (!("value" in a.dataset)) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const [x, y] = [a, b].map((cell) => parseFloat(cell.dataset.value));
    return isNaN(x) - isNaN(y) || sign * (x - y);
  }
  results.append(...[...results.rows].sort((a, b) => order(a.cells[column], b.cells[column])));
}));
