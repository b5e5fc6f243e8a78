// Finds the examples that explain one picture `x`, for one goal (the wanted labels) and one seed.
// It follows `xaidiff/pipeline/search.py`, and `explaining.js` starts it.
//
// - The counterfactual is a realistic edit of `x` that meets the goal.
// - The affirmative is a realistic edit of the counterfactual that gets the original labels again.
// - The adversarial example meets the goal by noise.
// - Alternatives are other counterfactuals.
//
// A face is edited by "features", named changes such as a smile (`features.js`), and any other
// picture by the editor, an image-to-image network (`editor.js`). Held labels are those outside the
// goal, which should stay as they are.
//
// One run of a method gives a picture for every λ (`lam`), from 0 (stay close) to 1 (convince the
// classifier). So each run is kept, and serves all positions of the page's slider.
import { attackPath } from "./adversarial.js";
import { config } from "./config.js";
import { editorPath } from "./editor.js";
import { fail } from "./errors.js";
import { changesBetween } from "./face_changes.js";
import { FaceView } from "./face_view.js";
import { featuresPath } from "./features.js";
import { heldAnswers } from "./goal.js";
import { memoiser } from "./memoiser.js";
import { ExampleScorer, closeness } from "./scorer.js";
import { derivedSeed } from "./noise.js";
import { areEqual } from "./numbers.js";
import { unchangedSolution } from "./problem.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

/**
 * An example's picture, and the method that found it, if any did.
 * @typedef {{image: Tensor, foundBy: string | null}} Candidate
 */

/** @typedef {"original" | "counterfactual" | "affirmative" | "adversarial"} CardKind */
/** @typedef {Record<CardKind, Candidate>} Examples */
/** @typedef {(kind: Kind, image: Tensor) => unknown} OnForming */

export class Search {
  /** Equal pictures are kept as one, so that what is known of it is found again. */
  #images;
  #solutions = memoiser();

  /**
   * @param {Model} model
   * @param {Framed} framed
   * @param {PageRequest} request
   * @param {Problem} problem
   * @param {Tensor} logOdds The classifier's answer for the original.
   */
  constructor(model, framed, request, problem, logOdds) {
    this.model = model;
    this.framed = framed;
    this.request = request;
    this.problem = problem;
    this.scorer = new ExampleScorer(model, problem, logOdds);
    this.#images = [problem.x];
  }

  /**
   * Resolves to a search for a picture that is cropped for the classifier. It fails if the picture
   * meets the goal already, or if no method can edit it.
   * @param {Model} model
   * @param {Framed} framed
   * @param {Goal} goal
   * @param {PageRequest} request
   * @param {Tensor | null} mask
   * @param {Framed} source The view whose photo shows the face, if that is another model's.
   */
  static async of(model, framed, goal, request, mask, source = framed) {
    const { x } = framed;
    const logOdds = await model.logOdds(x);
    if (goal.isMet(logOdds)) {
      fail(
        "The picture already meets the target. Ask for something that the classifier does not say.",
      );
    }
    const face = await FaceView.of(model, framed, mask, source);
    if (!face && !model.graphs.edit) {
      fail("This model is explained by a face's features, and no face was found in this picture.");
    }
    const { seed, hold } = request;
    const held = heldAnswers(goal, logOdds, hold);
    const problem = { x, goal, held, mask, face, seed, style: seed % config.general.face_styles };
    return new Search(model, framed, request, problem, logOdds);
  }

  /**
   * Returns the first tensor that had these pixels. Caches know a picture by its identity.
   * @param {Tensor} image
   */
  #unique(image) {
    const known = this.#images.find((other) => areEqual(other, image));
    if (!known) this.#images.push(image);
    return known ?? image;
  }

  /**
   * Runs the method for one kind of example, unless it has run on this problem before. `onForming`
   * is shown the pictures on its way.
   * @param {Kind} kind
   * @param {Problem} problem
   * @param {number} stream Which of the seed's streams of noise it uses.
   * @param {OnForming} [onForming]
   */
  #solve(kind, problem, stream, onForming) {
    const { model } = this;
    const { face } = problem;
    const seeded = { ...problem, seed: derivedSeed(problem.seed, stream) };
    /** @type {OnStep} */
    const onStep = (image) => onForming?.(kind, image);
    return this.#solutions(`${kind} ${stream} ${this.#images.indexOf(problem.x)}`, () => {
      if (kind === "adversarial") return attackPath(model, seeded);
      if (face) return featuresPath(model, { ...seeded, face }, onStep);
      return editorPath(model, seeded, onStep);
    });
  }

  /**
   * Resolves to one example's picture at one λ.
   * @param {Kind} kind
   * @param {Problem} problem
   * @param {number} stream
   * @param {number} lam
   * @param {OnForming} [onForming]
   * @returns {Promise<Candidate>}
   */
  async #find(kind, problem, stream, lam, onForming) {
    const isMet = problem.goal.isMet(await this.model.logOdds(problem.x));
    const isIdle = kind !== "adversarial" && (lam === 0 || isMet);
    const solution = isIdle
      ? unchangedSolution(problem)
      : await this.#solve(kind, problem, stream, onForming);
    const image = this.#unique(await solution.at(lam));
    return { image, foundBy: image === problem.x ? null : solution.foundBy };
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
    const minDistance = config.search.min_alternative_distance * closeness(first.image, x);
    const kept = [first];
    for (let number = 1; number < config.search.tries; number++) {
      const problem = await this.#alternativeProblem(number);
      const other = await this.#find("counterfactual", problem, 2 * number, lam);
      const isUnlike = kept.every(({ image }) => closeness(image, other.image) > minDistance);
      if (isUnlike && goal.isMet(await this.model.logOdds(other.image))) kept.push(other);
    }
    return kept.slice(1).sort((a, b) => closeness(a.image, x) - closeness(b.image, x));
  }

  /**
   * Resolves to the problem of going back from a counterfactual.
   * @param {Tensor} counterfactual
   * @returns {Promise<Problem>}
   */
  async #affirmativeProblem(counterfactual) {
    const { problem } = this;
    const others = problem.goal.otherAnswers(await this.model.logOdds(counterfactual));
    const held = others.map((side, label) => side * Math.abs(problem.held[label]));
    return { ...problem, x: counterfactual, goal: this.scorer.originalGoal, held };
  }

  /**
   * Begins to score a picture's realism (its fidelity), which the second worker does meanwhile.
   * @param {Candidate} found
   */
  #beginMeasuring({ image }) {
    this.scorer.fidelity(image).catch(() => {}); // whoever reads it gets the error
  }

  /**
   * Resolves to the original and the three examples at one λ.
   * @param {number} lam
   * @param {{onForming?: OnForming, alternative?: Candidate}} options
   *   An `alternative` takes the counterfactual's place.
   * @returns {Promise<Examples>}
   */
  async examples(lam, { onForming, alternative } = {}) {
    const original = { image: this.problem.x, foundBy: null };
    this.#beginMeasuring(original);
    const counterfactual = alternative ?? (await this.counterfactual(lam, onForming));
    this.#beginMeasuring(counterfactual);
    const returnProblem = await this.#affirmativeProblem(counterfactual.image);
    const affirmative = await this.#find("affirmative", returnProblem, 1, lam, onForming);
    this.#beginMeasuring(affirmative);
    const adversarial = await this.#find("adversarial", this.problem, 0, lam);
    this.#beginMeasuring(adversarial);
    return { original, counterfactual, affirmative, adversarial };
  }
}
