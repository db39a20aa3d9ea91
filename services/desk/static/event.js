// Draws an event. What came from outside only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function drawEvent(card, { text, fields, grid }) {
  const texts = Object.entries(text);
  const parts = texts.flatMap(([path, words]) => {
    const paragraph = element("p", "text", words);
    paragraph.dir = "auto";
    return texts.length > 1 ? [element("h2", "", path), paragraph] : [paragraph];
  });
  if (grid) parts.push(pixels(grid));
  if (Object.keys(fields).length) parts.push(table(fields));
  card.replaceChildren(...parts);
  card.scrollTop = 0;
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
