// `_Search` of `methods/features.py`, whose docstrings give the reasons for each rule.
import { config } from "./constants.js";
import { isEmpty, keyOf, moved, noEdit } from "./face_renderer.js";
import { normals } from "./noise.js";
import { added, argmax, clamp, lerp, maxBy, round, subtracted, sum } from "./numbers.js";

/** @import { Model } from "./model.js" */

/**
 * Moving one feature to an end of its range.
 * @typedef {{feature: number, end: number}} Step
 */

/**
 * A step, and what it is expected to add to each label's log-odds.
 * @typedef {Step & {effect: Tensor}} Candidate
 */

const EASING_TOLERANCE = 0.02; // log-odds that a smaller amount may lose
const TENTHS = Array.from({ length: 9 }, (_, index) => Math.fround((index + 1) / 10));

/** @param {number} value */
const hundredths = (value) => round(100 * value) / 100;

/**
 * Returns the amounts to which each feature may be moved in one step.
 * @param {number[][]} limits
 */
function endsWithin(limits) {
  const { room, smallest_step, FIRST_TRIES } = config.features;
  return limits.map((pair, feature) =>
    pair
      .map((limit) => Math.min(room * limit, FIRST_TRIES[feature]))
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
   * @param {number} heldWeight What the held labels count against the goal.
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
    this.banned = problem.banned;
    this.start = start;
    this.heldWeight = heldWeight;
    this.before = before;
    this.wanted = wanted;
    this.limits = limits;
    this.prices = prices;
    this.ends = endsWithin(limits);
    this.#answers.set(keyOf(start), before);
  }

  /**
   * @param {Model} model
   * @param {FaceProblem} problem
   * @param {Edit} start
   * @param {number} heldWeight
   */
  static async of(model, problem, start, heldWeight) {
    const { face: view, goal, x, seed } = problem;
    const before = await model.margins(x);
    let wanted = Math.min(config.features.wanted, model.typicalFor(goal) / 3);
    // On the way back, the photo itself must be good enough.
    if (!isEmpty(start)) wanted = Math.min(wanted, goal.weakest(await model.margins(view.x)));
    const limits = await view.limits();
    const noise = normals(seed)(limits.length);
    const usual = (await view.renderer.reach()).prices;
    const prices = usual.map((price, i) => price * (1 + config.features.price_noise * noise[i]));
    return new FeatureSearch(model, problem, start, heldWeight, { before, wanted, limits, prices });
  }

  /**
   * Resolves to the classifier's log-odds for an edit's draft.
   * @param {Edit} edit
   */
  async answer(edit) {
    const key = keyOf(edit);
    const answer =
      this.#answers.get(key) ?? (await this.model.margins(await this.view.draft(edit)));
    this.#answers.set(key, answer);
    return answer;
  }

  /**
   * Resolves to the classifier's log-odds for an edit's exact picture.
   * @param {Edit} edit
   */
  async exact(edit) {
    return this.model.margins(await this.view.picture(edit));
  }

  /**
   * Returns the log-odds that each label of the goal still lacks.
   * @param {Tensor} margins
   */
  needs(margins) {
    return this.goal.signs.map(
      (sign, label) => Math.abs(sign) * Math.max(0, this.wanted - sign * margins[label]),
    );
  }

  /**
   * Returns what the search makes small: the goal's needs, and how far held labels have strayed.
   * @param {Tensor} margins
   */
  shortfall(margins) {
    const { held_margin, boundary, crossing } = config.features;
    const strayed = this.held.map((side, label) => {
      /** @param {number} margin */
      const under = (margin) => {
        const toKeep = Math.min(Math.abs(this.before[label]), margin);
        return Math.abs(side) * Math.max(0, toKeep - side * margins[label]);
      };
      return under(held_margin) + crossing * Math.min(under(boundary), 2 * boundary);
    });
    return sum(this.needs(margins)) + this.heldWeight * sum(strayed);
  }

  /**
   * Returns the possible steps. A feature that the start has changed can only be undone.
   * @returns {Step[]}
   */
  #steps() {
    return this.ends.flatMap((ends, feature) => {
      if (this.start.amounts[feature]) return [{ feature, end: 0 }];
      if (config.features.NAMES[feature] === this.banned) return [];
      return ends.map((end) => ({ feature, end }));
    });
  }

  /** Resolves to each feature's tried amounts, with their effects on the photo itself. */
  async #effectsOnPhoto() {
    const { NAMES, UNEVEN } = config.features;
    const own = await this.model.margins(this.view.x);
    const effects = [];
    for (const [feature, ends] of this.ends.entries()) {
      // For most features, one direction tells of the other.
      const isEven = !UNEVEN.includes(NAMES[feature]);
      const amounts = isEven && ends.length ? [maxBy(ends, Math.abs)] : ends;
      const tried = [];
      for (const amount of amounts) {
        const margins = await this.answer(moved(noEdit(this.start.style), feature, amount));
        tried.push({ amount, effect: subtracted(margins, own) });
      }
      effects.push(tried);
    }
    return effects;
  }

  /** @param {Step} step */
  async #guessedEffect({ feature, end }) {
    if (!end) return subtracted(await this.answer(moved(this.start, feature, end)), this.before);
    const tried = await this.view.effects(this.start.style, () => this.#effectsOnPhoto());
    const { amount, effect } = maxBy(tried[feature], (each) => -Math.abs(each.amount - end));
    return effect.map((value) => (value * end) / amount);
  }

  /**
   * Resolves to a step's effect on the edit so far. The step's own change of pixels is added to
   * that edit's draft, which is quicker than drawing both together.
   * @param {Step} step
   * @param {Edit} edit
   * @param {Tensor} now The classifier's answer for `edit`.
   */
  async #measuredEffect({ feature, end }, edit, now) {
    const { view } = this;
    const from = end ? noEdit(this.start.style) : this.start;
    const change = subtracted(await view.draft(moved(from, feature, end)), await view.draft(from));
    const picture = added(await view.draft(edit), change).map((value) => clamp(value, -1, 1));
    return subtracted(await this.model.margins(picture), now);
  }

  /** @param {Step} step @param {Tensor} now */
  #leastGain({ feature, end }, now) {
    if (!end) return 0;
    const price = this.prices[feature];
    if (this.goal.met(now)) return config.features.least_gain_once_won * price ** 3;
    return Math.min(config.features.least_gain * price ** 2, 0.9 * this.shortfall(now));
  }

  /**
   * Returns a step's gain over its price, or -1 if it gains too little.
   * @param {Candidate} step
   * @param {Tensor} now
   */
  #merit(step, now) {
    const { fixed_price, undoing_price, surplus_weight } = config.features;
    const gains = this.goal.signs.map((sign, label) => sign * step.effect[label]);
    const needs = this.needs(now).map((need, label) => (gains[label] > 0 ? need : 0));
    const helped = argmax(needs);
    const isNeeded = needs[helped] > 0;
    // Only as much of the step counts as the neediest label that it helps would take.
    const share = isNeeded ? Math.min(1, needs[helped] / gains[helped]) : 1;
    const surplus = isNeeded ? Math.max(0, gains[helped] - needs[helped]) : 0;
    const gain = this.shortfall(now) - this.shortfall(added(now, step.effect, share));
    const length = share * Math.abs(step.end - this.start.amounts[step.feature]);
    const price = step.end
      ? this.prices[step.feature] * (fixed_price + length)
      : undoing_price * length + 1e-3;
    return gain >= this.#leastGain(step, now) ? (gain + surplus_weight * surplus) / price : -1;
  }

  /**
   * Adds one feature after another. Resolves to the `chosen` steps, and to the `edit` they lead to.
   * @param {OnStep} onStep
   */
  async choose(onStep) {
    const { view, goal, start } = this;
    const undoable = start.amounts.filter(Boolean).length;
    const most = config.features.most_features - 1 + goal.named.length + undoable;
    /** @type {Candidate[]} */
    let candidates = [];
    for (const step of this.#steps()) {
      candidates.push({ ...step, effect: await this.#guessedEffect(step) });
    }

    /** @type {Step[]} */
    const chosen = [];
    let edit = start;
    let now = this.before;
    /** @param {Candidate} step */
    const merit = (step) => this.#merit(step, now);
    /** @param {Tensor} margins */
    const hasNeeds = (margins) => this.needs(margins).some(Boolean);

    while (candidates.length && chosen.length < most && this.shortfall(now) > 0) {
      const ranked = candidates.toSorted((a, b) => merit(b) - merit(a));
      const shortlist = ranked.slice(0, config.features.shortlist);
      for (const step of shortlist) step.effect = await this.#measuredEffect(step, edit, now);
      const step = maxBy(shortlist, merit);
      if (merit(step) < 0) break;
      chosen.push(step);
      edit = moved(edit, step.feature, step.end);
      if (hasNeeds(now) && !hasNeeds(await this.answer(edit))) {
        edit = await this.eased(edit, step, chosen.length === 1);
      }
      now = await this.answer(edit);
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
    const margins = await this.answer(edit);
    this.held = this.held.map((side, label) => (side * margins[label] > 0 ? side : 0));
  }

  /**
   * Resolves to the edit with as little of one step as does equally well.
   * @param {Edit} edit
   * @param {Step} step
   * @param {boolean} isMain Whether it is the main change, which must stay visible.
   */
  async eased(edit, { feature, end }, isMain) {
    const { easings, grid, least_amount, smallest_step } = config.features;
    const least = isMain ? least_amount : smallest_step;
    /** @param {number} amount */
    const tryAmount = async (amount) => ({
      amount,
      margins: await this.answer(moved(edit, feature, amount)),
    });

    // The amount lies between `near`, which is too little, and `far`, which is enough.
    let near = await tryAmount(this.start.amounts[feature]);
    let far = await tryAmount(edit.amounts[feature]);
    const allowed = this.shortfall(far.margins) + EASING_TOLERANCE;
    /** @param {Tensor} margins */
    const isEnough = (margins) => this.shortfall(margins) <= allowed;
    if (isEnough(near.margins)) return moved(edit, feature, near.amount);

    for (let count = 0; count < easings; count++) {
      const share = TENTHS.find((each) => isEnough(lerp(near.margins, far.margins, each)));
      if (!share) break;
      const guess = near.amount + share * (far.amount - near.amount);
      let amount = hundredths(round(guess / grid) * grid);
      if (end) amount = Math.sign(end) * Math.max(Math.abs(amount), least);
      const isBetween = (amount - near.amount) * (far.amount - amount) > 0;
      if (!isBetween) break;
      const tried = await tryAmount(amount);
      if (isEnough(tried.margins)) far = tried;
      else near = tried;
    }
    return moved(edit, feature, far.amount);
  }
}
