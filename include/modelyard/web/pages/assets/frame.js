"use strict";
// Going from page to page in Airflow's frame. Airflow's router makes each step, because the steps that a frame
// makes by itself stay in the history after a reload, and lead nowhere.

const isFramed = parent !== window;
const isInDagTab = isFramed && !parent.location.pathname.includes("/plugin/modelyard");
const withoutHash = (url) => url.href.split("#")[0];

function addressInAirflow(url) {
  if (!url.href.startsWith(new URL(root, location.href).href)) return url;
  return new URL(`${root}../plugin/modelyard${url.pathname}${url.search}${url.hash}`, location.href);
}

const hasLoaded = new Promise((resolve) => frameElement?.addEventListener("load", resolve, { once: true }));

// Once the frame has loaded, Airflow copies its address, which would undo a step that came before.
async function addressCopied() {
  await hasLoaded;
  for (let tries = 0; tries < 40 && !isInDagTab && !parent.location.pathname.endsWith(location.pathname); tries++) {
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

// To one of our pages, or one of Airflow's. Another page of ours leaves a DAG's tab, since it is not that DAG's.
async function go(address) {
  const url = new URL(address, location.href);
  if (!isFramed) return location.assign(url);
  if (withoutHash(url) === withoutHash(location)) return location.replace(url);
  await addressCopied();
  parent.history.pushState(null, "", addressInAirflow(url));
  parent.dispatchEvent(new PopStateEvent("popstate"));
}

// Changes what a reload would show, and adds no step to the history.
function setAddress(address) {
  history.replaceState(history.state, "", address);
  if (isFramed && !isInDagTab) frameElement.dispatchEvent(new Event("load")); // On which Airflow copies the address.
}

if (isFramed) {
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]:not([download])");
    if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(link.getAttribute("href"));
  });

  addEventListener("submit", (event) => {
    const form = event.target;
    if (event.defaultPrevented || form.getAttribute("method")) return;
    event.preventDefault();
    const url = new URL(form.getAttribute("action") ?? "", location.href);
    url.search = new URLSearchParams(new FormData(form, event.submitter));
    go(url);
  });
}
