// Draws an event. What came from outside only ever becomes a text node, or an image that the desk has made anew.

import { picture } from "./picture.js";

const SVG = "http://www.w3.org/2000/svg";

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Runs of blank lines would push the words out of sight. */
const compact = (words) => words.trim().replace(/\n\s*\n/g, "\n\n");

export function drawEvent(card, { text, fields, grid, image }) {
  const texts = Object.entries(text).filter(([, words]) => words.trim());
  const parts = texts.flatMap(([path, words]) => {
    const paragraph = element("p", "text", compact(words));
    paragraph.dir = "auto";
    return Object.keys(text).length > 1 ? [element("h2", "", path), paragraph] : [paragraph];
  });
  if (image) parts.unshift(picture(image));
  if (grid) parts.push(pixels(grid));
  if (Object.keys(fields).length) parts.push(table(fields));
  card.replaceChildren(...(parts.length ? parts : [element("p", "muted", "This event is blank.")]));
  card.scrollTop = 0;
}

export const hasMore = (card) => card.scrollHeight - card.scrollTop - card.clientHeight > 1;

/** Scroll a long event by a key, wherever the focus is. Returns whether the key was used up. */
export function scrollEvent(card, { key, shiftKey }, { arrows, space }) {
  const page = 0.85 * card.clientHeight;
  const step = {
    PageDown: page,
    PageUp: -page,
    ...(space && { " ": shiftKey ? -page : page }),
    ...(arrows && { ArrowDown: page / 4, ArrowUp: -page / 4 }),
  }[key];
  if (!step || !(step > 0 ? hasMore(card) : card.scrollTop > 0)) return false;
  card.scrollTop += step;
  return true;
}

function table(fields) {
  const words = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));
  const rows = Object.entries(fields).map(([path, value]) => {
    const shown = Array.isArray(value) ? value.map(words).join(", ") : words(value);
    return element("div", "", element("dt", "", path), element("dd", "", shown));
  });
  return element("dl", "", ...rows);
}

function pixels(grid) {
  const values = grid.flat().filter((value) => value !== null);
  const low = Math.min(...values);
  const range = Math.max(...values) - low || 1;
  const image = shape("svg", { viewBox: `0 0 ${grid[0].length} ${grid.length}`, role: "img", "aria-label": "Pixels" });
  grid.forEach((row, y) =>
    row.forEach((value, x) => {
      if (value !== null) image.append(shape("rect", { x, y, width: 1, height: 1, opacity: (value - low) / range }));
    }),
  );
  return image;
}

function shape(tag, attributes) {
  const made = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
