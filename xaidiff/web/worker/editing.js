// The loops of `methods/editor.py`: asking the editor for more, until the classifier agrees.
// The editor takes a sign and a level for a label: the direction of its edit, and the strength.
import { config } from "./constants.js";
import { normals } from "./noise.js";
import { argmax, lerp, mix } from "./numbers.js";
import { beyondDefault, confidenceMargin, partWay, unchanged } from "./paths.js";
import { confined } from "./pixels.js";
import { pruner } from "./pruning.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

/**
 * Returns what to ask the editor for, by label, or null if it has not learned that.
 * @param {Model} model
 * @param {Goal} goal
 * @param {Tensor} margins
 */
export function askedSigns(model, goal, margins) {
  /** @param {number} label */
  const isLearned = (label) => model.columns.includes(label);
  if (goal.multilabel || goal.signs.includes(1)) {
    const signs = goal.signs.map((sign, label) => {
      const isMetAlready = goal.multilabel && sign * margins[label] > 0;
      return isMetAlready ? 0 : sign;
    });
    return signs.every((sign, label) => !sign || isLearned(label)) ? signs : null;
  }
  // The goal only rules classes out, so the likeliest of the others is asked for.
  const allowed = margins.map((margin, label) =>
    isLearned(label) && !goal.signs[label] ? margin : -Infinity,
  );
  const best = argmax(allowed);
  return allowed[best] > -Infinity ? goal.signs.map((_, label) => Number(label === best)) : null;
}

/**
 * Returns the editor's two random inputs: its style and its grain.
 * @param {Model} model
 * @param {number} seed
 */
export function editorNoise(model, seed) {
  const normal = normals(seed);
  const style = normal(config.general.editor_style_size).map(
    (each) => config.editor_method.style_truncation * each,
  );
  return [style, normal(model.grain[0] * model.grain[1])];
}

/**
 * Edits one label after another, the strongest first. A level above the top takes several passes.
 * @param {Model} model
 * @param {Pick<Problem, "x" | "mask">} problem
 * @param {Tensor[]} noise
 * @param {number[]} signs
 * @param {number[]} levels
 */
export async function drawnByEditor(model, problem, noise, signs, levels) {
  const labels = model.columns.filter((label) => signs[label]);
  let image = problem.x;
  for (const label of labels.toSorted((a, b) => levels[b] - levels[a])) {
    /** @param {number} value */
    const onlyThis = (value) => model.columns.map((each) => (each === label ? value : 0));
    let level = levels[label];
    let share = 1;
    while (share > 0) {
      const ask = [
        onlyThis(signs[label]),
        onlyThis(Math.min(level, config.editor_method.top_level)),
      ];
      image = lerp(image, await model.run("edit", image, ...ask, ...noise), share);
      level -= config.editor_method.top_level;
      share = Math.min(level, 1);
    }
  }
  return confined(problem, image);
}

/**
 * How well a round did. `surplus` is at most 0: the log-odds beyond the confidence margin.
 * @typedef {{isMet: boolean, surplus: number, keepsHeld: boolean}} Merit
 */

/** @param {Merit} a @param {Merit} b */
function isBetter(a, b) {
  if (a.isMet !== b.isMet) return a.isMet;
  if (a.surplus !== b.surplus) return a.surplus > b.surplus;
  return a.keepsHeld && !b.keepsHeld;
}

/**
 * Raises the level of each label that falls short, round by round. Resolves to the best round.
 * @param {Model} model
 * @param {Problem} problem
 * @param {Tensor[]} noise
 * @param {number[]} asked
 * @param {OnStep} onStep
 */
async function bestRound(model, problem, noise, asked, onStep) {
  const { goal, held } = problem;
  const enough = confidenceMargin(model, goal);
  const wanted = goal.multilabel ? goal.signs.map((sign, label) => sign + held[label]) : asked;
  const rounds = [];
  let levels = asked.map(Math.abs);
  for (const step of config.editor_method.level_steps) {
    const signs = wanted.map((sign, label) => (levels[label] > 0 ? sign : 0));
    const draft = await drawnByEditor(model, problem, noise, signs, levels);
    const prune = await pruner(model, problem, draft);
    const image = await prune(draft);
    const margins = await model.margins(image);
    await onStep(image);

    const isMet = goal.met(margins);
    const surplus = Math.min(goal.weakest(margins) - enough, 0);
    const keepsHeld = held.every((sign, label) => sign * margins[label] >= 0);
    rounds.push({ isMet, surplus, keepsHeld, levels, signs, prune, image });
    const isPerfect = surplus === 0 && keepsHeld;
    if (isMet && (isPerfect || Math.max(...levels) >= config.editor_method.top_level)) break;
    levels = levels.map((level, label) => {
      const fallsShort = wanted[label] * margins[label] < enough * Math.abs(asked[label]);
      return fallsShort ? level + step : level;
    });
  }
  return rounds.reduce((best, round) => (isBetter(round, best) ? round : best));
}

/**
 * @param {Model} model
 * @param {Problem} problem
 * @param {OnStep} onStep
 * @returns {Promise<LamPath>}
 */
export async function editorPath(model, problem, onStep) {
  const { x, goal } = problem;
  const asked = askedSigns(model, goal, await model.margins(x));
  if (!asked) return unchanged(problem);
  const noise = editorNoise(model, problem.seed);
  const best = await bestRound(model, problem, noise, asked, onStep);
  if (!best.isMet) return unchanged(problem);
  const topLevels = best.levels.map((level, label) =>
    Math.max(
      level + config.editor_method.level_steps[0],
      config.editor_method.top_level * Math.abs(asked[label]),
    ),
  );

  /** @param {number[]} levels @param {number} strength Of the editor's change to the picture. */
  async function draw(levels, strength) {
    const image = await drawnByEditor(model, problem, noise, best.signs, levels);
    return best.prune(lerp(x, image, strength));
  }

  /** @param {number} share */
  function drawShare(share) {
    const levels = best.levels.map((level) =>
      mix(config.general.editor_lowest_level, level, share),
    );
    return draw(levels, Math.min(1, share / config.editor_method.fade_share));
  }

  /** @param {number} lam */
  async function at(lam) {
    if (lam === config.general.default_lam) return best.image;
    if (lam < config.general.default_lam) return partWay(model, problem, drawShare, lam);
    const further = beyondDefault(lam);
    return draw(
      lerp(best.levels, topLevels, further),
      1 + config.editor_method.extra_gain * further,
    );
  }
  return { foundBy: "editor", at };
}
