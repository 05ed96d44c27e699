// Views are plain descriptions. Drawing one changes only what differs, so focus, selection and scrolling stay.
// A string only ever becomes a text node or an attribute's value.

import { reveal } from "./text.js";

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/** `h("a.button", {href, onclick, key}, ...children)`. The attributes may be left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const hasAttributes = rest[0]?.constructor === Object;
  const { key, class: more, ...attributes } = hasAttributes ? rest.shift() : {};
  attributes.class = [...classes, more].filter(Boolean).join(" ") || null;
  return new Description(tag, key, attributes, flatten(rest, "", []));
}

class Description {
  constructor(tag, key, attributes, children) {
    Object.assign(this, { tag, key, attributes, children });
  }
}

/** A child without a key is known by its place, so one that comes or goes does not disturb its siblings. */
function flatten(child, place, into) {
  if (Array.isArray(child)) {
    child.forEach((inner, at) => flatten(inner, `${place}.${at}`, into));
  } else if (child instanceof Description) {
    into.push([`${child.tag} ${child.key === undefined ? place : `=${child.key}`}`, child]);
  } else if (child !== null && child !== undefined && child !== false) {
    const pieces = reveal(String(child), (code) => h("span.unseen", code));
    pieces.forEach((piece, at) => piece && into.push([`${place}:${at}`, piece]));
  }
  return into;
}

export function render(container, view) {
  const focused = document.activeElement;
  update(container, h(container.localName, view));
  // Moving an element, as when rows change places, takes the focus from it.
  if (focused?.isConnected && document.activeElement === document.body) focused.focus({ preventScroll: true });
}

function update(element, { attributes, children }) {
  const before = drawn.get(element) ?? { attributes: {}, nodes: new Map() };
  const nodes = new Map();
  for (const [key, child] of children) {
    const node = before.nodes.get(key) ?? create(child, element);
    if (typeof child !== "string") update(node, child);
    else if (node.data !== child) node.data = child;
    nodes.set(key, node);
  }
  before.nodes.forEach((node, key) => nodes.has(key) || node.remove());
  let next = element.firstChild;
  for (const node of nodes.values()) {
    if (node === next) next = node.nextSibling;
    else element.insertBefore(node, next);
  }
  for (const name of Object.keys({ ...before.attributes, ...attributes })) {
    if ((before.attributes[name] ?? null) !== (attributes[name] ?? null)) set(element, name, attributes[name]);
  }
  drawn.set(element, { attributes, nodes });
}

function create(child, parent) {
  if (typeof child === "string") return document.createTextNode(child);
  const isDrawing = child.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function set(element, name, value) {
  if (name.startsWith("on")) {
    element[name] = value ?? null;
  } else if (name === "value" && element.matches("input, textarea, select")) {
    const isTyping = element === document.activeElement && element.localName !== "select";
    if (!isTyping) element.value = value ?? "";
  } else if (value === null || value === undefined || (value === false && !name.startsWith("aria-"))) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, reveal(String(value), (code) => `[${code}]`).join(""));
  }
}
