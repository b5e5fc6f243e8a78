// One row of "Try it yourself", the section of xaidiff's web page in which the visitor edits a face
// by sliders, and sees how an image classifier's answer changes. `playground.js` makes a row for
// each feature: a named edit, such as a smile, with an amount.
//
// The row has the feature's slider, and a two-sided bar. The bar shows how far this feature alone
// can move the classifier's log-odds toward the target, the answer that the visitor wants, and how
// far away from it. Lengths and positions are passed to the style sheet as CSS variables, as
// fractions from 0 to 1.

// `make("tag.class", attributes, ...children)` creates an element. `signed(value, digits)` formats
// a number with its plus or minus sign.
import { capitalised, make, setText } from "./dom.js";
import { signed } from "./words.js";

const STEP = 0.05; // the smallest change of a slider's amount
const WIDEST = 2; // all sliders lie on one scale, from minus this amount to plus this

/**
 * @typedef {object} Effect What one end of a slider does.
 * @property {string} words The edit at that end, in words.
 * @property {number} logOdds How much it adds to the log-odds of the target.
 */

/**
 * Rounds a limit toward 0, to a whole number of steps, so that the slider can come back to 0.
 * Adding `1e-3 * limit` keeps a floating-point error from rounding an exact multiple down by a
 * step.
 * @param {number} limit
 */
const toWholeSteps = (limit) => Math.trunc(limit / STEP + 1e-3 * limit) * STEP;

/** @param {Effect} effect */
const effectText = ({ logOdds, words }) => `${signed(logOdds, 1)} with ${words}`;

export class FeatureRow {
  #slider;
  #bar = make("span.xd-effect", { "aria-hidden": "true" }, make("span"), make("span"));
  #text = make("span.xd-effect-text");

  /**
   * @param {string} name
   * @param {[number, number]} limits
   * @param {(amount: number) => void} onDrag
   */
  constructor(name, [lowest, highest], onDrag) {
    const min = toWholeSteps(lowest);
    const max = toWholeSteps(highest);
    const range = { type: "range", min: min.toFixed(2), max: max.toFixed(2), step: STEP, value: 0 };
    const slider = /** @type {HTMLInputElement} */ (make("input", range));
    slider.addEventListener("input", () => onDrag(slider.valueAsNumber));
    slider.style.setProperty("--offset", `${(WIDEST + min) / (2 * WIDEST)}`);
    slider.style.setProperty("--length", `${(max - min) / (2 * WIDEST)}`);
    this.name = name;
    this.#slider = slider;
    const title = make("span", {}, capitalised(name.replaceAll("_", " ")));
    const label = make("label", {}, title, slider);
    this.element = make("div.xd-feature", { "data-feature": name }, label, this.#bar, this.#text);
  }

  /**
   * Moves the slider, and colours its track from 0 to the amount.
   * @param {number} amount
   */
  showAmount(amount) {
    const slider = this.#slider;
    const min = Number(slider.min);
    const max = Number(slider.max);
    const ends = [0, amount].map((value) => (value - min) / (max - min || 1));
    slider.valueAsNumber = amount;
    slider.style.setProperty("--from", `${Math.min(...ends)}`);
    slider.style.setProperty("--to", `${Math.max(...ends)}`);
    this.element.classList.toggle("xd-moved", amount !== 0);
  }

  /**
   * Draws the bar, and names the end of the slider that helps the target most.
   * @param {Effect[]} effects The list is empty until the feature has been measured.
   * @param {number} largest The log-odds of a bar that fills its half of the chart.
   */
  showEffects(effects, largest) {
    const values = [0, ...effects.map(({ logOdds }) => logOdds)];
    this.#bar.style.setProperty("--away", `${-Math.min(...values) / largest}`);
    this.#bar.style.setProperty("--toward", `${Math.max(...values) / largest}`);
    const [best] = effects.toSorted((a, b) => b.logOdds - a.logOdds);
    setText(this.#text, best ? effectText(best) : "");
    this.#text.title = effects.map(effectText).join(", ");
  }
}
