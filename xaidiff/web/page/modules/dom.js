// Small helpers with which xaidiff's web page builds, finds and updates elements. The page uses no
// framework.
//
// Each part of the page redraws itself whenever the page's state changes. So `fill`, `setText` and
// `setImage` leave an element alone if its content would be the same.
//
// Text only ever becomes a text node, and is never parsed as HTML. So a classifier's label cannot
// inject markup.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */
/** @typedef {Node | string | false | null | undefined | 0} Child */
/** @typedef {Child | Child[] | (Child | Child[])[]} Children */

/**
 * Returns nested children as one list, without the falsy ones.
 * @param {Children[]} children
 */
const flatten = (children) => /** @type {(Node | string)[]} */ (children.flat(2).filter(Boolean));

/**
 * Does the work of `make` and `svg`, in the namespace of HTML or SVG.
 * @param {string} namespace
 * @param {string} name
 * @param {Attributes} attributes
 * @param {Children[]} children
 */
function createElement(namespace, name, attributes, children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElementNS(namespace, tag);
  if (classes.length) node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) node.setAttribute(key, `${value}`);
  }
  node.append(...flatten(children));
  return node;
}

/**
 * Makes an element from "tag.class.class". Attributes that are false or undefined are left out, and
 * so are falsy children.
 * @param {string} name
 * @param {Attributes} attributes
 * @param {...Children} children
 */
export const make = (name, attributes = {}, ...children) =>
  /** @type {HTMLElement} */ (
    createElement("http://www.w3.org/1999/xhtml", name, attributes, children)
  );

/**
 * Makes an SVG element, as `make` does an HTML one.
 * @param {string} name
 * @param {Attributes} attributes
 * @param {...Children} children
 */
export const svg = (name, attributes = {}, ...children) =>
  createElement("http://www.w3.org/2000/svg", name, attributes, children);

/**
 * Returns the first element that matches a selector. It throws if there is none of this type.
 * @template {Element} [Type=HTMLElement]
 * @param {string} selector
 * @param {{within?: ParentNode, type?: new () => Type}} options
 * @returns {Type}
 */
export function one(selector, { within = document, type } = {}) {
  const node = within.querySelector(selector);
  if (!(node instanceof (type ?? HTMLElement))) throw new Error(`The page has no ${selector}.`);
  return /** @type {Type} */ (node);
}

/** @param {ParentNode} parent */
export const inputsIn = (parent) => [...parent.querySelectorAll("input")];

/**
 * The values from which `fill` last built each element's content.
 * @type {WeakMap<Element, unknown[]>}
 */
const filledFrom = new WeakMap();

/**
 * Replaces an element's content with `view()`, unless `values` are identical to those of the last
 * call. A needless replacement would take the focus from whoever uses the element.
 * @param {Element} parent
 * @param {unknown[]} values
 * @param {() => Children} view
 */
export function fill(parent, values, view) {
  const before = filledFrom.get(parent);
  const isSame =
    before?.length === values.length && values.every((value, index) => value === before[index]);
  if (isSame) return;
  filledFrom.set(parent, values);
  parent.replaceChildren(...flatten([view()]));
}

/**
 * Sets an element's text, unless it is the same. A screen reader repeats a live region whenever its
 * text is set.
 * @param {Element} parent
 * @param {string} text
 */
export function setText(parent, text) {
  if (parent.textContent !== text) parent.textContent = text;
}

/**
 * Shows an image, or hides it if there is no URL.
 * @param {HTMLImageElement} image
 * @param {string | undefined} address
 */
export function setImage(image, address) {
  image.hidden = !address;
  if (!address) image.removeAttribute("src");
  else if (image.getAttribute("src") !== address) image.src = address;
}

/**
 * Shows pixels on a canvas, which takes their size.
 * @param {HTMLCanvasElement} canvas
 * @param {ImageData | ImageBitmap} picture
 */
export function paint(canvas, picture) {
  const { width, height } = picture;
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  if (picture instanceof ImageData) context?.putImageData(picture, 0, 0);
  else context?.drawImage(picture, 0, 0);
}

/**
 * Decodes a base-64 data URL into its bytes.
 * @param {string} dataUrl
 */
export function bytesOf(dataUrl) {
  const text = atob(dataUrl.split(",")[1]);
  return new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
}

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * Returns the message of anything that was thrown.
 * @param {unknown} error
 */
export const messageOf = (error) => (error instanceof Error ? error.message : `${error}`);
