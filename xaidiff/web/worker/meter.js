// `metrics/meter.py` and `verdict.py`: the metrics of each example, as result.json has them.
import * as words from "./words.js";
import { config } from "./constants.js";
import { decoded } from "./loading.js";
import { perPicture } from "./memory.js";
import { rows } from "./model.js";
import { normals } from "./noise.js";
import { same, sigmoid, sum } from "./numbers.js";
import { encoded, level, toImage, toTensor } from "./pixels.js";
import { verdictOnChange } from "./verdict.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

const FIDELITY_SEED = 0;
const CHECKS_SEED = 1;

/** @type {Map<string, Tensor>} */
const noises = new Map();

/** @param {number} seed @param {number} count */
function fixedNoise(seed, count) {
  const key = `${seed} ${count}`;
  const noise = noises.get(key) ?? normals(seed)(count);
  noises.set(key, noise);
  return noise;
}

/**
 * Returns how many levels apart two pictures are, at each value.
 * @param {Tensor} a
 * @param {Tensor} b
 */
const levelsApart = (a, b) => a.map((value, i) => Math.abs(level(value) - level(b[i])));

/** @param {Tensor} a @param {Tensor} b */
export const closeness = (a, b) => sum(levelsApart(a, b)) / a.length;

/**
 * @param {Model} model
 * @param {Tensor} margins
 * @returns {Probabilities}
 */
export function probabilities({ labels }, margins) {
  return Object.fromEntries(labels.map((name, label) => [name, sigmoid(margins[label])]));
}

/**
 * @param {Model} model
 * @param {Goal} goal
 * @returns {Target}
 */
export function targetOf({ labels }, { named, signs }) {
  return Object.fromEntries(named.map((label) => [labels[label], signs[label] > 0]));
}

/** Measures the examples of one problem. */
export class Meter {
  /**
   * @param {Model} model
   * @param {Problem} problem
   * @param {Tensor} before The classifier's answer for the original.
   */
  constructor(model, { x, goal, face }, before) {
    this.model = model;
    this.x = x;
    this.goal = goal;
    this.face = face;
    this.before = before;
    /** The affirmative's goal. */
    this.back = goal.fromPrediction(before);
  }

  /** Resolves to a picture's bits per dimension under the prior. */
  fidelity = perPicture((image) => this.#measureFidelity(image));

  /** Resolves to the classifier's answers under each of the robustness checks. */
  #checks = perPicture((image) => this.#runChecks(image));

  /** @param {Tensor} image */
  async #measureFidelity(image) {
    const { model, face } = this;
    const seen = model.borrowsPriors && face ? await face.aligned(image) : image;
    const noise = fixedNoise(FIDELITY_SEED, (1 + 2 * config.fidelity.levels) * seen.length);
    const [bits] = await model.run("fidelity", seen, noise);
    return bits;
  }

  /** @param {Tensor} image */
  async #runChecks(image) {
    const { model } = this;
    const priorChannels = model.borrowsPriors ? 3 : model.channels;
    const noise = fixedNoise(CHECKS_SEED, (priorChannels * image.length) / model.channels);
    const views = rows(await model.run("views", image, noise), image.length);
    const quality = config.verdict.jpeg_quality / 100;
    const jpeg = await encoded(toImage(image, model.size), "image/jpeg", quality);
    views.push(toTensor(await decoded(jpeg, "The example"), model.channels));
    return Promise.all(views.map((view) => model.margins(view)));
  }

  /**
   * @param {Kind} kind
   * @param {Tensor} image
   * @param {Tensor} start The picture that it was made from.
   * @param {Goal} aim
   * @param {number} lam
   */
  async #verdict(kind, image, start, aim, lam) {
    const { model } = this;
    if (kind === "adversarial" && !model.graphs.gradient) return words.verdict("unavailable");
    if (!aim.met(await model.margins(image))) {
      const isOnItsWay = lam < config.general.default_lam && kind !== "adversarial";
      const values = { aim: words.describe(targetOf(model, aim), aim.multilabel) };
      return words.verdict(isOnItsWay ? "not_yet" : "failed", "why", values);
    }
    if (same(image, start)) return words.verdict("unchanged");
    return this.#verdictOnChange(image, start, aim);
  }

  /**
   * Judges whether a change that wins its goal is genuine, or only fools the classifier.
   * @param {Tensor} image
   * @param {Tensor} start
   * @param {Goal} aim
   */
  async #verdictOnChange(image, start, aim) {
    const { model } = this;
    const [own, ...earlier] = await Promise.all([image, start, this.x].map(this.fidelity));
    const trustsPrior = model.hasFine || !model.isBrief;
    const rise = trustsPrior ? own - Math.max(...earlier) : 0;
    const moved = closeness(image, start);
    const boldest = levelsApart(image, start).reduce((a, b) => Math.max(a, b));
    const survived = (await this.#checks(image)).filter((margins) => aim.met(margins)).length;
    const [isTooFar, isVisibleShape] = await model.run("change", start, image);

    return verdictOnChange({
      survived,
      fidelityRise: rise,
      meanChange: moved,
      largestChange: boldest,
      isTooFar: Boolean(isTooFar),
      isVisibleShape: Boolean(isVisibleShape),
    });
  }

  /** @param {Tensor} margins */
  #labelledAs(margins) {
    if (this.goal.met(margins)) return "target";
    return this.back.met(margins) ? "original" : "neither";
  }

  /**
   * Resolves to an example's entry in result.json.
   * @param {Kind} kind
   * @param {Tensor} image
   * @param {Tensor} counterfactual
   * @param {number} lam
   */
  async example(kind, image, counterfactual, lam) {
    const { model, x, goal } = this;
    const margins = await model.margins(image);
    const fidelity = await this.fidelity(image);
    const aim = kind === "original" || kind === "affirmative" ? this.back : goal;
    const start = kind === "affirmative" ? counterfactual : x;
    const othersBefore = goal.others(this.before);
    const othersNow = goal.others(margins);
    return {
      image: `${kind}.png`,
      closeness: closeness(image, x),
      validity: aim.validity(margins),
      valid: aim.met(margins),
      fidelity,
      fidelity_rise: fidelity - (await this.fidelity(x)),
      verdict: kind === "original" ? null : await this.#verdict(kind, image, start, aim, lam),
      closeness_to_counterfactual: closeness(image, counterfactual),
      labelled_as: this.#labelledAs(margins),
      probabilities: probabilities(model, margins),
      also_changed: model.labels.filter((_, label) => othersBefore[label] !== othersNow[label]),
    };
  }
}
