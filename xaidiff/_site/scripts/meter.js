// `_metrics/meter.py` and `verdict.py`. An example is its entry in result.json.
import { C } from "./runtime.js";
import { sigmoid } from "./goal.js";
import { decoded } from "./loading.js";
import { rows } from "./model.js";
import { normals } from "./noise.js";
import { encoded, level, same, toImage, toTensor } from "./pixels.js";

const noises = new Map();
function noise(seed, count) {
  if (!noises.has(`${seed} ${count}`)) noises.set(`${seed} ${count}`, normals(seed)(count));
  return noises.get(`${seed} ${count}`);
}

export const closeness = (a, b) => a.reduce((total, value, i) => total + Math.abs(level(value) - level(b[i])), 0) / a.length;
export const probabilities = ({ labels }, margins) => Object.fromEntries(labels.map((name, label) => [name, sigmoid(margins[label])]));
export const namesOf = ({ labels }, signs) => Object.fromEntries(labels.map((name, label) => [name, signs[label] > 0]).filter((_, label) => signs[label]));

// Remembers a function of an image.
export function remembering(work) {
  const known = new WeakMap();
  return (image) => (known.has(image) ? known : known.set(image, work(image))).get(image);
}

export class Meter {
  constructor(model, { x, goal, face }, before) {
    Object.assign(this, { model, x, goal, face, before, back: goal.asFound(before) });
  }

  fidelity = remembering(async (image) => {
    const seen = this.model.borrowsPriors ? await this.face.aligned(image) : image;
    return (await this.model.run("fidelity", seen, noise(0, (1 + 2 * C.fidelity.LEVELS) * seen.length)))[0];
  });

  #views = remembering(async (image) => {
    const { model } = this, jpeg = await encoded(toImage(image, model.size), "image/jpeg", C.verdict.JPEG_QUALITY / 100);
    const values = model.borrowsPriors ? (3 * image.length) / model.channels : image.length;
    const views = rows(await model.run("views", image, noise(1, values)), image.length);
    return Promise.all([...views, toTensor(await decoded(jpeg), model.channels)].map((view) => model.margins(view)));
  });

  async #verdict(kind, image, start, aim, lam) {
    const { model } = this, { verdict, describe } = xdWords;
    if (kind === "adversarial" && !model.graphs.gradient) return verdict("unavailable");
    if (!aim.met(await model.margins(image))) {
      const outcome = lam < C.editing.DEFAULT_LAM && kind !== "adversarial" ? "not_yet" : "failed";
      return verdict(outcome, "why", { aim: describe(namesOf(model, aim.signs), aim.multilabel) });
    }
    if (same(image, start)) return verdict("unchanged");
    const { FRAGILE_FROM, GENUINE_FROM, FREE_RISE, RISE_A_LEVEL, FAINT, VISIBLE, CHECKS } = C.verdict;
    const [own, ...earlier] = await Promise.all([image, start, this.x].map(this.fidelity));
    const rise = model.hasFine || !model.isBrief ? own - Math.max(...earlier) : 0, moved = closeness(image, start);
    const boldest = image.reduce((most, value, i) => Math.max(most, Math.abs(level(value) - level(start[i]))), 0);
    const survived = (await this.#views(image)).filter(aim.met).length;
    const values = { survived, checks: CHECKS, boldest, rise: rise.toFixed(2), moved: moved.toFixed(1) };
    const [isTooFar, isVisibleShape] = await model.run("change", start, image);
    if (isTooFar) return verdict("too_far", "why", values);
    if (survived < FRAGILE_FROM) return verdict("fools", "why", values);
    if (rise > FREE_RISE + RISE_A_LEVEL * moved && !isVisibleShape) return verdict("fools", "why_rise", values);
    if (moved < FAINT && boldest < VISIBLE) return verdict("fools", "why_faint", values);
    return verdict(survived >= GENUINE_FROM ? "genuine" : "fragile", "why", values);
  }

  async example(kind, image, counterfactual, lam) {
    const { model, x, goal, back } = this, margins = await model.margins(image), fidelity = await this.fidelity(image);
    const aim = ["original", "affirmative"].includes(kind) ? back : goal;
    const [then, now] = [this.before, margins].map(goal.others);
    return {
      image: `${kind}.png`,
      closeness: closeness(image, x),
      validity: aim.validity(margins),
      valid: aim.met(margins),
      fidelity,
      fidelity_rise: fidelity - (await this.fidelity(x)),
      verdict: kind === "original" ? null : await this.#verdict(kind, image, kind === "affirmative" ? counterfactual : x, aim, lam),
      closeness_to_counterfactual: closeness(image, counterfactual),
      labelled_as: goal.met(margins) ? "target" : back.met(margins) ? "original" : "neither",
      probabilities: probabilities(model, margins),
      also_changed: model.labels.filter((_, label) => then[label] !== now[label]),
    };
  }
}
