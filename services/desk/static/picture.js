// An event's image, which a click or a key takes through three sizes: in its card, the whole window, and magnified.

const SIZES = ["card", "window", "magnified"];

export function picture(source) {
  const [holder, frame, image] = ["figure", "div", "img"].map((tag) => document.createElement(tag));
  Object.assign(image, { src: source, alt: "The event’s image", draggable: false });
  frame.dataset.size = SIZES[0];
  frame.addEventListener("click", (event) => zoom(frame, event));
  frame.append(image);
  holder.append(frame);
  return holder;
}

/** Take the next size. The point that was clicked, or else the middle, stays in sight. */
export function zoom(frame, click) {
  const x = click ? click.clientX / innerWidth : 0.5;
  const y = click ? click.clientY / innerHeight : 0.5;
  frame.dataset.size = SIZES[(SIZES.indexOf(frame.dataset.size) + 1) % SIZES.length];
  frame.scrollTo(x * (frame.scrollWidth - frame.clientWidth), y * (frame.scrollHeight - frame.clientHeight));
}

/** While an image is enlarged, Esc shrinks it and the arrows move it. Returns whether the key was used up. */
export function pressOnPicture(card, { key }) {
  const frame = card.querySelector("[data-size]:not([data-size=card])");
  const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key];
  if (!frame || !(step || key === "Escape")) return false;
  if (step) frame.scrollBy((step[0] * innerWidth) / 4, (step[1] * innerHeight) / 4);
  else frame.dataset.size = SIZES[0];
  return true;
}
