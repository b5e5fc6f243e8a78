// One feature of "Try it yourself": its slider, and its bars in the chart.
import { capitalised, make, setText } from "./dom.js";
import { signed } from "./words.js";

const STEP = 0.05;
const WIDEST = 2; // all sliders lie on one scale, from minus this amount to plus this

/** @typedef {{words: string, logOdds: number}} Effect Of one end of the slider, toward the target. */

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
    // Both ends are whole steps from 0, so that the slider can come back to it.
    const [min, max] = [lowest, highest].map((end) => Math.trunc(end / STEP + 1e-3 * end) * STEP);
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

  /** @param {number} amount */
  showAmount(amount) {
    const slider = this.#slider;
    const [min, max] = [Number(slider.min), Number(slider.max)];
    const ends = [0, amount].map((value) => (value - min) / (max - min || 1));
    slider.valueAsNumber = amount;
    slider.style.setProperty("--from", `${Math.min(...ends)}`);
    slider.style.setProperty("--to", `${Math.max(...ends)}`);
    this.element.classList.toggle("xd-moved", amount !== 0);
  }

  /**
   * @param {Effect[]} effects They are empty until the feature has been measured.
   * @param {number} largest The log-odds of a bar that fills its half of the chart.
   */
  showEffects(effects, largest) {
    const values = [0, ...effects.map(({ logOdds }) => logOdds)];
    this.#bar.style.setProperty("--away", `${-Math.min(...values) / largest}`);
    this.#bar.style.setProperty("--toward", `${Math.max(...values) / largest}`);
    const [best] = effects.toSorted((a, b) => b.logOdds - a.logOdds);
    setText(this.#text, best ? `${signed(best.logOdds, 1)} with ${best.words}` : "");
    this.#text.title = effects.map((e) => `${signed(e.logOdds, 1)} with ${e.words}`).join(", ");
  }
}
