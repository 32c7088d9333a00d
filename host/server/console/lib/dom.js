// Describes elements, and changes the document to match.
//
// Children become text nodes, so nothing that a guest or a user wrote is ever read as markup. A redraw touches only what
// differs, so scroll positions, selected text, the focus and open sections all stay.

/** @typedef {Record<string, unknown>} Attributes */

const SVG = "http://www.w3.org/2000/svg";
/** What the user changes by typing or clicking. These are compared with the element, and not with the last drawing. */
const LIVE_PROPERTIES = ["value", "checked"];

export class Tag {
  /**
   * @param {string} name
   * @param {Attributes} attributes
   * @param {View[]} children
   */
  constructor(name, attributes, children) {
    this.name = name;
    this.attributes = attributes;
    this.children = children;
  }
}

/**
 * `h("p.soft", { id: "x" }, ...children)`. An attribute such as `onclick` is a listener, after which the page is drawn
 * again. `key` tells an element from its siblings when they change places.
 * @param {string} selector
 * @param {Attributes | View} [first]
 * @param {View[]} children
 */
export function h(selector, first, ...children) {
  const [name, ...classes] = selector.split(".");
  const base = { class: classes.join(" ") || undefined };
  if (first && typeof first === "object" && !(first instanceof Tag) && !Array.isArray(first)) {
    return new Tag(name || "div", { ...base, ...first }, children);
  }
  return new Tag(name || "div", base, [first, ...children]);
}

/** @type {WeakMap<Node, { identity: string, view: Tag | string }>} */
const drawn = new WeakMap();
let drawAll = () => {};
let isRedrawDue = false;

/** @param {() => void} draw */
export function onRedraw(draw) {
  drawAll = draw;
}

/** Call this after any change of state outside a listener. */
export function redraw() {
  if (isRedrawDue) return;
  isRedrawDue = true;
  queueMicrotask(() => {
    isRedrawDue = false;
    drawAll();
  });
}

/**
 * Gives each child an identity: its key, or else its place. What draws nothing still has a place, so that its siblings
 * keep theirs.
 * @param {View} view
 * @param {string} place
 * @param {Map<string, Tag | string>} children
 */
function collect(view, place, children) {
  if (Array.isArray(view)) {
    for (const [index, part] of view.entries()) {
      const key = part instanceof Tag ? part.attributes.key : undefined;
      collect(part, key === undefined ? `${place}.${index}` : `${place}:${key}`, children);
    }
  } else if (view) {
    children.set(`${place} ${view instanceof Tag ? view.name : "#text"}`, view);
  }
  return children;
}

/**
 * Makes the children of `parent` match `view`.
 * @param {Element} parent
 * @param {View} view
 */
export function render(parent, view) {
  const wanted = collect(view, "", new Map());
  /** @type {Map<string, ChildNode>} */
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const identity = drawn.get(node)?.identity;
    if (identity !== undefined && wanted.has(identity)) kept.set(identity, node);
    else node.remove();
  }

  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = kept.get(identity) ?? create(child, parent);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);

    if (child instanceof Tag) update(/** @type {HTMLElement} */ (node), child);
    else if (node.nodeValue !== child) node.nodeValue = child;
    drawn.set(node, { identity, view: child });
  }
}

/**
 * @param {Tag | string} child
 * @param {Element} parent
 */
function create(child, parent) {
  if (!(child instanceof Tag)) return document.createTextNode(child);
  const isDrawing = child.name === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, child.name) : document.createElement(child.name);
}

/**
 * @param {HTMLElement} element
 * @param {Tag} tag
 */
function update(element, tag) {
  const last = drawn.get(element)?.view;
  // A page can keep what is costly to describe, if that has no fields.
  if (last === tag) return;
  const { attributes, children } = tag;
  const before = last instanceof Tag ? last.attributes : {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    if (attributes[name] !== before[name] && name !== "key" && !LIVE_PROPERTIES.includes(name)) {
      setAttribute(element, name, attributes[name]);
    }
  }
  render(element, children);
  // After the children, since a `select` takes only the value of one of its options.
  for (const name of LIVE_PROPERTIES) {
    if (name in attributes && Reflect.get(element, name) !== attributes[name]) {
      Reflect.set(element, name, attributes[name]);
    }
  }
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {unknown} value
 */
function setAttribute(element, name, value) {
  if (name.startsWith("on")) {
    Reflect.set(
      element,
      name,
      typeof value === "function" ? (/** @type {Event} */ event) => listen(value, event) : null,
    );
  } else if (name === "style") {
    // The content security policy refuses a `style` attribute.
    Object.assign(element.style, value);
  } else if (value !== false && value !== undefined && value !== null) {
    element.setAttribute(name, value === true ? "" : String(value));
  } else if (name !== "open") {
    // A section that someone may be reading never closes by itself.
    element.removeAttribute(name);
  }
}

/**
 * @param {Function} listener
 * @param {Event} event
 */
function listen(listener, event) {
  listener(event);
  redraw();
}
