// Finds the edited pictures ("examples") that explain a classifier's answer for one picture `x`,
// for one goal (the wanted labels) and one seed. It follows `xaidiff/pipeline/search.py`, and
// `explaining.js` starts it.
//
// - The counterfactual is a realistic edit of `x` that meets the goal.
// - The affirmative is a realistic edit of the counterfactual that gets the original labels again.
// - The adversarial example is an unrealistic edit of `x`, made by gradient ascent on the pixels,
//   that meets the goal.
// - Alternatives are other counterfactuals.
//
// A face is edited by "features", named changes such as a smile (`features.js`), and any other
// picture by the editor, an image-to-image network (`editor.js`). These two and the gradient ascent
// are the "methods". Held labels are those outside the goal, which should stay as they are.
//
// One run of a method gives a picture for every λ (`lam`), from 0 (stay close) to 1 (convince the
// classifier). A run returns a `Solution`, whose `at(lam)` gives that picture. So each run is kept,
// and serves all positions of the web page's slider for λ.
//
// `model` is the classifier with its ONNX graphs, `request` holds the page's settings, and `framed`
// is the photo as cropped for the classifier. A `Problem` is a method's input: `x`, the `goal`, the
// `held` labels (+1 for yes, -1 for no, 0 if not held), a `mask` of the pixels that may change, and
// the `seed`. For a face, it also has the `face` that draws features, and a `style`: the number of
// a variant of what is drawn, such as the shape of eyeglasses.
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
 * An example's picture, and the name of the method that found it. The name is null if the picture
 * is unchanged.
 * @typedef {{image: Tensor, foundBy: string | null}} Candidate
 */

/** @typedef {"original" | "counterfactual" | "affirmative" | "adversarial"} CardKind */
/** @typedef {Record<CardKind, Candidate>} Examples */
/**
 * A callback for the intermediate pictures of a search. `kind` is the example being searched for.
 * @typedef {(kind: Kind, image: Tensor) => unknown} OnForming
 */

export class Search {
  /** The distinct pictures so far. See `#unique`. */
  #images;
  #solutions = memoiser();

  /**
   * @param {Model} model
   * @param {Framed} framed
   * @param {PageRequest} request
   * @param {Problem} problem
   * @param {Tensor} logOdds The classifier's log-odds for the unedited picture.
   */
  constructor(model, framed, request, problem, logOdds) {
    this.model = model;
    this.framed = framed;
    this.request = request;
    this.problem = problem;
    // The scorer measures examples. Its `originalGoal` is the goal of getting the original labels.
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
   * @param {Framed} source Where to look for the face. It differs from `framed` when two
   *   classifiers are compared: the second gets only the first one's crop, and not the whole photo.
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
    // The graph "edit" is the editor.
    if (!face && !model.graphs.edit) {
      fail("This model is explained by a face's features, and no face was found in this picture.");
    }
    // `hold` tells whether the user wants the other labels held.
    const { seed, hold } = request;
    const held = heldAnswers(goal, logOdds, hold);
    const problem = { x, goal, held, mask, face, seed, style: seed % config.general.face_styles };
    return new Search(model, framed, request, problem, logOdds);
  }

  /**
   * Returns the first tensor that had these pixels. Caches are keyed by the tensor object, so equal
   * pictures must share one object.
   * @param {Tensor} image
   */
  #unique(image) {
    const known = this.#images.find((other) => areEqual(other, image));
    if (!known) this.#images.push(image);
    return known ?? image;
  }

  /**
   * Runs the method for one kind of example, unless it has run on this problem before. `onForming`
   * gets the method's intermediate pictures.
   * @param {Kind} kind
   * @param {Problem} problem
   * @param {number} stream A number that is mixed into the seed, so that runs get independent
   *   noise.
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
   * Resolves to the problem of an alternative. On a face, the first alternative may not use the
   * feature that mattered most (it is `banned`), and the later ones are drawn in another style. The
   * editor's alternatives differ by their noise alone.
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
   * Resolves to other counterfactuals that are unlike the main one and each other, sorted by their
   * distance from `x`. `closeness` is the mean absolute difference of two pictures.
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
    // The same labels are held, at the answers that they have in the counterfactual.
    const others = problem.goal.otherAnswers(await this.model.logOdds(counterfactual));
    const held = others.map((side, label) => side * Math.abs(problem.held[label]));
    return { ...problem, x: counterfactual, goal: this.scorer.originalGoal, held };
  }

  /**
   * Begins to score a picture's realism (its fidelity), so that a second Web Worker can do that
   * while the search goes on.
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
