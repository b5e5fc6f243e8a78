// A before-and-after slider, with which the page compares a picture and its edit.
//
// The two pictures lie on top of each other, under a range input. The input's position goes into
// the CSS variable `--wipe`, at which the style sheet cuts off the upper picture. So "before" is
// seen to the left of the handle, and "after" to its right.

// `make("tag.class", attributes, ...children)` creates an element.
import { make } from "./dom.js";

/**
 * Returns the slider for two pictures' URLs, with its handle in the middle.
 * @param {string} before
 * @param {string} after
 */
export function wipe(before, after) {
  const label = "Wipe between before and after";
  const range = { type: "range", value: 50, "aria-label": label };
  const handle = /** @type {HTMLInputElement} */ (make("input", range));
  const element = make(
    "div.xd-wipe",
    {},
    make("img", { src: after, alt: "After" }),
    make("img", { src: before, alt: "Before" }),
    handle,
  );
  handle.addEventListener("input", () => element.style.setProperty("--wipe", `${handle.value}%`));
  return element;
}
