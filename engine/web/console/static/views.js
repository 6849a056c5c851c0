// The grid, the graph and the log. It builds on controls.js.
"use strict";

// The grid. A cell gets its link and its words when it is reached.

const columnOf = (cell) => [...cell.parentNode.children].indexOf(cell);

function link(cell) {
  if (!cell?.matches("#grid .row > a")) return;
  const run = $("#grid .runs").children[columnOf(cell)];
  const { task, name } = cell.parentNode.dataset;
  const state = cell.classList[1].replace("none", "not started").replaceAll("_", " ");
  cell.href = task ? `${run.href}/tasks/${task}` : run.href;
  cell.title = `${name}, ${run.dataset.date}: ${state}`;
  cell.tabIndex = -1;
}

for (const type of ["pointerover", "pointerdown", "click"]) on(type, "#grid .row > a", link);
document.addEventListener("refreshed", () => [document.activeElement, $("#grid .row > a:hover")].forEach(link));

on("keydown", "#grid > div > a", (cell, event) => {
  const [across, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
  if (across === undefined || event.altKey) return;
  event.preventDefault();
  const rows = [...$("#grid").children];
  let [row, column] = [rows.indexOf(cell.parentNode), columnOf(cell)];
  let next;
  do next = rows[(row += down)]?.children[(column += across)];
  while (next && !next.matches("a"));
  link(next);
  next?.focus();
});

// It shows the latest runs, and stays with them unless the reader has scrolled back.
let isAtLatest = true;

function showLatest() {
  const grid = $("#grid");
  if (grid && isAtLatest) grid.scrollLeft = grid.scrollWidth;
}

document.addEventListener("refreshing", () => {
  const grid = $("#grid");
  isAtLatest = !grid || grid.scrollWidth - grid.scrollLeft - grid.clientWidth < 20;
});
document.addEventListener("refreshed", showLatest);
showLatest();

// The graph

function zoom(factor, smallest = 0.1) {
  const [frame, sheet] = [$("#graph"), $("#graph .sheet").style];
  const fit = Math.min(1, (frame.offsetWidth - 28) / parseInt(sheet.width), (frame.offsetHeight - 28) / parseInt(sheet.height));
  const scale = factor === "fit" ? fit : factor * (root.style.getPropertyValue("--zoom") || 1);
  root.style.setProperty("--zoom", Math.min(2, Math.max(smallest, scale)));
}

on("click", "[data-zoom]", (button) => zoom(button.dataset.zoom));
on("pointermove", "#graph", (frame, event) => {
  if (event.buttons === 1 && event.pointerType === "mouse") frame.scrollBy(-event.movementX, -event.movementY);
});
if ($("#graph")) zoom("fit", 0.7);

// The log. Its additions are asked for, since a stream for each open log would use up the browser's connections.

const LONGEST_LOG = 5000;
const [SHORTEST_PAUSE, LONGEST_PAUSE] = [250, 2000];
const opened = new WeakSet();

function openAtEnd() {
  for (const log of document.querySelectorAll(".log[data-tail]")) {
    if (!opened.has(log)) log.scrollTop = log.scrollHeight;
    opened.add(log);
  }
}

/** Returns whether the log has grown. */
async function extend(log) {
  const response = await fetch(`${log.dataset.follow}&since=${log.dataset.end}`, { headers: { "X-Fragment": "log" } });
  const { markup, end } = await response.json();
  if (!markup) return false;
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  log.insertAdjacentHTML("beforeend", markup); // the server has escaped it
  log.dataset.end = end;
  for (let extra = log.childElementCount - LONGEST_LOG * (isAtEnd ? 1 : 4); extra > 0; extra--) log.firstChild.remove();
  if (isAtEnd) log.scrollTop = log.scrollHeight;
  return true;
}

async function followLog(pause) {
  const log = $(".log[data-follow]");
  const hasGrown = log && !document.hidden && (await extend(log).catch(() => false));
  const next = hasGrown ? SHORTEST_PAUSE : Math.min(LONGEST_PAUSE, pause * 1.3);
  setTimeout(followLog, next, next);
}

document.addEventListener("refreshed", openAtEnd);
openAtEnd();
setTimeout(followLog, SHORTEST_PAUSE, SHORTEST_PAUSE);
