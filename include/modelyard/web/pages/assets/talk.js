"use strict";
// A chat or a battle. The browser's tab keeps it, so that it is still there after a link and Back, or a reload.

const TALK_KEY = `modelyard ${location.pathname}${location.search}`;
let talk = null;
let turns = []; // Each has the user's `message`, and a `reply` or a `pair`.
let underWay = new AbortController();
let chosenModel;

function saveTalk() {
  chosenModel = talk.elements.model?.value;
  try {
    sessionStorage.setItem(TALK_KEY, JSON.stringify({ turns, fields: Object.fromEntries(new FormData(talk)) }));
  } catch {
    sessionStorage.removeItem(TALK_KEY); // It has outgrown the storage, and an older state would mislead.
  }
}

function show(...elements) {
  find("#messages").append(...elements);
  elements.at(-1).scrollIntoView({ block: "nearest" });
}

const drawMessage = (message) => box("bubble user", said(message));
const drawAnswer = (turn) => (turn.pair ? drawPair(turn, saveTalk, underWay.signal) : drawReply(turn, saveTalk));

const isListed = (list, value) => [...list.options].some((option) => option.value === value);

function openTalk() {
  if (talk === find("#talk") || !(talk = find("#talk"))) return;
  const saved = JSON.parse(sessionStorage.getItem(TALK_KEY)) ?? { turns: [], fields: {} };
  for (const [name, value] of Object.entries(saved.fields)) {
    const field = talk.elements[name];
    if ("inAddress" in field.dataset) continue; // Or one model's Chat button could open another.
    if (!field.options || isListed(field, value)) field.value = value;
  }
  chosenModel = saved.fields.model;
  turns = saved.turns;
  for (const turn of turns) show(drawMessage(turn.message), ...drawAnswer(turn));
}

// The list has moved on to another model by itself, which the user has to know before the next message.
function noticeOtherModel() {
  const list = talk?.elements.model;
  if (!list) return;
  const what = isListed(list, chosenModel) ? "was chosen before" : "no longer serves";
  if (chosenModel && chosenModel !== list.value) show(note(`${chosenModel} ${what}. The list now has ${list.value}.`));
  chosenModel = list.value;
}

function answerOf({ reply, pair, result }) {
  return reply ? reply.model_output : result.winner === "model_b" ? pair.reply_b : pair.reply_a;
}

async function takeTurn(signal) {
  const { model, message, ...scene } = Object.fromEntries(new FormData(talk));
  const earlier = turns.flatMap((turn) => [
    { sender: "user", message: turn.message },
    { sender: "bot", message: answerOf(turn).trim() },
  ]);
  const conversation = { ...scene, chat_history: [...earlier, { sender: "user", message }] };
  const [bubble, field, author] = [drawMessage(message), talk.elements.message, talk.elements.model?.selectedOptions[0].text];
  show(bubble);
  field.value = "";
  try {
    const path = model ? `api/submissions/${encodeURIComponent(model)}/chat` : "api/battles";
    turns.push({ message, author, [model ? "reply" : "pair"]: await call(path, conversation, { signal }) });
  } catch (failure) {
    bubble.remove();
    if (!signal.aborted) field.value ||= message;
    throw failure;
  }
  show(...drawAnswer(turns.at(-1)));
  saveTalk();
}

on("submit", "#talk", (_, event) => {
  event.preventDefault();
  if (find(".ballot button")) return showMistake(talk, ["Vote first: the conversation goes on from the better reply."]);
  const { signal } = underWay;
  attempt([find("#send")], () => takeTurn(signal), signal);
});

on("keydown", "#talk [name=message]", (_, event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  talk.requestSubmit();
});

// The persona and the scene stay. An answer that is under way must not land in the new conversation.
on("click", "#restart", () => {
  underWay.abort();
  [underWay, turns] = [new AbortController(), []];
  find("#messages").replaceChildren();
  clearMistake();
  saveTalk();
});

function updateTalk() {
  openTalk();
  noticeOtherModel();
}

on("input", "#talk", saveTalk);
document.addEventListener("refreshed", updateTalk);
updateTalk();
