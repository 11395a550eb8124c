"use strict";
// A page with `data-refresh` updates itself every so many seconds, and says so when it cannot.

const REFRESH_TIMEOUT_MS = 20_000;
let served = find("main").cloneNode(true);
let refreshedAt = new Date();
let newestRefresh = 0;
let refreshTimer;
pairUp(served, find("main"));

function showStale(failure) {
  document.body.classList.toggle("stale", Boolean(failure));
  const since = `This page no longer updates. It shows how things were at ${refreshedAt.toLocaleTimeString()}. `;
  const banner = failure && make("p", { className: "banner pending" }, since, ...failure.nodes);
  if (banner?.textContent !== find("#stale").textContent) find("#stale").replaceChildren(...(banner ? [banner] : []));
}

async function fetchPage() {
  const response = await request(location.href, { signal: AbortSignal.timeout(REFRESH_TIMEOUT_MS) });
  const text = await response.text().catch(() => "");
  const fresh = new DOMParser().parseFromString(text, "text/html");
  if (!fresh.body.dataset.page) throw new Failure("Something else answers at its address. Reload the page.");
  return fresh;
}

// Fires `refreshed` on the document, if it succeeds.
async function refresh() {
  const ours = ++newestRefresh;
  const fresh = await fetchPage().catch((failure) => failure);
  if (ours !== newestRefresh) return;
  if (fresh instanceof Failure) {
    showStale(fresh);
  } else if (fresh.body.dataset.page !== document.body.dataset.page) {
    location.reload();
  } else {
    const old = served;
    [served, refreshedAt] = [find("main", fresh), new Date()];
    guardingPointer(() => {
      showStale(null);
      keepingFocus(() => patch(old, served));
    });
    document.dispatchEvent(new Event("refreshed"));
  }
  scheduleRefresh();
}

function scheduleRefresh(seconds = find("main").dataset.refresh) {
  clearTimeout(refreshTimer);
  if (!seconds) return;
  // A question stays as it was asked, and whoever waits for an answer refreshes after it.
  const mustWait = () => document.hidden || find("main dialog[open], [data-action][aria-disabled], #submit [aria-disabled]");
  refreshTimer = setTimeout(() => (mustWait() ? scheduleRefresh(1) : refresh()), seconds * 1000);
}

scheduleRefresh();
