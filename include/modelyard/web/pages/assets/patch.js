"use strict";
// Applies to the page what has changed between two answers of the server, and nothing else. So the focus, a
// selection, what was typed, ticked or unfolded, and what a script added all stay as they are.

const shownAs = new WeakMap(); // From a node of the last answer to its node in the page.

function pairUp(served, shown) {
  shownAs.set(served, shown);
  served.childNodes.forEach((child, index) => pairUp(child, shown.childNodes[index]));
  return shown;
}

// Siblings with the same key stand for each other, in their order.
function keyOf(node) {
  if (!(node instanceof Element)) return `after ${node.previousElementSibling && keyOf(node.previousElementSibling)}`;
  const subject = node.matches("tr, li") ? (find("[id], [href]", node) ?? node) : node;
  const names = ["id", "href", "name", "data-action", ...(node.matches("option, [type=checkbox]") ? ["value"] : [])];
  return [node.tagName, ...names.map((name) => subject.getAttribute(name))].join(" ");
}

function patchAttributes(shown, old, fresh) {
  for (const { name } of old.attributes) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) shown.setAttribute(name, value);
}

function patchChildren(shown, old, fresh) {
  const unmatched = Map.groupBy(old.childNodes, keyOf);
  const matches = [...fresh.childNodes].map((child) => [unmatched.get(keyOf(child))?.shift(), child]);
  for (const gone of [...unmatched.values()].flat()) shownAs.get(gone).remove();
  let previous;
  for (const [match, child] of matches) {
    const node = match ? patch(match, child) : pairUp(child, document.importNode(child, true));
    if (match && node.parentNode !== shown) continue; // A script has replaced it.
    const isInPlace = match && (!previous || previous.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING);
    if (!isInPlace) previous ? previous.after(node) : shown.prepend(node);
    previous = node;
  }
}

// Returns the node in the page.
function patch(old, fresh) {
  const shown = shownAs.get(old);
  shownAs.set(fresh, shown);
  if (fresh instanceof Element) {
    patchAttributes(shown, old, fresh);
    patchChildren(shown, old, fresh);
  } else if (old.data !== fresh.data) {
    shown.data = fresh.data;
  }
  return shown;
}

// If `change` removes what has the focus, that goes to the harmless control that took its place, or to its section.
function keepingFocus(change) {
  const controls = (within) => findAll("button:not(.danger, dialog *), a[href]", within);
  const [before, path] = [new Set(controls(document)), []];
  for (let node = document.activeElement; node; node = node.parentElement) path.push(node);
  change();
  if (document.activeElement === path[0]) return;
  const nearest = path.find((node) => node.isConnected);
  const heir = nearest === path[0] ? nearest : (controls(nearest).find((each) => !before.has(each)) ?? nearest);
  if (heir.tabIndex < 0) heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

// A click counts only for the button that it was aimed at: not for one that has just come under the pointer, and
// not as the second half of a double click.

const SETTLING_MS = 700;
let pointer = null;
let unsettledUntil = 0;

function guardingPointer(change) {
  const underPointer = () => pointer && document.elementFromPoint(...pointer)?.closest("button, .button");
  const before = underPointer();
  change();
  if (underPointer() !== before) unsettledUntil = Date.now() + SETTLING_MS;
}

addEventListener("pointermove", ({ clientX, clientY }) => {
  if (String(pointer) !== String([clientX, clientY])) unsettledUntil = 0;
  pointer = [clientX, clientY];
});

addEventListener(
  "click",
  (event) => {
    const isUnaimed = event.detail > 1 || (event.detail === 1 && Date.now() < unsettledUntil);
    if (!isUnaimed || !event.target.closest("main button, dialog button, #head .button")) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  },
  true,
);
