// The queue's page: one question at a time, with each answer saved while the next is read.

import { call, newId, Outbox, overdue } from "./api.js";
import { drawEvent, hasMore, scrollEvent } from "./event.js";
import { pressOnPicture, zoom } from "./picture.js";
import { Pace } from "./pace.js";
import { Picker } from "./picker.js";
import { afterSaving, describe, heldByOthers, refusal, stranded } from "./wording.js";

const TICK_MS = 500;
const HOLD_MS = 1500;
const MAX_UNSAVED = 10;
const REPEATING = ["ArrowUp", "ArrowDown", "PageUp", "PageDown", "Backspace"];

const byId = (id) => document.getElementById(id);
const { queue, declared } = byId("desk").dataset;
const [card, dialog] = [byId("event"), byId("new-class")];

let question = null;
let latest = { budgets: {} };
let heardAt = 0;
let activeAt = 0;
let view = null;
let turns = 0;
let moving = false;
let polling = false;
let typedAhead = false;
let notice = "";
let offline = "";
const undoable = [];

const pace = new Pace(() => (byId("desk").ariaBusy = !pace.ready));
const picker = new Picker(Number(declared), (label) => meant() && answer({ label }));
const outbox = new Outbox({
  saved(sent, saved) {
    undoable.push(sent);
    say(outbox.questions.length ? "Saving…" : `Saved: ${describe(sent)}`, afterSaving(sent, saved, latest.budgets));
    drawState();
  },
  refused(sent, failure) {
    notice = refusal(sent, failure);
    say("");
    drawState();
  },
  delayed: () => drawState(),
});

const blocked = () => Boolean(outbox.trouble) || outbox.questions.length >= MAX_UNSAVED;

function write(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).hidden = !text;
}

function say(last, why = "") {
  byId("last").textContent = last;
  write("why", why);
}

function drawState() {
  const trouble = outbox.trouble || (overdue() ? "The desk is slow to answer." : "");
  const unsaved = trouble && outbox.questions.length && `Not saved yet. ${trouble} This page keeps trying.`;
  write("problem", unsaved || offline || trouble || notice);
  byId("work").classList.toggle("blocked", blocked());
  byId("work").classList.toggle("loading", !question);
  byId("undo").disabled = blocked() || !(undoable.length || outbox.questions.length);
  byId("more").hidden = !question || !hasMore(card);
}

function setView(name) {
  view = name;
  for (const id of ["work", "empty", "paused"]) byId(id).hidden = id !== name;
}

/** Draw what a turn says beside its question. */
function drawTurn(turn) {
  latest = turn;
  picker.setClasses(turn.classes);
  write("waiting", turn.question && turn.waiting ? `${turn.waiting} waiting` : "");
  write("held", heldByOthers(turn));
  write("stranded", stranded(turn));
  const finished = turn.finished && !turn.held;
  const budget = turn.budgets[queue] ?? "available";
  write("why-empty", finished ? "This file is finished" : "Nothing to answer just now");
  byId("finished").hidden = !finished;
  // A finished file brings no more events, so only a spent budget is still worth a word.
  for (const id of ["spent", "used_for_now", "available"]) byId(id).hidden = id !== budget || (finished && id !== "spent");
  byId("skipped").textContent = turn.skipped;
  byId("unskip").hidden = !turn.skipped;
}

function show(turn) {
  question = turn.question;
  setView(question ? "work" : "empty");
  drawTurn(turn);
  if (!question) return picker.reset();
  drawEvent(card, question);
  scrollTo(0, 0);
  // Letters that came early are kept, as the rest of the word would find another class.
  typedAhead = Boolean(picker.query);
  if (!typedAhead) picker.focus();
  activeAt = Date.now();
  if (turns > 1) pace.wait();
}

/** Draw the turn that a request returns, unless a later request has overtaken it. */
async function load(request, draw = show) {
  const mine = ++turns;
  try {
    const turn = await request();
    offline = "";
    if (mine === turns) draw(turn);
  } catch (failure) {
    if (failure.mayPass) offline = `${failure.message} Trying again.`;
    else notice = failure.message;
  }
  heardAt = Date.now();
  drawState();
}

const next = (options) => call("next", { queue, besides: outbox.questions, ...options });
const release = () => call("release").catch(() => {});

function leave() {
  question = null;
  dialog.close();
  picker.reset();
  write("hint", "");
}

/** Leave the present question. Only this and a pause ever take an event off the screen. */
async function move(request) {
  if (moving || blocked()) return;
  [moving, notice] = [true, ""];
  leave();
  pace.leave();
  drawState();
  await load(request);
  if (!question && view === "work") setView(null);
  moving = false;
  pace.arrive();
}

/** Whether this key or tap can be about the event on the screen. If not, the person is told. */
function meant() {
  if (view !== "work" || blocked()) return false;
  const seen = question && pace.ready;
  if (seen && !(typedAhead && picker.query)) return true;
  write("hint", seen ? "You began typing before this event appeared. Choose again to confirm." : "Too early for this event, so not taken.");
  if (!question) picker.reset();
  typedAhead = false;
  pace.wait();
  return false;
}

function answer(choice) {
  if (!question) return;
  const sent = { question: question.id, label: null, id: newId(), ...choice };
  move(async () => {
    outbox.send(sent);
    say("Saving…");
    // The next event may be of the new class too.
    if (sent.new_class) await outbox.settled();
    return next();
  });
}

function skip() {
  const skipped = { question: question.id };
  move(async () => {
    undoable.push({ ...skipped, ...(await call("skip", skipped)), skip: true });
    say("Skipped");
    return next();
  });
}

function undo() {
  if (byId("undo").disabled) return;
  move(async () => {
    await outbox.settled();
    const last = undoable.pop();
    if (!last) return next();
    try {
      const turn = await call("undo", { question: last.question, answer: last.id });
      say(`Undone: ${describe(last)}`);
      return turn;
    } catch (failure) {
      if (failure.mayPass) undoable.push(last);
      notice = `The undo was not confirmed. ${failure.message}`;
      return next();
    }
  });
}

function newClass() {
  dialog.querySelector("input").value = picker.query.trim();
  dialog.showModal();
}

/** Look for work when there is none. Hold the question while the person is here, and let it go when not. */
async function tick() {
  drawState();
  if (moving || polling || view === "paused") return;
  if (question && Date.now() - activeAt >= latest.lease_seconds * 1000) {
    leave();
    write("waiting", "");
    setView("paused");
    return release();
  }
  if (document.hidden || (question && Date.now() - heardAt < HOLD_MS)) return;
  polling = true;
  // Holding this often also tells a desk that has restarted who has what.
  await (question ? load(() => call("hold", { question: question.id }), drawTurn) : load(next));
  polling = false;
}

const ACTIONS = {
  undo,
  skip: () => meant() && skip(),
  new: () => meant() && newClass(),
  none: () => meant() && answer({ none_of_these: true }),
  abstain: () => meant() && answer({}),
  unskip: () => move(() => next({ unskip: true })),
  resume: () => move(next),
  cancel: () => dialog.close(),
  zoom: () => zoom(card.querySelector("[data-size]")),
};
const KEYS = {
  ArrowLeft: ["undo"],
  ArrowRight: ["skip"],
  "+": ["new"],
  "!": ["none"],
  "?": ["abstain"],
  "*": ["zoom"],
  Enter: ["unskip", "resume"],
};

function press(event) {
  const shortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  const onControl = ["Enter", " "].includes(event.key) && event.target.closest("a, button");
  if (dialog.open || shortcut || onControl || event.isComposing) return;
  if (pressOnPicture(card, event)) return event.preventDefault();
  const reading = { arrows: event.target === card || !picker.marked, space: !picker.query };
  if (question && scrollEvent(card, event, reading)) return event.preventDefault();
  // A held key may move or type, but must not answer question after question.
  if (event.repeat && !REPEATING.includes(event.key)) return event.preventDefault();
  // Within a search, these keys are part of the typing.
  const typing = view === "work" && (event.key.startsWith("Arrow") ? picker.query : picker.searching);
  const action = !typing && KEYS[event.key]?.find((id) => byId(id)?.offsetParent);
  if (action) ACTIONS[action]();
  if (action || (view === "work" && picker.press(event.key))) event.preventDefault();
}

for (const [id, act] of Object.entries(ACTIONS)) {
  byId(id)?.addEventListener("click", (event) => {
    // Left in focus, the button would take the Enter that is meant for a class.
    event.currentTarget.blur();
    if (event.detail < 2) act();
  });
}
dialog.addEventListener("submit", () => answer({ label: dialog.querySelector("input").value.trim(), new_class: true }));
addEventListener("keydown", press);
addEventListener("beforeunload", (event) => outbox.trouble && event.preventDefault());
addEventListener("pagehide", release);
card.addEventListener("scroll", drawState);
for (const sign of ["keydown", "pointermove", "pointerdown", "wheel"]) {
  addEventListener(sign, () => (activeAt = Date.now()), { passive: true });
}

outbox.resume();
move(next);
setInterval(tick, TICK_MS);
