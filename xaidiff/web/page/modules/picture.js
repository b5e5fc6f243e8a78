// The element that shows a picture that was edited to change an image classifier's answer. While
// the element is pressed or hovered over, the original appears in its place, which makes a small
// edit easy to see.
//
// Each picture comes in two sizes. `image` has the exact pixels that the classifier got, and
// `enlarged` is a sharp version for display. The original and the edit, each in both sizes, make
// four images that lie on top of each other. This module only sets their URLs and classes, and
// the style sheet decides which one is seen.

// `make("tag.class", attributes, ...children)` creates an element. `setImage` sets an image's URL,
// or hides the image if there is none.
import { make, setImage } from "./dom.js";

/** @typedef {Pick<Pictures, "image" | "enlarged">} Sizes The URLs of both sizes. */

/** One picture at both sizes. The visitor's setting "Exact pixels" decides which is seen. */
class Layer {
  #sharp = /** @type {HTMLImageElement} */ (make("img.xd-sharp", { alt: "", hidden: true }));
  #exact = /** @type {HTMLImageElement} */ (make("img.xd-exact", { alt: "", hidden: true }));

  /** @param {string} className */
  constructor(className) {
    this.element = make(`span.${className}`, {}, this.#sharp, this.#exact);
  }

  /** @param {Sizes | undefined} sizes */
  show(sizes) {
    setImage(this.#sharp, sizes?.enlarged);
    setImage(this.#exact, sizes?.image);
  }
}

export class Picture {
  #before = new Layer("xd-before");
  #after = new Layer("xd-after");

  /**
   * `canFlip` says whether holding the picture shows the original.
   * @param {boolean} canFlip It is false for the original itself.
   */
  constructor(canFlip = true) {
    this.canFlip = canFlip;
    const layers = [this.#before.element, this.#after.element];
    this.element = canFlip
      ? make("button.xd-picture", { type: "button" }, layers, make("span.xd-tag", {}, "Original"))
      : make("div.xd-picture", { role: "img" }, layers);
    if (canFlip) this.#flipWhileHeld();
  }

  /**
   * Shows the edited picture (`result`), or an empty state if there is none. The description is for
   * screen readers.
   * @param {Sizes | undefined} original
   * @param {Sizes | undefined} result
   * @param {string} description
   */
  show(original, result, description) {
    this.#before.show(original);
    this.#after.show(result);
    this.element.classList.toggle("xd-empty", !result);
    const advice = this.canFlip ? ". Hold to see the original." : "";
    this.element.setAttribute("aria-label", description + advice);
    return this.element;
  }

  /** Gives the element the class "xd-held" while a pointer or a key presses it. */
  #flipWhileHeld() {
    const { element } = this;
    const hold = () => element.classList.add("xd-held");
    element.addEventListener("pointerdown", hold);
    element.addEventListener("keydown", ({ key }) => {
      if (key === " " || key === "Enter") hold();
    });
    for (const end of ["pointerup", "pointerleave", "pointercancel", "keyup", "blur"]) {
      element.addEventListener(end, () => element.classList.remove("xd-held"));
    }
  }
}
