"use strict";
// What was refused: beside its field if it has one, else in its form, else in the page's notice.

const fieldsOf = (form) => findAll("[name]:not([type=hidden], dialog:not([open]) *)", form);
const escapePattern = (text) => text.replace(/[^\w]/g, "\\$&");

// A message starts with its field's name, or else quotes what was typed there.
function fieldOf(form, message) {
  const named = fieldsOf(form).find(({ name }) => new RegExp(`^${name}[.: ]`).test(message));
  const quoted = fieldsOf(form)
    .filter((field) => field.matches("select, input:not([type])"))
    .flatMap((field) => field.value.split(",").map((value) => [field, value.trim()]))
    .filter(([, value]) => value.length > 2 && new RegExp(`(?<![\\w-])${escapePattern(value)}(?![\\w-])`).test(message))
    .sort(([, one], [, other]) => other.length - one.length);
  return named ?? quoted[0]?.[0];
}

function unfold(field) {
  for (let part = field; (part = part.parentElement?.closest("details")); ) part.open = true;
}

function clearMistake() {
  find("#mistake")?.remove();
  for (const field of findAll("[aria-invalid]")) for (const name of ["invalid", "describedby"]) field.removeAttribute(`aria-${name}`);
}

// What a page offers and reports. A refusal holds for as long as this stays the same.
const pageState = () => findAll("h1, [data-action], main .banner:not(#mistake), option").map((each) => each.textContent).join();
let refusedIn;

function showMistake(form, nodes) {
  clearMistake();
  refusedIn = pageState();
  const mistake = make("p", { id: "mistake", className: "banner failed", role: "alert" }, ...nodes);
  const field = form && fieldOf(form, mistake.textContent);
  if (!field) {
    form ? form.lastElementChild.before(mistake) : find("#notice").append(mistake);
    return mistake.scrollIntoView({ block: "nearest" });
  }
  const label = field.closest("label");
  const [start, title] = [mistake.firstChild, label?.firstChild.textContent.trim() || field.ariaLabel];
  if (title && start instanceof Text) start.data = start.data.replace(new RegExp(`^${field.name}(: |\\.)`), `${title}: `);
  mistake.className = "mistake";
  label ? label.append(mistake) : field.parentElement.after(mistake);
  field.setAttribute("aria-invalid", "true");
  field.setAttribute("aria-describedby", "mistake");
  unfold(field);
  field.focus();
  mistake.scrollIntoView({ block: "nearest" });
}

// Keeps the buttons from being pressed again meanwhile, without `disabled`, which would take the focus from them.
// After a refusal the page shows the present state, and the reason.
async function attempt(buttons, work, signal) {
  if (buttons.some((button) => button.ariaDisabled)) return;
  clearMistake();
  for (const button of buttons) button.ariaDisabled = "true";
  try {
    await work();
  } catch (failure) {
    if (signal?.aborted) return;
    if (!(failure instanceof Failure)) throw failure;
    await refresh();
    showMistake(buttons[0].isConnected ? buttons[0].form : null, failure.nodes);
  } finally {
    for (const button of buttons) button.ariaDisabled = null;
  }
}

// One that came with the page.
function placeServedMistake() {
  const given = find("[data-mistake]:not([hidden])");
  if (!given) return;
  given.hidden = true;
  showMistake(given.closest("form"), [...given.cloneNode(true).childNodes]);
}

document.addEventListener("refreshed", () => {
  if (find("#mistake.banner") && pageState() !== refusedIn) clearMistake();
  placeServedMistake();
});
placeServedMistake();

on("input", "[aria-invalid]", clearMistake);
on("invalid", "[name]", unfold);
on("click", "#notice", (_, event) => event.target.closest("a") || clearMistake());
