// Choosing a class: by one key when there are few, and by search when some have no key.

import { element } from "./event.js";

const DIGITS = [..."1234567890"];
const MAX_CARDS = 20;
const TOUCH = matchMedia("(pointer: coarse)");

const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const words = (text) => fold(text).split(/[\s_./-]+/).filter(Boolean);

const hasWords = (text) => /[\p{L}\p{N}]/u.test(text);

const isKey = (name) => /^[a-z0-9]$/i.test(name);
const isNumber = (name) => /^[+-]?\d+([.,]\d+)?$/.test(name);
const spelling = (text) => text.normalize("NFC").toLowerCase();

/**
 * Each class's key, by name. A key depends only on the classes before it, and those in `kept` stay, so that
 * none moves when classes come and go. In a task of classes such as "7" or "Q", each is its own key.
 */
function shortcuts(names, declared, kept) {
  const first = names.slice(0, Math.max(declared, 2));
  const ownKeys = first.every(isKey);
  if (!ownKeys && first.some(isNumber)) {
    // Among numbers, a digit can mean only the class of that name, and only if it begins no other.
    const alone = (name) => isKey(name) && !first.some((other) => other !== name && other.startsWith(name));
    return new Map(first.filter((name) => isNumber(name) && alone(name)).map((name) => [name, name]));
  }
  if (!ownKeys && declared > DIGITS.length) return new Map();
  const keys = new Map([...kept].filter(([name]) => names.includes(name)));
  for (const name of names.filter((name) => !keys.has(name))) {
    const wanted = ownKeys && isKey(name) ? [name.toLowerCase(), ...DIGITS] : DIGITS;
    const key = wanted.find((key) => ![...keys.values()].includes(key));
    if (key) keys.set(name, key);
  }
  return keys;
}

/** How well a class matches what was typed. Lower is better, and -1 is not at all. */
function rank({ name, description }, query) {
  const [own, typed] = [words(name), words(query)];
  if (spelling(name) === spelling(query)) return 0;
  if (!hasWords(query)) return name.includes(query) ? 1 : -1;
  const within = (text) => typed.every((part) => text.includes(part));
  const place = [
    fold(name) === fold(query),
    own.join(" ") === typed.join(" "),
    own.join(" ").startsWith(typed.join(" ")),
    typed.every((part) => own.some((word) => word.startsWith(part))),
    within(own.join("")),
    within(fold(`${name} ${description}`)),
  ].indexOf(true);
  return place < 0 ? place : place + 1;
}

export class Picker {
  #list = document.getElementById("classes");
  #search = document.getElementById("search");
  #classes = [];
  #shown = [];
  #keys = new Map();
  #marked = -1;
  #declared;
  #choose;
  /** The person has typed or clicked in the search, so every character is text. */
  searching = false;

  constructor(declared, choose) {
    [this.#declared, this.#choose] = [declared, choose];
    this.#search.addEventListener("pointerdown", () => (this.searching = true));
    this.#search.addEventListener("input", () => {
      this.searching = true;
      this.#draw();
    });
  }

  get query() {
    return this.#search.value;
  }

  get marked() {
    return this.#shown[this.#marked]?.name;
  }

  setClasses(classes) {
    if (JSON.stringify(classes) === JSON.stringify(this.#classes)) return;
    this.#classes = classes;
    this.#keys = shortcuts(classes.map(({ name }) => name), this.#declared, this.#keys);
    this.#search.hidden = this.#keys.size === classes.length;
    this.#search.placeholder = this.#keys.size ? "Press / to find a class" : "Type to find a class, then Enter";
    this.#list.className = this.#keys.size && classes.length <= Math.max(MAX_CARDS, this.#keys.size) ? "few" : "many";
    this.#draw();
  }

  reset() {
    [this.#search.value, this.searching] = ["", false];
    this.#draw();
    this.focus();
  }

  focus() {
    // On a phone, the keyboard would cover the event.
    if (TOUCH.matches) this.#search.blur();
    else this.#search.focus({ preventScroll: true });
  }

  /** Act on a key, and return whether it was used up. */
  press(key) {
    const count = this.#shown.length;
    const keyed = !this.searching && [...this.#keys].find(([, own]) => own === key.toLowerCase());
    if (keyed) this.#choose(keyed[0]);
    else if (key === "ArrowDown" && count) this.#mark((this.#marked + 1) % count);
    else if (key === "ArrowUp" && count) this.#mark((Math.max(this.#marked, 0) + count - 1) % count);
    else if (key === "Enter" && this.marked) this.#choose(this.marked);
    else if (key === "Escape") this.reset();
    else if (key === "/" && !this.searching && !this.#search.hidden) {
      this.searching = true;
      this.#search.focus();
    } else {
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
    // Nor does a stray sign, such as the key for "can't tell", mark a class whose name only contains it.
    this.#mark(this.#shown.length && query && (hasWords(query) || this.#shown[0].rank === 0) ? 0 : -1);
  }

  #option({ name, description }, index) {
    const own = this.#keys.get(name);
    const key = own && own !== name.toLowerCase() ? [element("kbd", "", own)] : [];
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
