"use strict";
// A point shows its figures while it has the focus. This brings the focus there by touch and by the arrow keys.

{
  const pointsOf = (within) => findAll(".point", within);

  function nearestPoint(points, x, y) {
    const distances = points.map((point) => {
      const box = point.getBoundingClientRect();
      return Math.hypot(box.x + box.width / 2 - x, box.y + box.height / 2 - y);
    });
    return points[distances.indexOf(Math.min(...distances))];
  }

  // A plot is one stop for the Tab key, however many points it has.
  on("focusin", ".point", (point) => {
    for (const each of pointsOf(point.closest(".plot"))) each.tabIndex = each === point ? 0 : -1;
  });

  on("keydown", ".point", (point, event) => {
    const points = pointsOf(point.parentElement);
    const lines = findAll(".series:has(.point)", point.closest(".plot"));
    const { x, y } = point.getBoundingClientRect();
    const onLine = (step) => nearestPoint(pointsOf(lines.at((lines.indexOf(point.parentElement) + step) % lines.length)), x, y);
    const moves = {
      ArrowLeft: () => points[points.indexOf(point) - 1],
      ArrowRight: () => points[points.indexOf(point) + 1],
      ArrowUp: () => onLine(-1),
      ArrowDown: () => onLine(1),
      Home: () => points[0],
      End: () => points.at(-1),
    };
    if (!moves[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    moves[event.key]()?.focus();
  });

  // A finger is wider than a point, so it gets the nearest. It follows a point's link only at the second touch.
  let touchInPlot = null;
  on("pointerdown", ".plot", (plot, { pointerType, clientX, clientY }) => {
    const point = pointerType !== "mouse" && nearestPoint(pointsOf(plot), clientX, clientY);
    touchInPlot = point && { point, isSecond: point === document.activeElement };
  });

  on("click", ".plot", (_, event) => {
    if (!touchInPlot || !event.detail) return;
    const { point, isSecond } = touchInPlot;
    point.focus({ preventScroll: true });
    if (!(isSecond && event.target === point)) event.preventDefault();
  });

  addEventListener("keydown", ({ key }) => document.body.classList.toggle("tips-dismissed", key === "Escape"));
  for (const type of ["pointerover", "pointerdown"]) {
    addEventListener(type, ({ pointerType }) => {
      document.body.classList.remove("tips-dismissed");
      document.body.classList.toggle("touched", pointerType === "touch"); // A touch leaves a hover behind.
    });
  }
}
