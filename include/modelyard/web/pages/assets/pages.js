"use strict";

const root = document.body.dataset.root;
const find = (selector, within = document) => within.querySelector(selector);
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

const REFUSALS = { 401: "Your login has expired. Reload the page." };
// Our routes name the right that is missing. Airflow's own, with which the form submits, say only this.
const DETAILS = { Forbidden: "This needs the right to trigger the DAG modelyard_submit." };

// A GET, or with a body a POST. Returns the JSON, or throws the server's own sentence.
async function call(path, body, method = "POST") {
  const post = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(root + path, body && post).catch(() => {
    throw new Error("Airflow does not answer. Try again in a moment.");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const detail = typeof answer.detail === "string" ? answer.detail : `Airflow answered ${response.status}.`;
  throw Object.assign(new Error(REFUSALS[response.status] ?? DETAILS[detail] ?? detail), { status: response.status });
}

// Keeps the buttons from being pressed twice, and shows what went wrong.
async function attempt(buttons, work) {
  const notice = find("#notice");
  notice.hidden = true;
  for (const button of buttons) button.disabled = true;
  try {
    await work();
  } catch (error) {
    Object.assign(notice, { textContent: error.message, hidden: false });
  } finally {
    for (const button of buttons) button.disabled = false;
  }
}

find("#notice").addEventListener("click", (event) => (event.target.hidden = true));

// Airflow's frame does not follow links to Airflow's own pages, so its router is told instead.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[target=_top]");
  if (!link || parent === window || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  parent.history.pushState(null, "", link.href);
  parent.dispatchEvent(new PopStateEvent("popstate"));
});

// Updating by itself. Parts that did not change are left alone, with their focus and selection.

const served = new Map([...find("main").children].map((part) => [part.id, part.outerHTML]));
const toggled = new Map();

document.addEventListener("click", (event) => {
  const details = event.target.closest("summary")?.parentElement;
  if (details?.id) toggled.set(details.id, !details.open);
});

async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok) return;
  const main = find("main");
  const fresh = find("main", new DOMParser().parseFromString(await response.text(), "text/html"));
  if (!fresh.dataset.refresh) return location.reload();
  main.dataset.refresh = fresh.dataset.refresh;
  const parts = [...fresh.children].map((part) => {
    const same = served.get(part.id) === part.outerHTML && document.getElementById(part.id);
    served.set(part.id, part.outerHTML);
    return same || part;
  });
  for (const old of [...main.children]) if (!parts.includes(old)) old.remove();
  parts.forEach((part, index) => part === main.children[index] || main.insertBefore(part, main.children[index]));
  for (const [id, open] of toggled) document.getElementById(id)?.toggleAttribute("open", open);
}

async function keepFresh() {
  for (let waited = 1; find("main").dataset.refresh; waited++) {
    await pause(1);
    if (document.hidden || find("main dialog[open]") || waited < find("main").dataset.refresh) continue;
    waited = 0;
    await refresh().catch(() => {}); // The server may be restarting: the next turn tries again.
  }
}
keepFresh();

// A submission's buttons.

// Resolves to the dialog's filled-in fields, or to null if the user went back.
async function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  const fields = [...new FormData(find("form", dialog))].filter(([, value]) => value.trim());
  return dialog.returnValue === "yes" ? Object.fromEntries(fields) : null;
}

document.addEventListener("click", async ({ target }) => {
  const action = target.dataset?.action;
  if (!action) return;
  const dialog = find(`#ask-${action}`);
  const body = dialog ? await ask(dialog) : {};
  if (!body) return;
  await attempt([target], async () => {
    await call(`api/submissions/${find("main").dataset.submission}/${action}`, body);
    await refresh();
  });
});

// Names and keys.

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset?.call) return;
  const fields = await ask(find(`#ask-${target.dataset.ask}`));
  if (!fields) return;
  const [method, path] = target.dataset.call.split(" ");
  await attempt([target], async () => {
    await call(path, { submission_id: target.dataset.submission, ...fields }, method);
    await refresh();
  });
});

document.addEventListener("click", async ({ target }) => {
  const fields = target.id === "add-name" && (await ask(find("#ask-add-name")));
  if (!fields) return;
  const { name = "", ...promotion } = fields;
  await attempt([target], async () => {
    await call(`api/names/${encodeURIComponent(name.trim())}`, promotion, "PUT");
    await refresh();
  });
});

document.addEventListener("click", async ({ target }) => {
  const fields = target.id === "add-key" && (await ask(find("#ask-add-key")));
  if (!fields) return;
  await attempt([target], async () => {
    const { key } = await call("api/keys", { ...fields, models: fields.models?.match(/[^,\s]+/g) ?? [] });
    find("#ask-add-key form").reset();
    find("#new-key pre").textContent = key;
    const shown = ask(find("#new-key"));
    await refresh();
    await shown;
    find("#new-key pre").textContent = "";
  });
});

// The submit form.

async function awaitId(run) {
  const xcom = (key) =>
    call(`${run}/taskInstances/intake/xcomEntries/${key}`).then(
      (entry) => entry.value,
      (error) => (error.status === 404 ? null : Promise.reject(error)),
    );
  for (;;) {
    const { state } = await call(run);
    const id = await xcom("return_value");
    if (id) return id;
    const rejection = await xcom("rejection");
    if (rejection || state === "failed") throw new Error(rejection ?? "Intake failed. Its log is in modelyard_submit.");
    await pause(1);
  }
}

find("#submit")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const dag = "../api/v2/dags/modelyard_submit";
  await attempt([find("#submit button")], async () => {
    const conf = await call("submit", Object.fromEntries(new FormData(event.target)));
    if ((await call(dag)).is_paused) throw new Error("The DAG modelyard_submit is paused. Unpause it.");
    find("#progress").textContent = conf.submissions ? "Recording the blend…" : "Reading the model and pinning its commit…";
    const run = await call(`${dag}/dagRuns`, { logical_date: null, conf });
    location.assign(`submissions/${await awaitId(`${dag}/dagRuns/${encodeURIComponent(run.dag_run_id)}`)}`);
  });
  find("#progress").textContent = "";
});
