// Preferences and filters. It builds on live.js.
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

on("input", "[data-query]", ({ name, value, validity }) => validity.valid && setQuery({ [name]: value, page: "" }));
on("click", "[data-swap]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.href);
  refresh("filter");
});
document.addEventListener("keydown", (event) => {
  const search = $("[name=q]") ?? $("[type=search]");
  if (event.key !== "/" || event.target.matches("input, textarea, select") || !search) return;
  event.preventDefault();
  search.focus();
});
