// Measures the pictures ("examples") that explain a classifier, and returns each one's entry of
// result.json, the file of a saved explanation. It is the JavaScript version of
// `xaidiff/metrics/scorer.py`, and `result_builder.js` calls it.
//
// An example is the original picture `x`; the counterfactual, a realistic edit that meets the goal
// (gets the wanted labels); the affirmative, an edit of the counterfactual that gets the original
// labels again; or the adversarial example. `kind` says which of the four it is. The metrics are:
//
// - closeness: the mean distance from the original, in grey levels (of 255).
// - validity: the classifier's probability of the labels that the example aims at.
// - fidelity: the negative ELBO under the prior, a diffusion model of the images, in bits per
//   dimension. Lower is more realistic.
// - the verdict: whether the new label is robust, or only fools the classifier. See `verdict.js`.
//
// `model` is the classifier with its ONNX graphs, and `model.run` runs one graph by its name. A
// goal's `named` lists the indices of its labels, and its `signs` are +1 for a wanted yes and -1
// for a wanted no. `words.verdict` returns a verdict of a named kind, with its reason as a
// sentence.
import * as words from "./words.js";
import { config } from "./config.js";
import { decodeImage } from "./loading.js";
import { memoisePerPicture } from "./memoiser.js";
import { splitBatch } from "./model.js";
import { normals } from "./noise.js";
import { areEqual, sigmoid, sum } from "./numbers.js";
import { encodeImage, toLevel, toImage, toTensor } from "./pixels.js";
import { verdictOnChange } from "./verdict.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

const FIDELITY_SEED = 0;
const CHECKS_SEED = 1;

/** @type {Map<string, Tensor>} */
const noises = new Map();

/**
 * Returns seeded normal noise. Every picture gets the same noise, so that a difference between two
 * pictures' scores is not due to chance.
 * @param {number} seed
 * @param {number} count
 */
function fixedNoise(seed, count) {
  const key = `${seed} ${count}`;
  const noise = noises.get(key) ?? normals(seed)(count);
  noises.set(key, noise);
  return noise;
}

/**
 * Returns the absolute difference of two pictures in grey levels, for each pixel and channel.
 * @param {Tensor} a
 * @param {Tensor} b
 */
const levelsApart = (a, b) => a.map((value, i) => Math.abs(toLevel(value) - toLevel(b[i])));

/**
 * Returns the mean distance between two pictures, in grey levels.
 * @param {Tensor} a
 * @param {Tensor} b
 */
export const closeness = (a, b) => sum(levelsApart(a, b)) / a.length;

/**
 * Returns the classifier's probabilities, by label.
 * @param {Model} model
 * @param {Tensor} logOdds
 * @returns {Probabilities}
 */
export function probabilities({ labels }, logOdds) {
  return Object.fromEntries(labels.map((name, label) => [name, sigmoid(logOdds[label])]));
}

/**
 * Returns a goal as the user would name it: true or false, by label.
 * @param {Model} model
 * @param {Goal} goal
 * @returns {Target}
 */
export function targetOf({ labels }, { named, signs }) {
  return Object.fromEntries(named.map((label) => [labels[label], signs[label] > 0]));
}

/**
 * Measures the examples for one `Problem`: a picture `x` and a `goal`. Its `face` is the object
 * that draws edits of the picture's face, if there is one.
 */
export class ExampleScorer {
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
    /** The affirmative's goal: to return to the original's labels. */
    this.originalGoal = goal.fromPrediction(before);
  }

  /** Resolves to a picture's bits per dimension under the prior. */
  fidelity = memoisePerPicture((image) => this.#measureFidelity(image));

  /** Resolves to the classifier's answers under each of the robustness checks. */
  #checks = memoisePerPicture((image) => this.#runChecks(image));

  /** @param {Tensor} image */
  async #measureFidelity(image) {
    const { model, face } = this;
    // A classifier with no prior borrows the prior of the face classifier that comes with xaidiff.
    // That prior takes its own crop of the face, which `face.aligned` cuts.
    const scored = model.borrowsPriors && face ? await face.aligned(image) : image;
    // One picture of noise for the ELBO's decoder term, and one for each of its noise levels.
    const noiseLevels = 1 + 2 * config.fidelity.levels;
    const noise = fixedNoise(FIDELITY_SEED, noiseLevels * scored.length);
    const [bits] = await model.run("fidelity", scored, noise);
    return bits;
  }

  /**
   * Classifies perturbed copies of a picture: blurred, rotated each way, noised, and as a JPEG.
   * @param {Tensor} image
   */
  async #runChecks(image) {
    const { model } = this;
    const priorChannels = model.borrowsPriors ? 3 : model.channels;
    const noise = fixedNoise(CHECKS_SEED, (priorChannels * image.length) / model.channels);
    const views = splitBatch(await model.run("perturb", image, noise), image.length);
    const quality = config.verdict.jpeg_quality / 100;
    const jpeg = await encodeImage(toImage(image, model.size), "image/jpeg", quality);
    views.push(toTensor(await decodeImage(jpeg, "The example"), model.channels));
    return Promise.all(views.map((view) => model.logOdds(view)));
  }

  /**
   * Resolves to the verdict on an example. λ (`lam`) is the user's setting from 0 (stay close to
   * the original) to 1 (convince the classifier). Below the default λ, an example need not meet its
   * goal yet.
   * @param {Kind} kind
   * @param {Tensor} image
   * @param {Tensor} start The picture that it was made from.
   * @param {Goal} wanted
   * @param {number} lam
   */
  async #verdict(kind, image, start, wanted, lam) {
    const { model } = this;
    if (kind === "adversarial" && !model.graphs.gradient) return words.verdict("unavailable");
    if (!wanted.isMet(await model.logOdds(image))) {
      const isOnItsWay = lam < config.general.default_lam && kind !== "adversarial";
      const values = { aim: words.describe(targetOf(model, wanted), wanted.multilabel) };
      return words.verdict(isOnItsWay ? "not_yet" : "failed", "why", values);
    }
    if (areEqual(image, start)) return words.verdict("unchanged");
    return this.#verdictOnChange(image, start, wanted);
  }

  /**
   * Judges whether a change that meets its goal is robust, or only fools the classifier.
   * @param {Tensor} image
   * @param {Tensor} start
   * @param {Goal} wanted
   */
  async #verdictOnChange(image, start, wanted) {
    const { model } = this;
    const pictures = [image, start, this.x];
    const [after, ...before] = await Promise.all(pictures.map(this.fidelity));
    // The fidelity is computed with the prior and, if there is one, the "fine prior": a second
    // denoiser, for low noise. With a fine prior, the fidelity can be trusted even if the prior was
    // trained too little.
    const trustsPrior = model.hasFinePrior || !model.isPriorUndertrained;
    const checks = await this.#checks(image);
    // Is the example about as far from `start` as an unrelated picture? And is the change a smooth
    // shape that people can see, and not noise?
    const [isTooFar, isVisibleShape] = await model.run("kindOfChange", start, image);

    return verdictOnChange({
      survived: checks.filter((logOdds) => wanted.isMet(logOdds)).length,
      fidelityRise: trustsPrior ? after - Math.max(...before) : 0,
      meanChange: closeness(image, start),
      largestChange: levelsApart(image, start).reduce((a, b) => Math.max(a, b)),
      isTooFar: Boolean(isTooFar),
      isVisibleShape: Boolean(isVisibleShape),
    });
  }

  /**
   * Returns "target" if these log-odds meet the goal, "original" if they give the original
   * picture's labels, and otherwise "neither".
   * @param {Tensor} logOdds
   */
  #labelledAs(logOdds) {
    if (this.goal.isMet(logOdds)) return "target";
    return this.originalGoal.isMet(logOdds) ? "original" : "neither";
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
    const logOdds = await model.logOdds(image);
    const fidelity = await this.fidelity(image);
    const wanted = kind === "original" || kind === "affirmative" ? this.originalGoal : goal;
    const start = kind === "affirmative" ? counterfactual : x;
    // The classifier's answers for the labels outside the goal.
    const othersBefore = goal.otherAnswers(this.before);
    const othersNow = goal.otherAnswers(logOdds);
    return {
      image: `${kind}.png`,
      closeness: closeness(image, x),
      validity: wanted.validity(logOdds),
      valid: wanted.isMet(logOdds),
      fidelity,
      fidelity_rise: fidelity - (await this.fidelity(x)),
      verdict: kind === "original" ? null : await this.#verdict(kind, image, start, wanted, lam),
      closeness_to_counterfactual: closeness(image, counterfactual),
      labelled_as: this.#labelledAs(logOdds),
      probabilities: probabilities(model, logOdds),
      also_changed: model.labels.filter((_, label) => othersBefore[label] !== othersNow[label]),
    };
  }
}
