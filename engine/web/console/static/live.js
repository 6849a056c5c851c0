// Keeps a page current. The server says when something has changed; the page then fetches itself,
// and only what differs is touched, so that focus, scrolling and selections stay.
"use strict";

const root = document.documentElement;
const $ = (selector, within = document) => within.querySelector(selector);
const STALE = 30_000; // "5 min ago" ages even when nothing happens

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.dataset.keep) return old.dataset.keep === fresh.dataset.keep || old.replaceWith(fresh);
  const isFocused = old === document.activeElement;
  if (isFocused && old.matches("input, select")) return;
  for (const { name } of [...old.attributes]) {
    const isOwn = name === "open" || (isFocused && (name === "href" || name === "tabindex"));
    if (!isOwn && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const before = [...old.childNodes];
  const after = [...fresh.childNodes];
  after.forEach((node, index) => (before[index] ? morph(before[index], node) : old.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

const parse = (html) => new DOMParser().parseFromString(html, "text/html");

let shownAt = performance.now();
let underWay = null;
let isWanted = false;
let isActing = false; // an action may delete what this page shows, and then leads away by itself

/** One fetch at a time. A change that comes meanwhile is fetched after it. */
function refresh(cause = "refresh") {
  isWanted = true;
  return (underWay ??= (async () => {
    while (isWanted) {
      isWanted = false;
      await fetchPage(cause).catch(() => showPulse(false));
    }
    underWay = null;
  })());
}

async function fetchPage(cause) {
  const address = location.href;
  const response = await fetch(address, { headers: { "X-Fragment": cause } });
  if (isActing && !response.ok) return;
  if (response.status === 401 || response.status === 404 || response.redirected) return location.reload();
  if (!response.ok) return showPulse(false);
  const fresh = $("#main", parse(await response.text()));
  if (address !== location.href || !fresh) return;
  document.dispatchEvent(new Event("refreshing"));
  morph($("#main"), fresh);
  shownAt = performance.now();
  document.dispatchEvent(new Event("refreshed"));
}

function showPulse(isLive) {
  const pulse = $("#pulse");
  const words = isLive ? "Live" : "Offline";
  if (pulse.textContent !== words) Object.assign(pulse, { textContent: words, className: isLive ? "" : "lost" });
}

// A browser allows a host six connections. So of all the tabs that show, only the one that began last has a stream.
// It tells the others the revision every second, and when it falls silent they begin their own.

const tabs = new BroadcastChannel(`tideloop ${root.dataset.root}`);
const isLive = () => Boolean($("#main")?.dataset.revision) && !document.hidden;
let stream = null; // { source, began, isUp }
let revision = $("#main")?.dataset.revision;
let toldAt = -Infinity;

function hear(latest) {
  if (latest !== revision && latest !== $("#main").dataset.revision) refresh();
  revision = latest;
}

const tell = () => stream && tabs.postMessage({ began: stream.began, isUp: stream.isUp, revision });

function hangUp() {
  stream?.source.close();
  stream = null;
}

tabs.onmessage = ({ data }) => {
  if (!isLive() || stream?.began > data.began) return;
  hangUp();
  toldAt = performance.now();
  showPulse(data.isUp);
  hear(data.revision);
};

function listen() {
  const source = new EventSource(`${root.dataset.root}/events?since=${encodeURIComponent(revision)}`);
  const own = (stream = { source, began: Date.now() + Math.random(), isUp: stream?.isUp ?? true });
  let doubt;
  source.onmessage = ({ lastEventId }) => {
    hear(lastEventId);
    tell();
  };
  source.onopen = () => {
    doubt = clearTimeout(doubt);
    showPulse((own.isUp = true));
  };
  // The server ends each stream after a while, so one error is no news.
  source.onerror = () => {
    doubt ??= setTimeout(() => stream?.source.readyState !== EventSource.OPEN && stream && showPulse((stream.isUp = false)), 2000);
    if (source.readyState === EventSource.CLOSED) refresh();
  };
}

function countOn() {
  for (const span of document.querySelectorAll("[data-elapsed]")) {
    const seconds = Math.round((Number(span.dataset.elapsed) + performance.now() - shownAt) / 1000);
    if (seconds < 3600) span.textContent = seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  }
}

function keepUp() {
  if (!document.hidden) countOn();
  if (!isLive()) return hangUp();
  const needsStream = stream ? stream.source.readyState === EventSource.CLOSED : performance.now() - toldAt > 2500;
  if (needsStream) listen();
  tell();
  if (performance.now() - shownAt > STALE && !underWay) refresh();
}

document.addEventListener("visibilitychange", keepUp);
setInterval(keepUp, 1000);
keepUp();
