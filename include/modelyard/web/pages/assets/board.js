"use strict";
// The leaderboard's filters, and the ticks for Compare, which last as long as the browser's tab.

{
  const TICKS = "modelyard-ticks";
  const ticks = () => JSON.parse(sessionStorage.getItem(TICKS)) ?? [];

  function showTicks() {
    const [ids, boxes, button] = [ticks(), findAll("#chosen [type=checkbox]"), find("#compare")];
    const isFull = ids.length >= button.dataset.most;
    for (const box of boxes) {
      box.checked = ids.includes(box.value);
      box.disabled = isFull && !box.checked;
    }
    const elsewhere = ids.filter((id) => !boxes.some((box) => box.value === id));
    const chip = (value) => [
      make("input", { type: "hidden", name: "id", value }),
      make("button", { type: "button", className: "untick", value, ariaLabel: `Untick ${value}` }, `${value} ×`),
    ];
    const isDrawn = String(findAll(".untick").map(({ value }) => value)) === String(elsewhere); // One may have the focus.
    if (!isDrawn) find("#ticked-elsewhere").replaceChildren(...elsewhere.flatMap(chip));
    find("#untick-all").hidden = !ids.length;
    button.disabled = ids.length < 2;
    button.textContent = ids.length ? `Compare ${ids.length}${isFull ? ", the most" : ""}` : "Tick to compare";
  }

  function setTicks(ids) {
    sessionStorage.setItem(TICKS, JSON.stringify(ids));
    keepingFocus(showTicks);
  }

  const ticksWithout = (id) => ticks().filter((each) => each !== id);

  on("change", "#chosen [type=checkbox]", ({ value, checked }) => setTicks([...ticksWithout(value), ...(checked ? [value] : [])]));
  on("click", ".untick", ({ value }) => setTicks(ticksWithout(value)));
  on("click", "#untick-all", () => setTicks([]));
  on("change", "#filters select", ({ form }) => form.requestSubmit());

  if (find("#compare")) {
    showTicks();
    addEventListener("pageshow", showTicks); // After Back, the browser restores the ticks of that time.
    document.addEventListener("refreshed", () => keepingFocus(showTicks));
  }
}
