// A card: the box in which the page shows one image of an explanation, with its measurements.
//
// An explanation has several kinds of image, such as the original and the counterfactual, which is
// an edit that aims to change the classifier's answer. Under the picture, a card has:
// - a stripe with the classifier's answer, coloured by whether that is the wanted one;
// - closeness, the distance in grey levels from the original;
// - validity, the probability of the wanted answer;
// - fidelity, in bits per dimension under a diffusion model, where lower is more realistic;
// - the verdict, which says whether the new answer survives checks such as blur and JPEG.
//
// A `Frame` is one result. For each `Kind` of image, its `record` has the measurements (an
// `Example`), and its `pictures` has the URLs. A `Measure` is one metric formatted for display. A
// `Picture` is the element that shows an image. A card keeps its elements and its size from one
// result to the next, so nothing on the page moves. All its wording comes from `words.js`.

// `make("tag.class", attributes, ...children)` creates an element. `fill(element, values, build)`
// rebuilds an element's content, but only if `values` have changed.
import { capitalised, fill, make, setText } from "./dom.js";
import { Picture } from "./picture.js";
// The page's wording. `table` holds the titles and colours. `says` gives the classifier's answer
// for an image. `answers` gives texts such as "smiling: no". `measures` formats an image's metrics.
import * as words from "./words.js";

const HOW_TO_READ = "Hold a result to compare it with this one. Longer bars are better.";
// The values at which a bar is half full.
const HALF_CLOSENESS = 4; // grey levels
const HALF_FIDELITY_RISE = 0.1; // bits per dimension, over the original's fidelity

/**
 * The length of each metric's bar, from 0 to 1. A longer bar is always better.
 * The scales are fixed, so any two cards can be compared.
 * @type {Record<string, (example: Example) => number>}
 */
const BARS = {
  closeness: ({ closeness }) => 1 / (1 + closeness / HALF_CLOSENESS),
  validity: ({ validity }) => validity,
  fidelity: ({ fidelity_rise }) => 1 / (1 + Math.max(0, fidelity_rise) / HALF_FIDELITY_RISE),
};

/** One metric of a card: its name, a bar, and its value. */
class MetricRow {
  #value = make("b");
  #unit = make("small");
  #bar = make("span.xd-bar", { "aria-hidden": "true" }, make("span"));

  /** @param {string} name */
  constructor(name) {
    // `gloss` says in a few words what the metric measures.
    const { title, gloss } = words.table.metrics[name];
    this.name = name;
    this.element = make(
      "div.xd-metric",
      { "data-metric": name },
      make("dt", {}, title, " ", make("small", {}, gloss)),
      make("dd", {}, this.#bar, make("span.xd-value", {}, this.#value, " ", this.#unit)),
    );
  }

  /** @param {Example | undefined} example @param {Measure[]} measures */
  show(example, measures) {
    const measure = measures.find(({ name }) => name === this.name);
    setText(this.#value, measure?.value ?? "");
    setText(this.#unit, measure?.unit ?? "");
    this.element.title = measure?.hint ?? "";
    this.#bar.style.setProperty("--share", example ? BARS[this.name](example).toFixed(3) : "0");
  }
}

/**
 * Returns the verdict's title as a coloured badge.
 * @param {Verdict} verdict
 */
export function verdictBadge({ kind }) {
  const { title, colour } = words.table.verdicts[kind];
  return make("b.xd-badge", { "data-verdict": kind, style: `--verdict: ${colour}` }, title);
}

/** Returns the verdict's explanation without its title. @param {Verdict} verdict */
export const reasonOf = ({ reason }) => capitalised(reason.slice(reason.indexOf(":") + 1).trim());

/**
 * Returns the card's last lines: the verdict, other labels that changed too, and a summary. The
 * original has no verdict, so its card says how to read the others.
 * @param {ResultRecord} record
 * @param {Kind} kind
 * @param {Measure[]} measures
 */
function conclusion(record, kind, measures) {
  const { verdict, also_changed, probabilities } = record[kind];
  if (!verdict) return make("p.xd-remark", {}, HOW_TO_READ);
  // "checks" counts the perturbations, such as blur, that the new answer survives: "4 of 5".
  const checks = measures.find(({ name }) => name === "checks");
  const passed = checks && make("small", { title: checks.hint }, `${checks.value} checks`);
  const labels = words.answers(also_changed, probabilities);
  const sideEffects = labels && make("em", {}, words.phrase("also_changed", { labels }));
  // The card must say so if the edit only tricks the classifier ("fools"), or changes so much that
  // it is another picture ("too_far").
  const needsReason = verdict.kind === "fools" || verdict.kind === "too_far";
  // An edit of a face may come with a sentence (in `why`) on what it changed, such as the smile.
  const changeInWords = record.why?.[kind]?.summary;
  const summary = changeInWords && !needsReason ? changeInWords : reasonOf(verdict);
  return [
    make("p.xd-verdict", {}, verdictBadge(verdict), " ", passed),
    make("p.xd-remark", { title: summary }, sideEffects, " ", summary),
  ];
}

export class Card {
  #stripe = make("p.xd-stripe");
  #metrics = Object.keys(BARS).map((name) => new MetricRow(name));
  #conclusion = make("div.xd-conclusion");
  #picture;

  /** @param {Kind} kind @param {{title: string, meaning: string}} heading */
  constructor(kind, { title, meaning } = words.table.kinds[kind]) {
    this.kind = kind;
    this.title = title;
    this.#picture = new Picture(kind !== "original");
    const rows = this.#metrics.map(({ element }) => element);
    this.element = make(
      "div.xd-card",
      { "data-kind": kind },
      make("h3", {}, title),
      make("p.xd-meaning", {}, meaning),
      this.#picture.element,
      this.#stripe,
      make("dl", {}, rows),
      this.#conclusion,
    );
  }

  /**
   * Shows this card's image of a result. `original` appears while the visitor presses the image.
   * @param {Frame} frame
   * @param {Pictures} original
   */
  show({ record, pictures }, original = pictures.original) {
    const { kind } = this;
    const example = record[kind];
    const measures = words.measures(record, example);
    const answer = words.says(record, example);
    // `labelled_as` says which answer the image gets: "original", "target" (wanted) or "neither".
    const stripe = words.table.stripes[example.labelled_as];
    this.#picture.show(original, pictures[kind], `${this.title}: ${answer}`);
    this.#stripe.style.background = stripe.colour;
    fill(this.#stripe, [answer, stripe], () => [
      make("b", { title: answer }, answer),
      " ",
      make("small", {}, stripe.title),
    ]);
    for (const row of this.#metrics) row.show(example, measures);
    fill(this.#conclusion, [record], () => conclusion(record, kind, measures));
    return this.element;
  }

  /**
   * Shows that there is no result yet, with a draft of the picture if there is one.
   * @param {import("./picture.js").Sizes | undefined} original
   * @param {string | undefined} forming The URL of the draft: a preview of the unfinished edit.
   * @param {string} progress A few words that stand in the answer's place.
   */
  wait(original, forming, progress = "") {
    // A picture has two sizes: the classifier's (`image`), and a larger one for display.
    const draft = forming ? { image: forming, enlarged: forming } : undefined;
    this.#picture.show(original, this.kind === "original" ? original : draft, this.title);
    this.#stripe.style.background = "";
    fill(this.#stripe, [progress], () => progress && make("span.xd-pending", {}, progress));
    for (const row of this.#metrics) row.show(undefined, []);
    fill(this.#conclusion, [], () => []);
  }
}
