// The queue's page: one question at a time, with each answer saved while the next is read.

import { call, Outbox } from "./api.js";
import { drawEvent } from "./event.js";
import { Picker } from "./picker.js";

const TICK_MS = 500;
const MAX_UNSAVED = 10;
const AUDIT = "That one was an audit: an event drawn at random, to measure accuracy.";

const byId = (id) => document.getElementById(id);
const { queue } = byId("desk").dataset;
const dialog = byId("new-class");

let question = null;
let lease = { from: 0, length: 0 };
let activeAt = 0;
let view = null;
let turns = 0;
let moving = false;
let polling = false;
let notice = "";
let offline = "";
const undoable = [];

const picker = new Picker((label) => answer({ label }));
const outbox = new Outbox({
  saved(sent, { purpose, reason }) {
    undoable.push(sent);
    const why = purpose === "audit" ? AUDIT : reason && `Why that one was suspect: ${reason}`;
    say(outbox.questions.length ? "Saving…" : `Saved: ${describe(sent)}`, why ?? "");
    drawState();
  },
  refused(sent, message) {
    notice = `Your answer “${describe(sent)}” was not saved. ${message}`;
    say("");
    drawState();
  },
  delayed: () => drawState(),
});

const describe = ({ label, none_of_these }) => label ?? (none_of_these ? "none of these" : "can’t tell");
const blocked = () => Boolean(outbox.trouble) || outbox.questions.length >= MAX_UNSAVED;

function say(last, why = "") {
  byId("last").textContent = last;
  byId("why").textContent = why;
}

function drawState() {
  const unsaved = outbox.trouble && `Not saved yet. ${outbox.trouble} Keep this page open: it keeps trying.`;
  byId("problem").textContent = unsaved || offline || notice;
  byId("problem").hidden = !byId("problem").textContent;
  byId("work").classList.toggle("blocked", blocked());
  byId("undo").disabled = blocked() || !(undoable.length || outbox.questions.length);
}

function setView(name) {
  view = name;
  for (const id of ["work", "empty", "paused"]) byId(id).hidden = id !== name;
}

function show(turn) {
  const changed = turn.question?.id !== question?.id;
  question = turn.question;
  setView(question ? "work" : "empty");
  picker.setClasses(turn.classes);
  byId("waiting").textContent = question ? `${turn.waiting} waiting` : "";
  byId("skipped").textContent = turn.skipped;
  byId("unskip").hidden = !turn.skipped;
  if (changed) dialog.close();
  if (changed && question) {
    drawEvent(byId("event"), question);
    picker.reset();
  }
}

/** Show the turn that a request returns, unless a later request has overtaken it. */
async function load(request) {
  const [mine, from] = [++turns, Date.now()];
  try {
    const turn = await request();
    offline = "";
    if (mine === turns) {
      lease = { from, length: turn.lease_seconds * 1000 };
      show(turn);
    }
  } catch (failure) {
    if (failure.mayPass) offline = `${failure.message} Trying again.`;
    else notice = failure.message;
  }
  drawState();
}

const next = (options) => call("next", { queue, besides: outbox.questions, ...options });

/** Leave the present question. Keys do nothing until another is on the screen. */
async function move(request) {
  if (moving || blocked()) return;
  [moving, question, notice] = [true, null, ""];
  byId("desk").ariaBusy = true;
  await load(request);
  if (!question && view === "work") setView(null);
  moving = false;
  byId("desk").ariaBusy = false;
}

function answer(choice) {
  if (!question) return;
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const sent = { question: question.id, label: null, id, ...choice };
  move(() => {
    outbox.send(sent);
    say("Saving…");
    return next();
  });
}

function skip() {
  if (!question) return;
  const skipped = { question: question.id };
  move(async () => {
    await call("skip", skipped);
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
  if (!question || blocked()) return;
  dialog.querySelector("input").value = picker.query.trim();
  dialog.showModal();
}

/** Look for work when there is none. Renew the lease while the person is here, and let it go when not. */
async function tick() {
  if (moving || polling || view === "paused") return;
  const held = Date.now() - lease.from;
  if (question && held >= lease.length) {
    question = null;
    byId("waiting").textContent = "";
    dialog.close();
    setView("paused");
  } else if (question ? held > lease.length / 3 && activeAt > lease.from : !document.hidden) {
    polling = true;
    await load(next);
    polling = false;
  }
}

const ACTIONS = {
  undo,
  skip,
  new: newClass,
  none: () => answer({ none_of_these: true }),
  abstain: () => answer({}),
  unskip: () => move(() => next({ unskip: true })),
  resume: () => move(next),
  cancel: () => dialog.close(),
};
const KEYS = {
  ArrowLeft: ["undo"],
  ArrowRight: ["skip"],
  "+": ["new"],
  "!": ["none"],
  "?": ["abstain"],
  Enter: ["unskip", "resume"],
};

function press(event) {
  const shortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  const onControl = ["Enter", " "].includes(event.key) && event.target.closest("a, button");
  if (dialog.open || shortcut || onControl || event.isComposing) return;
  // A held key may move or type, but must not answer question after question.
  if (event.repeat && !["ArrowUp", "ArrowDown", "Backspace"].includes(event.key)) return event.preventDefault();
  // Within a search, these keys are part of the typing, unless it has found nothing.
  const typing = question && picker.query && (event.key.startsWith("Arrow") || byId("no-match").hidden);
  const action = !typing && KEYS[event.key]?.find((id) => byId(id)?.offsetParent);
  if (action) ACTIONS[action]();
  if (action || (question && picker.press(event.key))) event.preventDefault();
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
for (const sign of ["keydown", "pointermove", "pointerdown", "wheel"]) {
  addEventListener(sign, () => (activeAt = Date.now()), { passive: true });
}

outbox.resume();
move(next);
setInterval(tick, TICK_MS);
