// `pipeline/search.py`: finds the examples for one picture, target and seed, at any λ.
import { attackPath } from "./adversarial.js";
import { config } from "./constants.js";
import { editorPath } from "./editing.js";
import { fail } from "./errors.js";
import { changesBetween } from "./face_changes.js";
import { FaceView } from "./face_view.js";
import { featuresPath } from "./features.js";
import { heldAnswers } from "./goal.js";
import { memory } from "./memory.js";
import { Meter, closeness } from "./meter.js";
import { derivedSeed } from "./noise.js";
import { same } from "./numbers.js";
import { unchanged } from "./paths.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

/**
 * An example's picture, and the method that found it, if any did.
 * @typedef {{image: Tensor, foundBy: string | null}} Found
 */

/** @typedef {"original" | "counterfactual" | "affirmative" | "adversarial"} CardKind */
/** @typedef {Record<CardKind, Found>} Examples */
/** @typedef {(kind: Kind, image: Tensor) => unknown} OnForming */

export class Search {
  /** Equal pictures are kept as one, so that what is known of it is found again. */
  #images;
  #paths = memory();

  /**
   * @param {Model} model
   * @param {Framed} framed
   * @param {PageRequest} request
   * @param {Problem} problem
   * @param {Tensor} margins The classifier's answer for the original.
   */
  constructor(model, framed, request, problem, margins) {
    this.model = model;
    this.framed = framed;
    this.request = request;
    this.problem = problem;
    this.meter = new Meter(model, problem, margins);
    this.#images = [problem.x];
  }

  /**
   * @param {Model} model
   * @param {Framed} framed
   * @param {Goal} goal
   * @param {PageRequest} request
   * @param {Tensor | null} mask
   * @param {Framed} source The view whose photo shows the face, if that is another model's.
   */
  static async of(model, framed, goal, request, mask, source = framed) {
    const { x } = framed;
    const margins = await model.margins(x);
    if (goal.met(margins)) {
      fail(
        "The picture already meets the target. Ask for something that the classifier does not say.",
      );
    }
    const face = await FaceView.of(model, framed, mask, source);
    if (!face && !model.graphs.edit) {
      fail("This model is explained by a face's features, and no face was found in this picture.");
    }
    const { seed, hold } = request;
    const held = heldAnswers(goal, margins, hold);
    const problem = { x, goal, held, mask, face, seed, style: seed % config.general.face_styles };
    return new Search(model, framed, request, problem, margins);
  }

  /** @param {Tensor} image */
  #unique(image) {
    const known = this.#images.find((other) => same(other, image));
    if (!known) this.#images.push(image);
    return known ?? image;
  }

  /**
   * @param {Kind} kind
   * @param {Problem} problem
   * @param {number} stream Which of the seed's streams of noise it uses.
   * @param {OnForming} [onForming]
   */
  #path(kind, problem, stream, onForming) {
    const { model } = this;
    const { face } = problem;
    const seeded = { ...problem, seed: derivedSeed(problem.seed, stream) };
    /** @type {OnStep} */
    const onStep = (image) => onForming?.(kind, image);
    return this.#paths(`${kind} ${stream} ${this.#images.indexOf(problem.x)}`, () => {
      if (kind === "adversarial") return attackPath(model, seeded);
      if (face) return featuresPath(model, { ...seeded, face }, onStep);
      return editorPath(model, seeded, onStep);
    });
  }

  /**
   * @param {Kind} kind
   * @param {Problem} problem
   * @param {number} stream
   * @param {number} lam
   * @param {OnForming} [onForming]
   * @returns {Promise<Found>}
   */
  async #find(kind, problem, stream, lam, onForming) {
    const isMet = problem.goal.met(await this.model.margins(problem.x));
    const isIdle = kind !== "adversarial" && (lam === 0 || isMet);
    const path = isIdle ? unchanged(problem) : await this.#path(kind, problem, stream, onForming);
    const image = this.#unique(await path.at(lam));
    return { image, foundBy: image === problem.x ? null : path.foundBy };
  }

  /** @param {number} lam @param {OnForming} [onForming] */
  counterfactual(lam, onForming) {
    return this.#find("counterfactual", this.problem, 0, lam, onForming);
  }

  /**
   * Resolves to the problem of an alternative. On a face, the first does without the main feature,
   * and the others have another style. The editor's alternatives differ by their noise alone.
   * @param {number} number From 1.
   * @returns {Promise<Problem>}
   */
  async #alternativeProblem(number) {
    const { problem } = this;
    const { face, goal, x, style } = problem;
    if (!face) return problem;
    if (number > 1) return { ...problem, style: (style + 1) % config.general.face_styles };
    const { image } = await this.counterfactual(config.general.default_lam);
    const [main] = await changesBetween(face, goal, x, image);
    return { ...problem, banned: main.feature };
  }

  /**
   * Resolves to other counterfactuals that are unlike the first, the closest first.
   * @param {number} lam
   */
  async alternatives(lam) {
    const { x, goal } = this.problem;
    const first = await this.counterfactual(lam);
    if (!first.foundBy) return [];
    const leastGap = config.search.min_alternative_distance * closeness(first.image, x);
    const kept = [first];
    for (let number = 1; number < config.search.tries; number++) {
      const problem = await this.#alternativeProblem(number);
      const other = await this.#find("counterfactual", problem, 2 * number, lam);
      const isUnlike = kept.every(({ image }) => closeness(image, other.image) > leastGap);
      if (isUnlike && goal.met(await this.model.margins(other.image))) kept.push(other);
    }
    return kept.slice(1).sort((a, b) => closeness(a.image, x) - closeness(b.image, x));
  }

  /**
   * Resolves to the problem of going back from a counterfactual.
   * @param {Tensor} counterfactual
   * @returns {Promise<Problem>}
   */
  async #wayBack(counterfactual) {
    const { problem } = this;
    const others = problem.goal.others(await this.model.margins(counterfactual));
    const held = others.map((side, label) => side * Math.abs(problem.held[label]));
    return { ...problem, x: counterfactual, goal: this.meter.back, held };
  }

  /**
   * Begins to measure a picture's fidelity, which the second worker does during the search.
   * @param {Found} found
   */
  #beginMeasuring({ image }) {
    this.meter.fidelity(image).catch(() => {}); // whoever reads it gets the error
  }

  /**
   * @param {number} lam
   * @param {{onForming?: OnForming, alternative?: Found}} options
   *   An `alternative` takes the counterfactual's place.
   * @returns {Promise<Examples>}
   */
  async examples(lam, { onForming, alternative } = {}) {
    const original = { image: this.problem.x, foundBy: null };
    this.#beginMeasuring(original);
    const counterfactual = alternative ?? (await this.counterfactual(lam, onForming));
    this.#beginMeasuring(counterfactual);
    const wayBack = await this.#wayBack(counterfactual.image);
    const affirmative = await this.#find("affirmative", wayBack, 1, lam, onForming);
    this.#beginMeasuring(affirmative);
    const adversarial = await this.#find("adversarial", this.problem, 0, lam);
    this.#beginMeasuring(adversarial);
    return { original, counterfactual, affirmative, adversarial };
  }
}
