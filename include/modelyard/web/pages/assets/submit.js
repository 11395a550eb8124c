"use strict";
// The submit form. form.py says why it cannot be sent twice.

function newRunId() {
  const bytes = [...crypto.getRandomValues(new Uint8Array(8))];
  return `form-${bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

on("submit", "#submit", (form, event) => {
  event.preventDefault();
  attempt([find("button", form)], async () => {
    const [before, address] = [location.href, new URL(location.href)];
    const sent = form.dataset.sent || newRunId();
    address.searchParams.set("sent", sent);
    setAddress(address);
    // As if typed, so that they stay should the server have no run by that id.
    for (const field of findAll("input, textarea", form)) field.value = field.value;
    await call(`submit?sent=${sent}`, Object.fromEntries(new FormData(form))).catch((failure) => {
      if (failure.status < 500) setAddress(before); // Otherwise it may have arrived.
      throw failure;
    });
    await refresh();
  });
});

// Only when it happens before the user's eyes. After Back, this would send them forward again.
document.addEventListener("refreshed", () => find("[data-next]") && go(find("[data-next]").dataset.next));

// What intake worked out from the earlier repo, such as its commit, does not hold for another.
on("input", "#submit [name]", (changed) => {
  const { elements } = changed.form;
  for (const field of findAll(`[data-follows~=${changed.name}]`)) {
    const isSame = field.dataset.follows.split(" ").every((name) => elements[name].value.trim() === elements[name].defaultValue);
    if ([field.defaultValue, ""].includes(field.value)) field.value = isSame ? field.defaultValue : "";
  }
});
