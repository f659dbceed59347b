"use strict";
// Tooltips for the pointer, for touch and for the keyboard. chart.py writes each chart's data-tips.
const tip = document.getElementById("tip");
const ATTRACTION_PIXELS = 5;

function showTip(text, x, y) {
  tip.textContent = text;
  tip.hidden = false;
  const fitsBelow = y + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = Math.max(Math.min(x + 14, document.documentElement.clientWidth - tip.offsetWidth - 8), 8) + "px";
  tip.style.top = Math.max(fitsBelow ? y + 16 : y - 16 - tip.offsetHeight, 0) + "px";
}

function addShape(svg, tag, style) {
  const shape = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
  shape.setAttribute("class", style);
  return shape;
}

function place(shape, attributes) {
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
}

function hideWhenLeft(element, hide) {
  // A finger leaves as soon as it is lifted, so its tooltip stays until something else is touched.
  element.addEventListener("pointerleave", event => event.pointerType === "touch" || hide());
  element.addEventListener("blur", hide);
  element.addEventListener("keydown", event => event.key === "Escape" && hide());
}

for (const element of document.querySelectorAll("[data-tip]")) {
  element.tabIndex = 0;
  element.addEventListener("pointermove", event => showTip(element.dataset.tip, event.clientX, event.clientY));
  element.addEventListener("focus", () => {
    const box = element.getBoundingClientRect();
    showTip(element.dataset.tip, box.left, box.bottom);
  });
  hideWhenLeft(element, () => { tip.hidden = true; });
}

class TipChart {
  constructor(svg) {
    const {width, rows, details} = JSON.parse(svg.dataset.tips);
    this.svg = svg;
    this.tips = rows.map(([x, y, text, detail, attracts]) => ({x: x / width, y, text, detail: details[detail], attracts}));
    this.view = [0, 1];  // the part of the width that is shown
    this.reveal = () => {};  // zoom.js moves the view to a position
    this.current = 0;
    this.cursor = addShape(svg, "rect", "cursor");
    for (const type of ["pointermove", "pointerdown"]) svg.addEventListener(type, event => this.point(event));
    svg.addEventListener("focus", () => svg.matches(":focus-visible") && this.show(this.current));
    svg.addEventListener("keydown", event => this.press(event));
    hideWhenLeft(svg, () => this.hide());
  }

  // The plot's own box, without the labels that overflow it.
  box() {
    const {e: left, f: top} = this.svg.getScreenCTM();
    return {left, top, width: this.svg.clientWidth, height: this.svg.clientHeight};
  }

  pixel(x) {
    return (x - this.view[0]) / (this.view[1] - this.view[0]) * this.svg.clientWidth;
  }

  indexAt(x) {
    return Math.max(this.tips.findLastIndex(each => each.x <= x), 0);
  }

  positionOf(event) {
    const box = this.box(), share = Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
    return this.view[0] + share * (this.view[1] - this.view[0]);
  }

  point(event) {
    const box = this.box(), x = event.clientX - box.left, y = event.clientY - box.top;
    const scale = box.width / (this.view[1] - this.view[0]);
    let index = this.indexAt(this.positionOf(event));
    const isSeries = this.tips[0].y === null;
    let least = isSeries ? ATTRACTION_PIXELS * !this.tips[index].attracts : Infinity;
    this.tips.forEach((each, other) => {
      const distance = Math.hypot((each.x - this.view[0]) * scale - x, isSeries ? 0 : each.y - y);
      if (distance < least && (each.attracts || !isSeries)) [least, index] = [distance, other];
    });
    this.show(index, event);
  }

  // Left and right take one step. Up and down go to the same column of a map, or to the next shortfall of a series.
  press(event) {
    const {tips, current} = this, here = tips[current];
    const isStop = (each, index) => here.y === null ? each.attracts && !tips[index - 1]?.attracts : each.x === here.x;
    const page = (this.view[1] - this.view[0]) / 10;
    const index = {
      ArrowLeft: () => current - 1,
      ArrowRight: () => current + 1,
      ArrowUp: () => tips.findLastIndex((each, index) => index < current && isStop(each, index)),
      ArrowDown: () => tips.findIndex((each, index) => index > current && isStop(each, index)),
      PageUp: () => this.indexAt(here.x - page),
      PageDown: () => Math.max(this.indexAt(here.x + page), current + 1),
      Home: () => 0,
      End: () => tips.length - 1,
    }[event.key]?.();
    if (index === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.show(tips[index] ? index : current);
  }

  show(index, pointer) {
    const {x, y, text, detail} = this.tips[this.current = index];
    if (!pointer) this.reveal(x);
    const box = this.box(), left = Math.min(Math.max(this.pixel(x), 0), box.width);
    place(this.cursor, y === null ? {x: left, y: 0, width: 0.1, height: box.height} : {x: left - 7, y: y - 7, width: 14, height: 14, rx: 7});
    const at = pointer ? [pointer.clientX, pointer.clientY] : [box.left + left, box.top + (y ?? box.height + 10)];
    showTip(detail ? `${text}\n\n${detail}` : text, ...at);
  }

  hide() {
    tip.hidden = true;
    place(this.cursor, {width: 0});
  }
}

const charts = [...document.querySelectorAll("[data-tips]")].map(svg => new TipChart(svg));
