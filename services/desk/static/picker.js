// Choosing a class: by one key when there are few, and by search when there are many.

import { element } from "./event.js";

const DIGITS = [..."1234567890"];

const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const words = (text) => fold(text).split(/[\s_./-]+/).filter(Boolean);

/** One key for each class, or null if there are too many. A class such as "7" or "Q" is its own key. */
function shortcuts(classes) {
  if (classes.every(({ name }) => /^[a-z0-9]$/i.test(name))) return classes.map(({ name }) => name.toLowerCase());
  return classes.length <= DIGITS.length ? DIGITS : null;
}

/** How well a class matches what was typed. Lower is better, and -1 is not at all. */
function rank({ name, description }, query) {
  const [own, typed] = [words(name), words(query)];
  const within = (text) => typed.every((part) => text.includes(part));
  return [
    fold(name) === fold(query.trim()),
    own.join(" ") === typed.join(" "),
    own.join(" ").startsWith(typed.join(" ")),
    typed.every((part) => own.some((word) => word.startsWith(part))),
    within(own.join("")),
    within(fold(`${name} ${description}`)),
  ].indexOf(true);
}

export class Picker {
  #list = document.getElementById("classes");
  #search = document.getElementById("search");
  #classes = [];
  #shown = [];
  #keys = null;
  #marked = -1;
  #choose;

  constructor(choose) {
    this.#choose = choose;
    this.#search.addEventListener("input", () => this.#draw());
  }

  get query() {
    return this.#search.value;
  }

  setClasses(classes) {
    if (JSON.stringify(classes) === JSON.stringify(this.#classes)) return;
    this.#classes = classes;
    this.#keys = shortcuts(classes);
    this.#search.hidden = Boolean(this.#keys);
    this.#list.className = this.#keys ? "few" : "many";
    this.#draw();
  }

  reset() {
    this.#search.value = "";
    this.#draw();
    this.#search.focus({ preventScroll: true });
  }

  /** Act on a key, and return whether it was used up. */
  press(key) {
    const count = this.#shown.length;
    const keyed = this.#keys && this.#classes[this.#keys.indexOf(key.toLowerCase())];
    if (keyed) this.#choose(keyed.name);
    else if (key === "ArrowDown" && count) this.#mark((this.#marked + 1) % count);
    else if (key === "ArrowUp" && count) this.#mark((Math.max(this.#marked, 0) + count - 1) % count);
    else if (key === "Enter" && this.#marked >= 0) this.#choose(this.#shown[this.#marked].name);
    else if (key === "Escape") this.reset();
    else {
      if (key.length === 1 || key === "Backspace") this.#search.focus();
      return false;
    }
    return true;
  }

  #draw() {
    const query = this.query.trim();
    this.#shown = this.#classes
      .map((found) => ({ ...found, rank: query ? rank(found, query) : 0 }))
      .filter((found) => found.rank >= 0)
      .sort((a, b) => a.rank - b.rank);
    this.#list.replaceChildren(...this.#shown.map((found, index) => this.#option(found, index)));
    this.#list.classList.toggle("searched", Boolean(query));
    document.getElementById("no-match").hidden = this.#shown.length > 0;
    // Nothing is marked until the person types, so that no class looks like a suggestion.
    this.#mark(query && this.#shown.length ? 0 : -1);
  }

  #option({ name, description }, index) {
    const key = this.#keys && this.#keys[index] !== name.toLowerCase() ? [element("kbd", "", this.#keys[index])] : [];
    const option = element("div", "", ...key, element("span", "name", name), element("small", "", description));
    Object.assign(option, { id: `class-${index}`, title: description || name });
    option.setAttribute("role", "option");
    // The second click of a double click would land on the next question.
    option.addEventListener("click", (event) => event.detail > 1 || this.#choose(name));
    return option;
  }

  #mark(index) {
    this.#marked = index;
    [...this.#list.children].forEach((option, at) => option.setAttribute("aria-selected", at === index));
    this.#search.setAttribute("aria-activedescendant", this.#list.children[index]?.id ?? "");
    this.#list.children[index]?.scrollIntoView({ block: "nearest" });
  }
}
