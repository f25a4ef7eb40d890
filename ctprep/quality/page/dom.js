// Making elements. Users' text only ever enters the page as text nodes and attribute values.
const byId = (id) => document.getElementById(id);
const present = (children) => children.flat().filter((child) => child || child === 0);
const fill = (node, ...children) => node.replaceChildren(...present(children));

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  fill(node, ...children);
  return node;
}
const element = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const button = (text, onclick, attributes = {}) => element("button", { ...attributes, onclick }, text);
const note = (...children) => element("p", { class: "note" }, ...children);

const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? element("code", {}, part) : part));

// Drawing again replaces elements, so the keyboard's place is found again by `data-focus`.
function keepingFocus(draw) {
  const key = document.activeElement?.dataset.focus;
  draw();
  if (!key) return;
  const same = [...document.querySelectorAll("[data-focus]")].filter((node) => node.dataset.focus === key);
  same.find((node) => node.offsetParent)?.focus({ preventScroll: true });
}
