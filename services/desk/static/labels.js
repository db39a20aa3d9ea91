// The page of labels: move through the rows, select some, and confirm or relabel them. Each step is saved at once.

import { callUntilAnswered, newId } from "./api.js";
import { Picker } from "./picker.js";
import { count } from "./wording.js";

const byId = (id) => document.getElementById(id);
const rows = [...document.querySelectorAll(".past")];
const dialog = byId("picker");
const filters = new URLSearchParams(location.search);
/** The steps that can be undone, oldest first. Each has its request, and its rows as they were before. */
const steps = [];
/** Requests go one after another, so that an undo cannot overtake what it undoes. */
let saving = Promise.resolve();
let unsaved = 0;
let current = rows[0];
let picker;

const box = (row) => row.querySelector("input");
const selected = () => rows.filter((row) => box(row).checked);
const targets = () => (selected().length ? selected() : [current]);
const stateOf = (row) => ({
  label: row.dataset.label,
  words: row.querySelector(".label").textContent,
  note: row.querySelector(".state").textContent,
  className: [...row.classList].filter((name) => name !== "current").join(" "),
});

function setState(row, { label, words, note, className }) {
  row.dataset.label = label;
  row.querySelector(".label").textContent = words;
  row.querySelector(".state").textContent = note;
  row.className = className;
  row.classList.toggle("current", row === current);
}

function tell(problem) {
  byId("problem").textContent = problem;
  byId("problem").hidden = !problem;
}

function moveTo(row, { focus = true } = {}) {
  current.classList.remove("current");
  current = row ?? current;
  current.classList.add("current");
  if (!focus) return;
  current.focus({ preventScroll: true });
  current.scrollIntoView({ block: "nearest" });
}

function select(some, checked) {
  for (const row of some) box(row).checked = checked;
  byId("selected").textContent = selected().length ? `${selected().length} selected` : "";
}

function move(by, extend) {
  const from = current;
  moveTo(rows[rows.indexOf(current) + by]);
  if (extend) select([from, current], true);
}

/** Send a request after all the earlier ones. `done` gets the reason for each row that was refused. */
function send(request, done) {
  unsaved += 1;
  byId("last").textContent = "Saving…";
  byId("undo").disabled = !steps.length;
  saving = saving.then(async () => {
    const waiting = (why) => tell(`Not saved yet. ${why} This page keeps trying.`);
    const { refused } = await callUntilAnswered("labels", request, waiting).catch(({ message }) => ({
      refused: Object.fromEntries(request.corrections.map(({ key }) => [key, message])),
    }));
    const [reasons, verb] = [Object.values(refused), request.undo ? "Undone" : "Saved"];
    const accepted = request.corrections.length - reasons.length;
    unsaved -= 1;
    done(refused);
    tell(reasons.length ? `${count(reasons.length, "label was", "labels were")} not ${verb.toLowerCase()}. ${reasons[0]}` : "");
    if (!unsaved) byId("last").textContent = accepted ? `${verb}: ${count(accepted, "label", "labels")}` : "";
  });
}

/** Give these rows the label, or else confirm the one that each has. */
function save(some, label) {
  const before = new Map(some.filter((row) => label ?? row.dataset.label).map((row) => [row, stateOf(row)]));
  select(rows, false);
  moveTo(rows[rows.indexOf(some.at(-1)) + 1] ?? some.at(-1));
  if (!before.size) return tell("There is no class to confirm there. Relabel it instead.");
  for (const [row, was] of before) {
    const given = label ?? was.label;
    const note = given === was.label ? "confirmed" : "relabelled";
    setState(row, { label: given, words: given, note, className: "member past checked saved" });
  }
  const corrections = [...before.keys()].map(({ dataset }) => ({ key: dataset.key, label: dataset.label }));
  const step = { request: { id: newId(), corrections }, before };
  steps.push(step);
  send(step.request, (refused) => {
    for (const [row, was] of before) {
      if (!(row.dataset.key in refused)) continue;
      setState(row, { ...was, note: "not saved", className: `${was.className} refused` });
      before.delete(row);
    }
    step.request.corrections = corrections.filter(({ key }) => !(key in refused));
    if (!before.size && steps.includes(step)) steps.splice(steps.indexOf(step), 1);
    byId("undo").disabled = !steps.length;
  });
}

function undo() {
  const step = steps.pop();
  if (!step) return;
  const after = new Map([...step.before.keys()].map((row) => [row, stateOf(row)]));
  for (const [row, was] of step.before) setState(row, was);
  moveTo([...step.before.keys()][0]);
  send({ ...step.request, undo: true }, (refused) => {
    for (const [row, state] of after) if (row.dataset.key in refused && step.before.has(row)) setState(row, state);
  });
}

function relabel() {
  byId("picking").textContent = `Relabel ${count(targets().length, "event", "events")}`;
  dialog.showModal();
  picker.reset();
}

/** Turn the page once all is saved. Rows that have left the search no longer stand before the next page. */
async function turnPage(link) {
  if (!link) return;
  await saving;
  const url = new URL(link.href);
  const hasLeft = ({ classList, dataset }) =>
    classList.contains("saved") &&
    (["doubted", "unchecked"].includes(filters.get("show")) || (filters.get("label") || dataset.label) !== dataset.label);
  if (link.rel === "next") url.searchParams.set("start", url.searchParams.get("start") - rows.filter(hasLeft).length);
  location.assign(url);
}

const ACTIONS = {
  all: () => select(rows, selected().length < rows.length),
  confirm: () => byId("confirm") && save(targets()),
  relabel,
  undo,
  cancel: () => dialog.close(),
};
const KEYS = {
  a: ACTIONS.all,
  enter: ACTIONS.confirm,
  r: relabel,
  z: undo,
  escape: () => select(rows, false),
  " ": () => select([current], !box(current).checked),
  arrowdown: ({ shiftKey }) => move(1, shiftKey),
  arrowup: ({ shiftKey }) => move(-1, shiftKey),
  arrowright: () => current.querySelectorAll("details").forEach((each) => each.toggleAttribute("open")),
  n: () => turnPage(document.querySelector("[rel=next]")),
  p: () => turnPage(document.querySelector("[rel=prev]")),
};

function press(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || target.closest("form")) return;
  if (["Enter", " "].includes(key) && target.closest("a, button, summary")) return;
  if (dialog.open) return key !== "Escape" && picker.press(key) && event.preventDefault();
  const other = /^[1-9]$/.test(key) && current.querySelectorAll(".other")[key - 1];
  const act = other ? () => save([current], other.value) : KEYS[key.toLowerCase()];
  if (!act || (key === " " && target.matches("input"))) return;
  event.preventDefault();
  // A held key may move, but must not confirm row after row.
  if (!event.repeat || ["ArrowDown", "ArrowUp"].includes(key)) act(event);
}

function click({ target, currentTarget: row }) {
  moveTo(row, { focus: Boolean(target.closest("button")) });
  if (target.closest(".other")) save([row], target.closest(".other").value);
  else if (target.closest(".label")) {
    if (!box(row).checked) select(rows, false);
    relabel();
  } else select([], true);
}

if (rows.length) {
  const classes = JSON.parse(byId("desk").dataset.classes).map(([name, description]) => ({ name, description }));
  picker = new Picker(classes.length, (label) => {
    dialog.close();
    save(targets(), label);
  });
  picker.setClasses(classes);
  moveTo(current, { focus: false });
  addEventListener("keydown", press);
  addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
  for (const row of rows) row.addEventListener("click", click);
  for (const [id, act] of Object.entries(ACTIONS)) {
    byId(id)?.addEventListener("click", (event) => {
      // Left in focus, the button would take the Enter that is meant for a row.
      event.currentTarget.blur();
      if (event.detail < 2) act();
    });
  }
  for (const link of document.querySelectorAll(".pages a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      turnPage(link);
    });
  }
}
