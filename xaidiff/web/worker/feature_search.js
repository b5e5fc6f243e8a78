// A greedy search for a small edit of a face that makes the classifier give the wanted labels (the
// goal). It follows the search class in `xaidiff/methods/features.py`, which gives the reasons for
// each rule. `features.js` drives it.
//
// An edit is an amount for each "feature", a named change such as a smile. Each feature has limits
// that keep the face real, and a price that is higher for a large or rare change. An edit also has
// a `style`, a number that picks among looks of a drawn thing, such as the frames of eyeglasses.
// The search leaves the style as it is. Held labels are those outside the goal, which should stay
// as they are.
//
// 1. `choose` tries each feature once on the photo. Then it repeats two things until the goal is
//    met: it measures the most promising steps on the edit so far, and takes the step that gains
//    the most log-odds for its price.
// 2. `ease` reduces the amount of a chosen step as far as the goal allows.
//
// A `Model` runs the classifier. The search needs no gradient, only the classifier's answers: the
// log-odds of each label. It mostly classifies drafts: quick drawings at the size of the
// classifier's input. An edit's exact picture is drawn larger and then shrunk.
//
// A `FaceProblem` holds the starting picture `x`, the `goal`, `held` and the `face`, which this
// file calls `view`. The view draws edits of the face, and `view.x` is the unedited picture.
// `goal.signs` and `held` have +1 (yes), -1 (no) or 0 (no wish) for each label. `goal.named` lists
// the labels whose sign is not 0, and `goal.weakest` gives the lowest log-odds among their wanted
// answers. The search usually starts from no edit. It starts from an existing edit when it looks
// for the way back to the original labels.
import { config } from "./config.js";
import { isEmpty, editKey, withAmount, noEdit } from "./face_renderer.js";
import { normals } from "./noise.js";
import { add, argmax, clamp, lerp, maxBy, round, subtract, sum } from "./numbers.js";

/** @import { Model } from "./model.js" */

/**
 * Moving one feature to an end of its range.
 * @typedef {{feature: number, end: number}} Step
 */

/**
 * A step, and what it is expected to add to each label's log-odds.
 * @typedef {Step & {effect: Tensor}} ScoredStep
 */

const TENTHS = Array.from({ length: 9 }, (_, index) => Math.fround((index + 1) / 10));

/** @param {number} value */
const hundredths = (value) => round(100 * value) / 100;

/**
 * Returns the amounts to which each feature may be moved in one step. A feature's limits are its
 * lowest and highest amount. Each limit gives one "end": the limit times the setting `room`, capped
 * at the feature's entry in the setting `first_tries`. An end that is nearer to 0 than
 * `smallest_step` is left out.
 * @param {number[][]} limits
 */
function endsWithin(limits) {
  const { room, smallest_step, first_tries } = config.features;
  return limits.map((pair, feature) =>
    pair
      .map((limit) => Math.min(room * limit, first_tries[feature]))
      .filter((end) => Math.abs(end) >= smallest_step)
      .map(hundredths),
  );
}

/** A greedy search from one edit. Candidates are drafts, and only the result is exact. */
export class FeatureSearch {
  /** The classifier's answers for drafts, by their edits. @type {Map<string, Tensor>} */
  #answers = new Map();

  /**
   * @param {Model} model
   * @param {FaceProblem} problem
   * @param {Edit} start
   * @param {number} heldWeight The weight of the held labels, where the goal has a weight of 1.
   * @param {object} known What `of` finds out.
   * @param {Tensor} known.before The classifier's answer at the start.
   * @param {number} known.wanted The log-odds that the goal should reach.
   * @param {number[][]} known.limits
   * @param {Tensor} known.prices
   */
  constructor(model, problem, start, heldWeight, { before, wanted, limits, prices }) {
    this.model = model;
    this.view = problem.face;
    this.goal = problem.goal;
    this.held = problem.held;
    // The name of a feature that may not be used, so that the search finds another explanation.
    this.banned = problem.banned;
    this.start = start;
    this.heldWeight = heldWeight;
    this.before = before;
    this.wanted = wanted;
    this.limits = limits;
    this.prices = prices;
    this.ends = endsWithin(limits);
    this.#answers.set(editKey(start), before);
  }

  /**
   * Resolves to a search, once the classifier's answer and the face's limits are known.
   * @param {Model} model
   * @param {FaceProblem} problem
   * @param {Edit} start
   * @param {number} heldWeight
   */
  static async of(model, problem, start, heldWeight) {
    const { face: view, goal, x, seed } = problem;
    const before = await model.logOdds(x);
    // The search aims at the log-odds `wanted`. It aims lower if the classifier typically gives
    // even real pictures with the wanted labels low log-odds.
    const attainable = model.typicalLogOdds(goal) / config.features.typical_divisor;
    let wanted = Math.min(config.features.wanted, attainable);
    // On the way back to the original labels, ask for no more than the unedited photo gets.
    if (!isEmpty(start)) wanted = Math.min(wanted, goal.weakest(await model.logOdds(view.x)));
    const limits = await view.limits();
    const noise = normals(seed)(limits.length);
    const basePrices = (await view.renderer.limitsAndPrices()).prices;
    // A little noise on the prices lets the seed break near ties.
    const { price_noise } = config.features;
    const prices = basePrices.map((price, i) => price * (1 + price_noise * noise[i]));
    return new FeatureSearch(model, problem, start, heldWeight, { before, wanted, limits, prices });
  }

  /**
   * Resolves to the classifier's log-odds for an edit's draft.
   * @param {Edit} edit
   */
  async answer(edit) {
    const key = editKey(edit);
    let logOdds = this.#answers.get(key);
    if (!logOdds) {
      const draft = await this.view.draft(edit);
      logOdds = await this.model.logOdds(draft);
      this.#answers.set(key, logOdds);
    }
    return logOdds;
  }

  /**
   * Resolves to the classifier's log-odds for an edit's exact picture.
   * @param {Edit} edit
   */
  async exact(edit) {
    return this.model.logOdds(await this.view.picture(edit));
  }

  /**
   * Returns the log-odds that each label of the goal still lacks.
   * @param {Tensor} logOdds
   */
  needs(logOdds) {
    return this.goal.signs.map(
      (sign, label) => Math.abs(sign) * Math.max(0, this.wanted - sign * logOdds[label]),
    );
  }

  /**
   * Returns the loss that the search minimises: the log-odds that the goal still lacks, plus
   * `heldWeight` times the log-odds that the held labels lack. A held label should stay
   * `held_margin` log-odds from zero, on the side (yes or no) where it began.
   * @param {Tensor} logOdds
   */
  shortfall(logOdds) {
    const { held_margin, boundary, crossing } = config.features;
    const strayed = this.held.map((side, label) => {
      /** @param {number} margin The log-odds that the label should keep on its side. */
      const deficit = (margin) => {
        const toKeep = Math.min(Math.abs(this.before[label]), margin);
        return Math.abs(side) * Math.max(0, toKeep - side * logOdds[label]);
      };
      // Within `boundary` of zero log-odds, a loss has the extra weight `crossing`.
      return deficit(held_margin) + crossing * Math.min(deficit(boundary), 2 * boundary);
    });
    return sum(this.needs(logOdds)) + this.heldWeight * sum(strayed);
  }

  /**
   * Returns the possible steps. A feature that the starting edit has changed can only be undone.
   * @returns {Step[]}
   */
  #steps() {
    return this.ends.flatMap((ends, feature) => {
      if (this.start.amounts[feature]) return [{ feature, end: 0 }];
      if (config.features.names[feature] === this.banned) return [];
      return ends.map((end) => ({ feature, end }));
    });
  }

  /** Resolves to each feature's tried amounts, with their effects on the photo itself. */
  async #effectsOnPhoto() {
    const { names, uneven } = config.features;
    const original = await this.model.logOdds(this.view.x);
    const effects = [];
    for (const [feature, ends] of this.ends.entries()) {
      // For most features, the effect of one direction predicts that of the other, so only one is
      // tried. The exceptions are listed in `uneven`.
      const isEven = !uneven.includes(names[feature]);
      const amounts = isEven && ends.length ? [maxBy(ends, Math.abs)] : ends;
      const trials = [];
      for (const amount of amounts) {
        const logOdds = await this.answer(withAmount(noEdit(this.start.style), feature, amount));
        trials.push({ amount, effect: subtract(logOdds, original) });
      }
      effects.push(trials);
    }
    return effects;
  }

  /**
   * Resolves to a step's effect, scaled from the nearest amount that was tried on the photo.
   * @param {Step} step
   */
  async #guessedEffect({ feature, end }) {
    if (!end) {
      const undone = withAmount(this.start, feature, 0);
      return subtract(await this.answer(undone), this.before);
    }
    // `view.effects` is a cache, so the features are tried only once for each style.
    const trials = await this.view.effects(this.start.style, () => this.#effectsOnPhoto());
    const { amount, effect } = maxBy(trials[feature], (trial) => -Math.abs(trial.amount - end));
    return effect.map((value) => (value * end) / amount);
  }

  /**
   * Resolves to a step's effect on the edit so far. The step's own change of pixels is added to
   * that edit's draft, which is quicker than drawing the edit and the step together.
   * @param {Step} step
   * @param {Edit} edit
   * @param {Tensor} current The classifier's answer for `edit`.
   */
  async #measuredEffect({ feature, end }, edit, current) {
    const { view } = this;
    const from = end ? noEdit(this.start.style) : this.start;
    const withStep = await view.draft(withAmount(from, feature, end));
    const change = subtract(withStep, await view.draft(from));
    const combined = add(await view.draft(edit), change);
    const picture = combined.map((value) => clamp(value, -1, 1));
    return subtract(await this.model.logOdds(picture), current);
  }

  /**
   * Returns the log-odds that a step must gain to be worth taking. Undoing a change is free.
   * @param {Step} step
   * @param {Tensor} current
   */
  #minGain({ feature, end }, current) {
    if (!end) return 0;
    const { least_gain, least_gain_cap, least_gain_once_won } = config.features;
    const price = this.prices[feature];
    // Once the goal is met, the threshold is steeper, so that a costly feature is not added only to
    // hold a label. Before that, it is capped at a fraction of the remaining shortfall.
    if (this.goal.isMet(current)) return least_gain_once_won * price ** 3;
    return Math.min(least_gain * price ** 2, least_gain_cap * this.shortfall(current));
  }

  /**
   * Returns the log-odds that a step gains divided by its price, or -1 if it gains too little.
   * @param {ScoredStep} step
   * @param {Tensor} current
   */
  #gainPerPrice(step, current) {
    const { fixed_price, undoing_price, surplus_weight } = config.features;
    const gains = this.goal.signs.map((sign, label) => sign * step.effect[label]);
    const needs = this.needs(current).map((need, label) => (gains[label] > 0 ? need : 0));
    const helped = argmax(needs);
    const isNeeded = needs[helped] > 0;
    // Among the labels that the step helps, `helped` lacks the most log-odds. Only the `share` of
    // the step that this label needs is counted. What the whole step gives beyond that is
    // `surplus`.
    const share = isNeeded ? Math.min(1, needs[helped] / gains[helped]) : 1;
    const surplus = isNeeded ? Math.max(0, gains[helped] - needs[helped]) : 0;
    const gain = this.shortfall(current) - this.shortfall(add(current, step.effect, share));
    const length = share * Math.abs(step.end - this.start.amounts[step.feature]);
    // `fixed_price` is the cost of using a feature at all, expressed as an amount. Undoing a change
    // of the starting edit costs `undoing_price` for each unit of amount.
    const price = step.end
      ? this.prices[step.feature] * (fixed_price + length)
      : undoing_price * length + 1e-3;
    return gain >= this.#minGain(step, current) ? (gain + surplus_weight * surplus) / price : -1;
  }

  /**
   * Adds one feature after another. Resolves to the `chosen` steps, and to the `edit` they lead to.
   * @param {OnStep} onStep
   */
  async choose(onStep) {
    const { view, goal, start } = this;
    const undoable = start.amounts.filter(Boolean).length;
    const maxSteps = config.features.most_features - 1 + goal.named.length + undoable;
    /** @type {ScoredStep[]} */
    let candidates = [];
    for (const step of this.#steps()) {
      candidates.push({ ...step, effect: await this.#guessedEffect(step) });
    }

    /** @type {Step[]} */
    const chosen = [];
    let edit = start;
    let current = this.before;
    /** @param {ScoredStep} step */
    const merit = (step) => this.#gainPerPrice(step, current);
    /** @param {Tensor} logOdds */
    const hasNeeds = (logOdds) => this.needs(logOdds).some(Boolean);

    while (candidates.length && chosen.length < maxSteps && this.shortfall(current) > 0) {
      const ranked = candidates.toSorted((a, b) => merit(b) - merit(a));
      const shortlist = ranked.slice(0, config.features.shortlist);
      for (const step of shortlist) step.effect = await this.#measuredEffect(step, edit, current);
      const step = maxBy(shortlist, merit);
      if (merit(step) < 0) break;
      chosen.push(step);
      edit = withAmount(edit, step.feature, step.end);
      if (hasNeeds(current) && !hasNeeds(await this.answer(edit))) {
        edit = await this.ease(edit, step, chosen.length === 1);
      }
      current = await this.answer(edit);
      candidates = candidates.filter(({ feature }) => feature !== step.feature);
      await onStep(await view.draft(edit));
    }
    return { chosen, edit };
  }

  /**
   * Stops holding the labels that this edit has lost anyway.
   * @param {Edit} edit
   */
  async releaseLostLabels(edit) {
    const logOdds = await this.answer(edit);
    this.held = this.held.map((side, label) => (side * logOdds[label] > 0 ? side : 0));
  }

  /**
   * Resolves to the edit with one step's amount reduced, as far as the shortfall grows by no more
   * than `easing_tolerance`. It tries at most `easings` amounts, which are multiples of `grid`.
   * @param {Edit} edit
   * @param {Step} step
   * @param {boolean} isMain Whether it is the edit's main change, which must stay visible.
   */
  async ease(edit, { feature, end }, isMain) {
    const { easings, easing_tolerance, grid, least_amount, smallest_step } = config.features;
    const minAmount = isMain ? least_amount : smallest_step;
    /** @param {number} amount */
    const tryAmount = async (amount) => ({
      amount,
      logOdds: await this.answer(withAmount(edit, feature, amount)),
    });

    // The amount lies between `near`, which is too little, and `far`, which is enough.
    let near = await tryAmount(this.start.amounts[feature]);
    let far = await tryAmount(edit.amounts[feature]);
    const allowed = this.shortfall(far.logOdds) + easing_tolerance;
    /** @param {Tensor} logOdds */
    const isEnough = (logOdds) => this.shortfall(logOdds) <= allowed;
    if (isEnough(near.logOdds)) return withAmount(edit, feature, near.amount);

    for (let count = 0; count < easings; count++) {
      // Guess the amount that is just enough, as if the log-odds were linear in the amount.
      const share = TENTHS.find((tenth) => isEnough(lerp(near.logOdds, far.logOdds, tenth)));
      if (!share) break;
      const guess = near.amount + share * (far.amount - near.amount);
      let amount = hundredths(round(guess / grid) * grid);
      if (end) amount = Math.sign(end) * Math.max(Math.abs(amount), minAmount);
      const isBetween = (amount - near.amount) * (far.amount - amount) > 0;
      if (!isBetween) break;
      const trial = await tryAmount(amount);
      if (isEnough(trial.logOdds)) far = trial;
      else near = trial;
    }
    return withAmount(edit, feature, far.amount);
  }
}
