// Builds and finds elements. Text only ever becomes a text node, so a label stays text.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */
/** @typedef {Node | string | false | null | undefined | 0} Child */
/** @typedef {Child | Child[] | (Child | Child[])[]} Children */

/** @param {Children[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.flat(2).filter(Boolean));

/**
 * @param {string} namespace
 * @param {string} name
 * @param {Attributes} attributes
 * @param {Children[]} children
 */
function element(namespace, name, attributes, children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElementNS(namespace, tag);
  if (classes.length) made.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) made.setAttribute(key, `${value}`);
  }
  made.append(...present(children));
  return made;
}

/**
 * Makes an element from "tag.class.class". Attributes and children that are false are left out.
 * @param {string} name
 * @param {Attributes} attributes
 * @param {...Children} children
 */
export const make = (name, attributes = {}, ...children) =>
  /** @type {HTMLElement} */ (element("http://www.w3.org/1999/xhtml", name, attributes, children));

/**
 * The same for an SVG element.
 * @param {string} name
 * @param {Attributes} attributes
 * @param {...Children} children
 */
export const svg = (name, attributes = {}, ...children) =>
  element("http://www.w3.org/2000/svg", name, attributes, children);

/**
 * Finds an element that the markup is known to have.
 * @template {Element} [Type=HTMLElement]
 * @param {string} selector
 * @param {{within?: ParentNode, type?: new () => Type}} options
 * @returns {Type}
 */
export function one(selector, { within = document, type } = {}) {
  const found = within.querySelector(selector);
  if (!(found instanceof (type ?? HTMLElement))) throw new Error(`The page has no ${selector}.`);
  return /** @type {Type} */ (found);
}

/** @param {ParentNode} parent */
export const inputsIn = (parent) => [...parent.querySelectorAll("input")];

/** @type {WeakMap<Element, unknown[]>} */
const filledFrom = new WeakMap();

/**
 * Replaces an element's content, unless it was made from the same values.
 * Replacing it needlessly would take the focus from whoever uses it.
 * @param {Element} parent
 * @param {unknown[]} values
 * @param {() => Children} view
 */
export function fill(parent, values, view) {
  const before = filledFrom.get(parent);
  if (before?.length === values.length && values.every((value, at) => value === before[at])) return;
  filledFrom.set(parent, values);
  parent.replaceChildren(...present([view()]));
}

/**
 * A screen reader repeats a live region whenever it is written, so equal text is left alone.
 * @param {Element} parent
 * @param {string} text
 */
export function setText(parent, text) {
  if (parent.textContent !== text) parent.textContent = text;
}

/**
 * Shows an image, or hides it if there is no address.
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

/** @param {string} dataUrl */
export function bytesOf(dataUrl) {
  const text = atob(dataUrl.split(",")[1]);
  return new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
}

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : `${error}`);
