"use strict";
// The buttons that `action` in controls.html makes. One with a dialog calls its route once that is confirmed.

function bodyOf(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value.trim());
  const parse = (name, value) => (find(`[name=${name}][data-list]`, form) ? (value.match(/[^,\s]+/g) ?? []) : value);
  return Object.fromEntries(filled.map(([name, value]) => [name, parse(name, value)]));
}

// A field that the route's path names, as in `api/names/{name}`, goes there and not into the body.
function callRoute(button, body) {
  const [method, pattern] = button.dataset.call.split(" ");
  const path = pattern.replace(/{(\w+)}/, (_, name) => {
    const value = body[name].trim();
    delete body[name];
    return encodeURIComponent(value);
  });
  return call(path, body, { method });
}

const dialogOf = (button) => document.getElementById(`ask-${button.dataset.action}`);

on("click", "[data-action]", (button) => {
  if (!dialogOf(button)) return attempt([button], () => callRoute(button, {}).then(refresh));
  clearMistake();
  dialogOf(button).showModal();
});

on("submit", "main dialog form", (form, event) => {
  if (event.submitter.value !== "yes") return;
  event.preventDefault();
  const dialog = form.parentElement;
  attempt([event.submitter], async () => {
    const answer = await callRoute(findAll("[data-action]").find((each) => dialogOf(each) === dialog), bodyOf(form));
    dialog.close();
    form.reset();
    if (answer.key) showKey(answer.key);
    await refresh();
  });
});

on("close", "main dialog", (dialog) => find("#mistake", dialog) && !dialog.open && clearMistake());

function showKey(key) {
  find("#new-key pre").textContent = key;
  find("#new-key").showModal();
}

on("close", "#new-key", (dialog) => find("pre", dialog).replaceChildren());
