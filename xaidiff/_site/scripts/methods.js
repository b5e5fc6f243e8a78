// The loops of `_methods/editing.py` and `adversarial.py`. A path is { foundBy, at(λ) }.
import { C } from "./runtime.js";
import { argmax, sigmoid } from "./goal.js";
import { normals } from "./noise.js";
import { lerp, quantised, same } from "./pixels.js";
import { pruner } from "./pruning.js";

export const unchanged = ({ x }) => ({ foundBy: null, at: async () => x });
export const confined = ({ x, mask }, image) => (mask ? image.map((value, i) => (mask[i % mask.length] ? value : x[i])) : image);

// What to ask the editor for, by label; null if it has not learned that.
export function askedSigns(model, goal, margins) {
  const known = (label) => model.columns.includes(label);
  if (goal.multilabel || goal.signs.includes(1)) {
    const signs = goal.signs.map((sign, label) => (goal.multilabel && sign * margins[label] > 0 ? 0 : sign));
    return signs.every((sign, label) => !sign || known(label)) ? signs : null;
  }
  const allowed = margins.map((margin, label) => (known(label) && !goal.signs[label] ? margin : -Infinity)), best = argmax(allowed);
  return allowed[best] > -Infinity ? goal.signs.map((_, label) => Number(label === best)) : null;
}

export function styleOf(model, seed) {
  const normal = normals(seed);
  return [normal(C.editor.STYLES).map((each) => C.editing.SPREAD * each), normal(model.grain[0] * model.grain[1])];
}

export async function drawn(model, problem, style, signs, levels) {
  const { TOP_LEVEL } = C.editing;
  let image = problem.x;
  for (const label of model.columns.filter((each) => signs[each]).sort((a, b) => levels[b] - levels[a])) {
    const only = (value) => model.columns.map((each) => (each === label ? value : 0));
    for (let level = levels[label], share = 1; share > 0; level -= TOP_LEVEL, share = Math.min(level, 1)) {
      image = lerp(image, await model.run("edit", image, only(signs[label]), only(Math.min(level, TOP_LEVEL)), ...style), share);
    }
  }
  return confined(problem, image);
}

export async function partWay(model, { x, goal }, draw, lam) {
  if (lam === 0) return x;
  const logOdds = async (image) => goal.weakest(await model.margins(image));
  const ends = [0, 1], images = [x, await draw(1)], progress = (2 * lam) / C.editing.DEFAULT_LAM - 1;
  const wanted = Math.abs(progress) * (await logOdds(images[Number(progress > 0)]));
  for (let halving = 0; halving < C.problem.HALVINGS; halving++) {
    const middle = (ends[0] + ends[1]) / 2, image = await draw(middle), beyond = Number((await logOdds(image)) >= wanted);
    [ends[beyond], images[beyond]] = [middle, image];
  }
  return images[Number(progress >= 0 || (await logOdds(images[1])) < 0)];
}

export const firm = (model, goal) => Math.min(C.problem.FIRM, model.typicalFor(goal) / 4);

export async function editorPath(model, problem, onStep) {
  const { x, goal, held } = problem, { STEPS, TOP_LEVEL, FADE, LOWEST_LEVEL, DEFAULT_LAM } = C.editing;
  const asked = askedSigns(model, goal, await model.margins(x));
  if (!asked) return unchanged(problem);
  const style = styleOf(model, problem.seed), enough = firm(model, goal);
  const wanted = goal.multilabel ? goal.signs.map((sign, label) => sign + held[label]) : asked;
  let next = asked.map(Math.abs), best;
  for (const step of STEPS) {
    const levels = next, signs = wanted.map((sign, label) => sign * (levels[label] > 0));
    const draft = await drawn(model, problem, style, signs, levels), prune = await pruner(model, problem, draft);
    const whole = await prune(draft), margins = await model.margins(whole);
    await onStep(whole);
    const merit = [goal.met(margins), Math.min(goal.weakest(margins) - enough, 0), held.every((sign, label) => sign * margins[label] >= 0)];
    if (!best || merit.map((value, index) => value - best.merit[index]).find(Boolean) > 0) best = { merit, levels, signs, prune, whole };
    if (merit[0] && ((!merit[1] && merit[2]) || Math.max(...levels) >= TOP_LEVEL)) break;
    next = levels.map((level, label) => level + step * (wanted[label] * margins[label] < enough * Math.abs(asked[label])));
  }
  const { merit, levels, signs, prune, whole } = best;
  if (!merit[0]) return unchanged(problem);
  const top = levels.map((level, label) => Math.max(level + STEPS[0], TOP_LEVEL * Math.abs(asked[label])));
  async function begun(share) {
    const image = await drawn(model, problem, style, signs, levels.map((level) => LOWEST_LEVEL + share * (level - LOWEST_LEVEL)));
    return prune(lerp(x, image, Math.min(1, share / FADE)));
  }
  async function at(lam) {
    if (lam <= DEFAULT_LAM) return lam === DEFAULT_LAM ? whole : partWay(model, problem, begun, lam);
    const further = (lam - DEFAULT_LAM) / (1 - DEFAULT_LAM);
    return prune(lerp(x, await drawn(model, problem, style, signs, lerp(levels, top, further)), 1 + C.editing.BOLDER * further));
  }
  return { foundBy: "editor", at };
}

export async function attackPath(model, problem) {
  if (!model.graphs.gradient) return unchanged(problem);
  const { x, goal, mask } = problem, { STEP, SIDE, STEPS, PATIENCE, GROWTH, LOG_ODDS } = C.adversarial;
  const pixels = x.length / model.channels, several = Math.max(1, Math.sqrt(pixels) / SIDE);
  const enough = Math.min(model.typicalFor(goal) / 2, LOG_ODDS);
  const staysGrey = !model.seesColour && model.channels === 3 && same(x.subarray(pixels), x.subarray(0, -pixels));
  let exact = x;
  for (let step = 0; step < STEPS; step++) {
    const image = quantised(exact), margins = await model.margins(image);
    if (goal.weakest(margins) >= enough) break;
    const found = await model.run("gradient", image, goal.signs.map((sign, label) => sign * sigmoid(-sign * margins[label])));
    const gradient = found.map((_, i) => found[staysGrey ? i % pixels : i] * (mask ? mask[i % pixels] : 1));
    const length = several * STEP * GROWTH ** Math.max(0, step - PATIENCE / several);
    exact = await model.run("ascend", exact, gradient, [staysGrey ? Math.sqrt(3) * length : length]);
  }
  const result = quantised(exact);
  return { foundBy: "attack", at: async () => result };
}
