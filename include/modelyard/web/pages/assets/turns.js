"use strict";
// How a turn of a chat or a battle is drawn. What a model or a user wrote is only ever appended as text.

const box = (className, ...children) => make("div", { className }, ...children);
const note = (...children) => make("small", {}, ...children);
const plainButton = (label, properties) => make("button", { type: "button", ...properties }, label);
const folded = (title, content) => make("details", {}, make("summary", {}, title), content);

function said(text) {
  return make("p", { className: text.trim() ? "cause" : "dim" }, text.trim() || "(an empty reply)");
}

// The two buttons under a reply. After a vote, a comment can be added to it.
function drawThumbs(turn, onChange) {
  const [up, down, send] = ["Thumbs up", "Thumbs down", "Send comment"].map((label) => plainButton(label));
  const text = make("input", { maxLength: 2000, placeholder: "Why? (optional)", ariaLabel: "Comment" });
  const status = make("small", { role: "status" });
  const row = box("row thumbs", up, down);
  const showVote = ({ thumbs_up, text: comment }) => {
    [up.ariaPressed, down.ariaPressed, text.value] = [thumbs_up, !thumbs_up, comment];
    status.textContent = comment.trim() ? "Your vote and comment are stored." : "Your vote is counted.";
    if (!text.parentNode) row.append(text, send, status);
  };
  const vote = (thumbs_up) =>
    attempt([up, down, send], async () => {
      const given = { thumbs_up, text: text.value };
      await call("api/feedback", { reply_id: turn.reply.reply_id, ...given });
      showVote((turn.vote = given));
      onChange();
    });
  up.addEventListener("click", () => vote(true));
  down.addEventListener("click", () => vote(false));
  send.addEventListener("click", () => vote(turn.vote.thumbs_up));
  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault(); // Or it would send the chat's form.
    send.click();
  });
  if (turn.vote) showVote(turn.vote);
  return row;
}

function drawReply(turn, onChange) {
  const { reply, author } = turn;
  const candidates = reply.candidates.map(({ text, score, finish_reason }) =>
    make("li", {}, said(text), note(`reward ${score.toFixed(3)}${finish_reason === "length" ? ", cut short" : ""}`)),
  );
  const dropped = reply.dropped_messages ? `, without the ${reply.dropped_messages} oldest messages` : "";
  const bubble = box(
    "bubble bot",
    note(reply.member_id ? `${author}, from ${reply.member_id}` : author),
    said(reply.model_output),
    ...(reply.reasoning ? [folded("Reasoning", make("pre", {}, reply.reasoning))] : []),
    folded(`Prompt (${reply.input_tokens} tokens${dropped})`, make("pre", {}, reply.model_input)),
    folded(`Candidates (${candidates.length})`, make("ol", { className: "list", tabIndex: 0 }, ...candidates)),
    drawThumbs(turn, onChange),
  );
  return [bubble, ...(reply.truncated.length ? [note(`Cut to fit max_input_tokens: ${reply.truncated.join(", ")}.`)] : [])];
}

// The vote is counted by then, so a name that cannot be read is left out.
const nameOf = (id) => call(`api/submissions/${id}`).then((record) => record.model_name, () => id);

function drawPair(turn, onChange, signal) {
  const sides = {
    model_a: box("bubble", note("A"), said(turn.pair.reply_a)),
    model_b: box("bubble", note("B"), said(turn.pair.reply_b)),
  };
  const choices = { model_a: "A is better", tie: "A tie", model_b: "B is better" };
  const buttons = Object.entries(choices).map(([value, label]) => plainButton(label, { value }));
  const ballot = box("row ballot", ...buttons);
  const reveal = () => {
    for (const [side, bubble] of Object.entries(sides)) {
      const [id, name] = [turn.result[side], turn.names[side]];
      bubble.firstChild.append(" was ", ...(name === id ? [] : [make("b", {}, name), " "]));
      bubble.firstChild.append(make("a", { href: `submissions/${id}` }, id));
      bubble.classList.toggle("won", side === turn.result.winner);
    }
    ballot.replaceChildren(note("Your vote is counted."));
  };
  const vote = async (winner) => {
    const result = await call(`api/battles/${turn.pair.battle_id}/vote`, { winner });
    const [model_a, model_b] = await Promise.all([result.model_a, result.model_b].map(nameOf));
    if (signal.aborted) return;
    Object.assign(turn, { result, names: { model_a, model_b } });
    reveal();
    onChange();
    find("#talk [name=message]").focus();
  };
  for (const button of buttons) button.addEventListener("click", () => attempt(buttons, () => vote(button.value), signal));
  if (turn.result) reveal();
  const cut = turn.pair.truncated ? [note("One of the models could read only part of the scene or of your message.")] : [];
  return [box("pair", ...Object.values(sides), ballot), ...cut];
}
