"use strict";

// The leaderboard.

find("#filters")?.addEventListener("change", ({ target }) => target.matches("select") && target.form.requestSubmit());

function countChosen() {
  const count = document.querySelectorAll("#chosen :checked").length;
  Object.assign(find("#compare"), { disabled: count < 2, textContent: count ? `Compare ${count}` : "Tick to compare" });
}
if (find("#compare")) for (const event of ["change", "pageshow"]) addEventListener(event, countChosen);
