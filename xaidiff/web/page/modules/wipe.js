// Two pictures on top of each other, with a handle that wipes between them.
import { make } from "./dom.js";

/** @param {string} before @param {string} after */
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
