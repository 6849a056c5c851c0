// Keeps a page current. The server says when something has changed; the page then fetches itself,
// and only what differs is touched, so that focus, scrolling and selections stay.
"use strict";

const root = document.documentElement;
const $ = (selector, within = document) => within.querySelector(selector);
const STALE = 30_000; // "5 min ago" ages even when nothing happens
const LONGEST_LOG = 5000;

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
  morph($("#main"), fresh);
  shownAt = performance.now();
  followLog();
  document.dispatchEvent(new Event("refreshed"));
}

function showPulse(isLive) {
  const pulse = $("#pulse");
  const words = isLive ? "Live" : "Offline";
  if (pulse.textContent !== words) Object.assign(pulse, { textContent: words, className: isLive ? "" : "lost" });
}

let changes = null;

function listen() {
  const revision = $("#main")?.dataset.revision;
  if (!revision || document.hidden || (changes && changes.readyState !== EventSource.CLOSED)) return;
  let doubt;
  changes = new EventSource(`${root.dataset.root}/events?since=${encodeURIComponent(revision)}`);
  changes.onmessage = () => refresh();
  changes.onopen = () => {
    doubt = clearTimeout(doubt);
    showPulse(true);
  };
  // The server ends each stream after a while, so one error is no news.
  changes.onerror = () => {
    doubt ??= setTimeout(() => document.hidden || showPulse(false), 2000);
    if (changes.readyState === EventSource.CLOSED) refresh();
  };
}

let followed = { log: null, stream: null };

function followLog() {
  const log = $("#log[data-follow]");
  if (log === followed.log && followed.stream?.readyState !== EventSource.CLOSED) return;
  followed.stream?.close();
  if (log && log !== followed.log) log.scrollTop = log.scrollHeight;
  if (!log || document.hidden) return;
  const stream = new EventSource(log.dataset.follow);
  stream.onmessage = ({ data, lastEventId }) => {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    log.insertAdjacentHTML("beforeend", JSON.parse(data)); // the server has escaped it
    log.dataset.follow = log.dataset.follow.replace(/since=\d+/, `since=${lastEventId}`);
    for (let extra = log.childElementCount - LONGEST_LOG * (isAtEnd ? 1 : 4); extra > 0; extra--) log.firstChild.remove();
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  };
  followed = { log, stream };
}

function countOn() {
  for (const span of document.querySelectorAll("[data-elapsed]")) {
    const seconds = Math.round((Number(span.dataset.elapsed) + performance.now() - shownAt) / 1000);
    if (seconds < 3600) span.textContent = seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  }
}

function keepUp() {
  // A browser allows a host six connections, which hidden tabs must not use up.
  if (document.hidden) {
    changes?.close();
    followed.stream?.close();
    return;
  }
  listen();
  followLog();
  countOn();
  if (changes && performance.now() - shownAt > STALE && !underWay) refresh();
}

document.addEventListener("visibilitychange", keepUp);
setInterval(keepUp, 1000);
keepUp();
