// Dialogs, filters, preferences and the keyboard. It builds on live.js.
"use strict";

const dialog = $("#dialog");
const on = (type, selector, handle) =>
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  });

// Preferences. The server writes the times, so it must know the zone.

function remember(name, value) {
  document.cookie = `tideloop_${name}=${encodeURIComponent(value)}; path=/; max-age=31536000; samesite=lax`;
  return document.cookie.includes(`tideloop_${name}=${encodeURIComponent(value)}`);
}

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (zone !== root.dataset.zone && remember("zone", zone) && dialog && sessionStorage.zone !== zone) {
  sessionStorage.zone = zone;
  location.reload();
}

on("click", "#clock", (button) => remember("clock", button.dataset.clock) && location.reload());
on("click", "#theme", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  remember("theme", (root.dataset.theme = isDark ? "light" : "dark"));
});

// Actions

let toastTimer;

function toast(message) {
  $("#toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 6000);
}

async function ask(address, options) {
  const response = await fetch(address, { ...options, headers: { "X-Fragment": "action" } }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(response.status === 401 ? "You are logged out. Reload the page." : (detail ?? response.statusText));
}

async function act(address, body) {
  isActing = true;
  const response = await ask(address, { method: "POST", body }).catch((error) => {
    isActing = false;
    throw error;
  });
  const { message, location: next } = await response.json();
  dialog.close();
  if (next && next !== location.pathname) {
    sessionStorage.message = message;
    return location.assign(next);
  }
  isActing = false;
  toast(message);
  if (address.includes("/actions/clear")) setQuery({ try_number: "", before: "", after: "" }); // on to the new try
  else refresh("action");
}

function complain(form, message) {
  Object.assign($("[role=alert]", form), { textContent: message, hidden: !message });
}

on("click", "[data-post]", (button) => act(button.dataset.post).catch((error) => toast(error.message)));
on("click", "[data-close]", () => dialog.close());
on("click", "[data-dialog]", async (button) => {
  try {
    dialog.innerHTML = await (await ask(button.dataset.dialog)).text();
    dialog.showModal();
  } catch (error) {
    toast(error.message);
  }
});

on("submit", "dialog form", async (form, event) => {
  event.preventDefault();
  const button = $("footer :last-child", form);
  button.disabled = true;
  await act(form.getAttribute("action"), new URLSearchParams(new FormData(form))).catch((error) => complain(form, error.message));
  button.disabled = false;
});

let previews = 0;

on("change", "dialog form:has(.preview)", async (form) => {
  if (!form.checkValidity()) return;
  const mine = ++previews;
  try {
    const response = await ask(`${form.getAttribute("action")}&${new URLSearchParams(new FormData(form))}`);
    const fresh = $(".preview", parse(await response.text()));
    if (mine === previews) morph($(".preview", form), fresh);
    complain(form, "");
  } catch (error) {
    complain(form, error.message);
  }
});

if (dialog && sessionStorage.message) {
  toast(sessionStorage.message);
  delete sessionStorage.message;
}

// Filters go into the address, so that each view has its link.

function setQuery(changed) {
  const address = new URL(location);
  for (const [name, value] of Object.entries(changed)) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  history.replaceState(null, "", address);
  refresh("filter");
}

on("input", "[data-query]", ({ name, value }) => setQuery({ [name]: value, page: "" }));
on("click", "[data-swap]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.href);
  refresh("filter");
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select") || !$("[type=search]")) return;
  event.preventDefault();
  $("[type=search]").focus();
});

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

if ($("#grid")) $("#grid").scrollLeft = $("#grid").scrollWidth; // the latest runs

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
