// One example: its picture, the classifier's answer, the three metrics and the verdict.
// A card keeps its elements and its size from result to result, so nothing on the page moves.
import { capitalised, fill, make, setText } from "./dom.js";
import { Picture } from "./picture.js";
import * as words from "./words.js";

const HOW_TO_READ = "Hold a result to compare it with this one. Longer bars are better.";
const HALF_CLOSENESS = 4; // grey levels
const HALF_FIDELITY_RISE = 0.1; // bits/dim

/**
 * The length of each metric's bar, from 0 to 1. A longer bar is always better.
 * The scales are fixed, so any two cards can be compared. A bar is half full at the values above.
 * @type {Record<string, (example: Example) => number>}
 */
const BARS = {
  closeness: ({ closeness }) => 1 / (1 + closeness / HALF_CLOSENESS),
  validity: ({ validity }) => validity,
  fidelity: ({ fidelity_rise }) => 1 / (1 + Math.max(0, fidelity_rise) / HALF_FIDELITY_RISE),
};

class MetricRow {
  #value = make("b");
  #unit = make("small");
  #bar = make("span.xd-bar", { "aria-hidden": "true" }, make("span"));

  /** @param {string} name */
  constructor(name) {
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

/** @param {Verdict} verdict */
export function verdictBadge({ kind }) {
  const { title, colour } = words.table.verdicts[kind];
  return make("b.xd-badge", { "data-verdict": kind, style: `--verdict: ${colour}` }, title);
}

/** Returns the verdict's reason without its title. @param {Verdict} verdict */
export const reasonOf = ({ reason }) => capitalised(reason.slice(reason.indexOf(":") + 1).trim());

/** @param {ResultRecord} record @param {Kind} kind @param {Measure[]} measures */
function conclusion(record, kind, measures) {
  const { verdict, also_changed, probabilities } = record[kind];
  if (!verdict) return make("p.xd-remark", {}, HOW_TO_READ);
  const checks = measures.find(({ name }) => name === "checks");
  const passed = checks && make("small", { title: checks.hint }, `${checks.value} checks`);
  const labels = words.answers(also_changed, probabilities);
  const sideEffects = labels && make("em", {}, words.phrase("also_changed", { labels }));
  const needsReason = verdict.kind === "fools" || verdict.kind === "too_far";
  const summary = (!needsReason && record.why?.[kind]?.summary) || reasonOf(verdict);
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

  /** @param {Frame} frame @param {Pictures} original */
  show({ record, pictures }, original = pictures.original) {
    const { kind } = this;
    const example = record[kind];
    const measures = words.measures(record, example);
    const answer = words.says(record, example);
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
   * Shows that there is no result yet.
   * @param {import("./picture.js").Sizes | undefined} original
   * @param {string | undefined} forming The address of a picture that has not been measured.
   */
  wait(original, forming) {
    const draft = forming ? { image: forming, enlarged: forming } : undefined;
    this.#picture.show(original, this.kind === "original" ? original : draft, this.title);
    this.#stripe.style.background = "";
    fill(this.#stripe, [], () => []);
    for (const row of this.#metrics) row.show(undefined, []);
    fill(this.#conclusion, [], () => []);
  }
}
