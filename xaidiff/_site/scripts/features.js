// `_methods/features.py`, whose docstrings give the reasons. A step is { feature, end }.
import { C } from "./runtime.js";
import { isEmpty, keyOf, moved, noEdit } from "./face_renderer.js";
import { argmax } from "./goal.js";
import { partWay, unchanged } from "./methods.js";
import { normals } from "./noise.js";
import { clamp, lerp, round, sum } from "./pixels.js";

const hundredths = (value) => round(100 * value) / 100;
const added = (a, b, share = 1) => a.map((value, i) => value + share * b[i]);
const best = (items, score) => items[argmax(items.map(score))];

class FeatureSearch {
  #answers = new Map();

  static async of(model, problem, start, heldWeight) {
    const { face: view, goal, held, x, seed } = problem;
    const settings = C.features;
    const before = await model.margins(x);
    let wanted = Math.min(settings.wanted, model.typicalFor(goal) / 3);
    if (!isEmpty(start)) wanted = Math.min(wanted, goal.weakest(await model.margins(view.x)));
    const limits = await view.limits();
    const isStep = (end) => Math.abs(end) >= settings.smallest_step;
    const ends = limits.map((pair, feature) =>
      pair
        .map((end) => Math.min(settings.room * end, settings.FIRST_TRIES[feature]))
        .filter(isStep)
        .map(hundredths),
    );
    const noise = normals(seed)(ends.length);
    const { prices: usual } = await view.renderer.reach();
    const prices = usual.map(
      (price, feature) => price * (1 + settings.price_noise * noise[feature]),
    );
    const known = {
      model,
      problem,
      view,
      goal,
      start,
      held,
      heldWeight,
      before,
      wanted,
      limits,
      ends,
      prices,
    };
    const search = Object.assign(new FeatureSearch(), known);
    search.#answers.set(keyOf(start), before);
    return search;
  }

  #answerFor(picture) {
    return this.model.margins(picture.map((value) => (value > 1 ? 1 : value < -1 ? -1 : value)));
  }

  async answer(edit) {
    const key = keyOf(edit);
    if (!this.#answers.has(key))
      this.#answers.set(key, await this.model.margins(await this.view.draft(edit)));
    return this.#answers.get(key);
  }

  needs(margins) {
    return this.goal.signs.map(
      (sign, label) => Math.abs(sign) * Math.max(0, this.wanted - sign * margins[label]),
    );
  }

  shortfall(margins) {
    const { held_margin, boundary, crossing } = C.features;
    const strayed = this.held.map((side, label) => {
      const kept = (margin) => Math.min(Math.abs(this.before[label]), margin);
      const under = (margin) => Math.abs(side) * Math.max(0, kept(margin) - side * margins[label]);
      return under(held_margin) + crossing * Math.min(under(boundary), 2 * boundary);
    });
    return sum(this.needs(margins)) + this.heldWeight * sum(strayed);
  }

  #steps() {
    return this.ends.flatMap((ends, feature) => {
      if (this.start.amounts[feature]) return [{ feature, end: 0 }];
      return C.features.NAMES[feature] === this.problem.banned
        ? []
        : ends.map((end) => ({ feature, end }));
    });
  }

  async #changeOf({ feature, end }) {
    const { view } = this;
    const from = end ? noEdit(this.start.style) : this.start;
    return added(await view.draft(moved(from, feature, end)), await view.draft(from), -1);
  }

  async #effectsOnPhoto() {
    const { NAMES, UNEVEN } = C.features;
    const own = await this.model.margins(this.view.x);
    const known = [];
    for (const [feature, ends] of this.ends.entries()) {
      const isEven = !UNEVEN.includes(NAMES[feature]);
      known[feature] = [];
      for (const end of isEven && ends.length ? [best(ends, Math.abs)] : ends) {
        const margins = await this.answer(moved(noEdit(this.start.style), feature, end));
        known[feature].push({ amount: end, effect: added(margins, own, -1) });
      }
    }
    return known;
  }

  async #guessedEffect({ feature, end }) {
    if (!end) return added(await this.answer(moved(this.start, feature, end)), this.before, -1);
    const tried = await this.view.effects(this.start.style, () => this.#effectsOnPhoto());
    const { amount, effect } = best(tried[feature], (each) => -Math.abs(each.amount - end));
    return effect.map((value) => (value * end) / amount);
  }

  #merit(step, now) {
    const { fixed_price, undoing_price, surplus_weight } = C.features;
    const gains = this.goal.signs.map((sign, label) => sign * step.effect[label]);
    const needs = this.needs(now).map((need, label) => need * (gains[label] > 0));
    const helped = argmax(needs);
    const share = needs[helped] > 0 ? Math.min(1, needs[helped] / gains[helped]) : 1;
    const gain = this.shortfall(now) - this.shortfall(added(now, step.effect, share));
    const length = share * Math.abs(step.end - this.start.amounts[step.feature]);
    const price = step.end
      ? this.prices[step.feature] * (fixed_price + length)
      : undoing_price * length + 1e-3;
    const surplus = needs[helped] > 0 ? Math.max(0, gains[helped] - needs[helped]) : 0;
    return gain >= this.#leastGain(step, now) ? (gain + surplus_weight * surplus) / price : -1;
  }

  #leastGain({ feature, end }, now) {
    if (!end) return 0;
    const price = this.prices[feature];
    if (this.goal.met(now)) return C.features.least_gain_once_won * price ** 3;
    return Math.min(C.features.least_gain * price ** 2, 0.9 * this.shortfall(now));
  }

  async choose(onStep) {
    const { view, goal, start } = this;
    const most =
      C.features.most_features - 1 + goal.named.length + start.amounts.filter(Boolean).length;
    const chosen = [];
    let steps = this.#steps();
    let edit = start;
    let now = this.before;
    for (const step of steps) step.effect = await this.#guessedEffect(step);
    while (steps.length && chosen.length < most && this.shortfall(now) > 0) {
      const merit = (step) => this.#merit(step, now);
      const shortlist = steps
        .toSorted((a, b) => merit(b) - merit(a))
        .slice(0, C.features.shortlist);
      for (const step of shortlist) {
        const picture = added(await view.draft(edit), await this.#changeOf(step));
        step.effect = added(await this.#answerFor(picture), now, -1);
      }
      const step = best(shortlist, merit);
      if (merit(step) < 0) break;
      chosen.push(step);
      edit = moved(edit, step.feature, step.end);
      const isNeedy = (margins) => this.needs(margins).some(Boolean);
      if (isNeedy(now) && !isNeedy(await this.answer(edit)))
        edit = await this.eased(edit, step, chosen.length === 1);
      now = await this.answer(edit);
      steps = steps.filter(({ feature }) => feature !== step.feature);
      await onStep(await view.draft(edit));
    }
    return [chosen, edit];
  }

  async releaseLostLabels(edit) {
    const margins = await this.answer(edit);
    this.held = this.held.map((side, label) => side * (side * margins[label] > 0));
  }

  async eased(edit, { feature, end }, isMain) {
    const { easings, grid, least_amount, smallest_step } = C.features;
    const least = isMain ? least_amount : smallest_step;
    const at = (amount) => moved(edit, feature, amount);
    let [near, far] = [this.start.amounts[feature], edit.amounts[feature]];
    let [low, high] = [await this.answer(at(near)), await this.answer(edit)];
    const allowed = this.shortfall(high) + 0.02;
    if (this.shortfall(low) <= allowed) return at(near);
    const shares = Array.from({ length: 9 }, (_, tenth) => Math.fround((tenth + 1) / 10));
    for (let count = 0; count < easings; count++) {
      const share = shares.find((each) => this.shortfall(lerp(low, high, each)) <= allowed);
      if (!share) break;
      let amount = hundredths(round((near + share * (far - near)) / grid) * grid);
      if (end) amount = Math.sign(end) * Math.max(Math.abs(amount), least);
      if (amount <= Math.min(near, far) || amount >= Math.max(near, far)) break;
      const margins = await this.answer(at(amount));
      if (this.shortfall(margins) <= allowed) [far, high] = [amount, margins];
      else [near, low] = [amount, margins];
    }
    return at(far);
  }

  async exact(edit) {
    return this.model.margins(await this.view.picture(edit));
  }
}

export const between = (start, end, share) => ({
  amounts: lerp(start.amounts, end.amounts, share),
  style: end.style,
});

function boldestOf(start, found, limits) {
  const amounts = start.amounts.map((first, feature) => {
    const range = first ? [Math.min(first, 0), Math.max(first, 0)] : limits[feature];
    return clamp(first + C.features.boldest * (found.amounts[feature] - first), ...range);
  });
  return { amounts, style: found.style };
}

async function smallestEdit(search, onStep) {
  const { start, goal, limits } = search;
  let [chosen, found] = await search.choose(onStep);
  const whole = chosen.reduce((edit, { feature, end }) => moved(edit, feature, end), start);
  await search.releaseLostLabels(found);
  for (const step of chosen.toReversed())
    found = await search.eased(found, step, step === chosen[0]);
  const checked = [];
  for (const edit of [found, between(found, whole, 0.4), whole]) {
    checked.push({ edit, lacking: Math.max(...search.needs(await search.exact(edit))) });
    if (checked.at(-1).lacking < search.wanted / 2) break;
  }
  const { edit } = best(checked, ({ lacking }) => -lacking);
  const boldest = boldestOf(start, edit, limits);
  for (const share of [0, 0.5, 1]) {
    const tried = between(edit, boldest, share);
    if (goal.met(await search.exact(tried))) return tried;
  }
  return null;
}

/** Resolves to the edits at λ = 0, at the default and at 1, or to null if none wins the goal. */
export async function findEdits(model, problem, onStep = () => {}) {
  const { face: view, x, held, style } = problem;
  const start = isEmpty(view.editOf(x)) ? noEdit(style) : view.editOf(x);
  for (const weight of held.some(Boolean) ? C.features.held_weights : [0]) {
    const search = await FeatureSearch.of(model, problem, start, weight);
    const found = await smallestEdit(search, onStep);
    if (found) return { start, found, boldest: boldestOf(start, found, search.limits) };
  }
  return null;
}

/** Returns the edit for a λ from the default up. */
export function bolder({ found, boldest }, lam) {
  const { DEFAULT_LAM } = C.editing;
  return between(found, boldest, (lam - DEFAULT_LAM) / (1 - DEFAULT_LAM));
}

export async function featuresPath(model, problem, onStep) {
  const edits = await findEdits(model, problem, onStep);
  if (!edits) return unchanged(problem);
  const begun = (share) => problem.face.picture(between(edits.start, edits.found, share));
  const at = (lam) =>
    lam < C.editing.DEFAULT_LAM
      ? partWay(model, problem, begun, lam)
      : problem.face.picture(bolder(edits, lam));
  return { foundBy: "features", at };
}
