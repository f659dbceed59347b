// Zooms all the charts that have a time axis together. It needs tooltip.js.
const timeCharts = charts.filter(chart => chart.svg.dataset.span);
const [START, END] = JSON.parse(timeCharts[0].svg.dataset.span);
const LEAST_VIEW = 1 / 300;
const TICK_SECONDS = [1, 5, 15, 60, 300, 900, 1800, 3600, 10800, 21600, 43200, ...[1, 2, 7, 14, 30, 90, 365].map(days => days * 86400)];
const DRAG_PIXELS = 8;
let view = [0, 1];

function setView(middle, size) {
  size = Math.min(Math.max(size, LEAST_VIEW), 1);
  const left = Math.min(Math.max(middle - size / 2, 0), 1 - size);
  view = [left, left + size];
  for (const chart of timeCharts) {
    const plot = chart.svg.querySelector(".plot");
    chart.whole ??= plot.getAttribute("viewBox").split(" ").map(Number);
    const [, , width, height] = chart.whole;
    chart.view = view;
    chart.hide();
    plot.setAttribute("viewBox", [left * width, 0, size * width, height].join(" "));
    label(chart.svg.querySelector(".x-labels"));
  }
}

function label(labels) {
  const [first, last] = view.map(share => START + share * (END - START));
  const step = TICK_SECONDS.find(seconds => seconds >= (last - first) / 6) ?? last - first;
  labels.replaceChildren();
  for (let time = Math.ceil(first / step) * step; time <= last; time += step) {
    const text = new Date(time * 1000).toISOString(), shape = addShape(labels, "text", "");
    const day = text.slice(5, 10), clock = text.slice(11, step < 60 ? 19 : 16);
    shape.textContent = time % 86400 === 0 ? day : labels.children.length === 1 ? `${day} ${clock}` : clock;
    place(shape, {x: `${100 * (time - first) / (last - first)}%`});
  }
}

const viewSize = () => view[1] - view[0], viewMiddle = () => (view[0] + view[1]) / 2;

function zoomBy(chart, factor) {
  const {x} = chart.tips[chart.current];
  setView(chart.current && view[0] <= x && x <= view[1] ? x : viewMiddle(), viewSize() * factor);
}

for (const chart of timeCharts) {
  const {svg} = chart, selection = addShape(svg, "rect", "selection");
  const bar = svg.closest("figure").querySelector("figcaption").appendChild(document.createElement("span"));
  bar.className = "zoom";
  for (const [text, name, action] of [
    ["+", "Zoom in", () => zoomBy(chart, 1 / 3)],
    ["−", "Zoom out", () => zoomBy(chart, 3)],
    ["‹", "Earlier", () => setView(viewMiddle() - viewSize() / 2, viewSize())],
    ["›", "Later", () => setView(viewMiddle() + viewSize() / 2, viewSize())],
    ["All", "Show all", () => setView(0.5, 1)],
  ]) {
    Object.assign(bar.appendChild(document.createElement("button")), {textContent: text, ariaLabel: name, title: name, onclick: action});
  }
  chart.reveal = x => (view[0] <= x && x <= view[1]) || setView(x, viewSize());
  svg.addEventListener("keydown", event => {
    const factor = {"+": 1 / 3, "=": 1 / 3, "-": 3, "0": Infinity}[event.key];
    if (!factor || event.ctrlKey || event.metaKey) return;
    setView(chart.tips[chart.current].x, viewSize() * factor);
    chart.show(chart.current);
  });

  let from = null;
  const dragged = event => [from, chart.positionOf(event)].sort((a, b) => a - b);
  const endDrag = () => { from = null; place(selection, {width: 0}); };
  svg.addEventListener("pointerdown", event => {
    if (event.pointerType === "touch" || event.button) return;  // a finger reads the figures
    from = chart.positionOf(event);
    svg.setPointerCapture(event.pointerId);
  });
  svg.addEventListener("pointermove", event => {
    if (from === null) return;
    const [left, right] = dragged(event).map(x => chart.pixel(x));
    place(selection, {x: left, width: right - left, height: "100%"});
  });
  svg.addEventListener("pointerup", event => {
    if (from === null) return;
    const [left, right] = dragged(event);
    if (chart.pixel(right) - chart.pixel(left) > DRAG_PIXELS) setView((left + right) / 2, right - left);
    endDrag();
  });
  svg.addEventListener("pointercancel", endDrag);
  svg.addEventListener("dblclick", () => setView(0.5, 1));
}

for (const button of document.querySelectorAll("[data-show]")) {
  button.addEventListener("click", () => {
    const chart = timeCharts.find(each => each.svg.closest(`#${button.dataset.show}`));
    const x = (button.dataset.time - START) / (END - START);
    setView(x, 1 / 30);
    chart.svg.scrollIntoView({block: "center"});
    chart.svg.focus();
    chart.show(chart.indexAt(x + 1 / chart.whole[2]));  // positions are rounded to whole units
  });
}
