// Finds a counterfactual, a realistic edit that gets the wanted labels (the goal), with the editor.
// The editor is a network that was trained to edit a picture toward one label in one pass. For each
// label, it takes a sign, +1 to turn the label on or -1 to turn it off, and a level, which says how
// far to go. Level 0 aims at the classifier's decision boundary, and level 1 at the log-odds of a
// typical picture with the wanted answer.
//
// 1. Each round runs the editor, prunes the edit (undoes the parts that the classifier ignores),
//    and raises the level of each label that falls short. The level of a held label can rise too.
//    Held labels are outside the goal, and should stay as they were.
// 2. The user chooses the edit's strength λ (`lam`), from 0 to 1. The best round's picture is the
//    result at the default λ. A lower λ uses a lower level, which `lineSearch` finds by bisection.
//    A higher λ uses a higher level.
//
// This file is a port of `xaidiff/methods/editor.py`. `search.js` and `mirror_editor.js` call it.
//
// `model` is the classifier with its ONNX graphs, and `model.editorLabels` are the indices of the
// labels that its editor has learned. A `Problem` has the picture `x`, the `goal`, the `held`
// labels, and perhaps a `mask` of the pixels that may change. `goal.signs` and `held` have +1
// (yes), -1 (no) or 0 (no wish) for each label. `goal.multilabel` tells whether the labels are
// independent yes-or-no answers, and not competing classes.
import { config } from "./config.js";
import { normals } from "./noise.js";
import { argmax, lerp, mix } from "./numbers.js";
import { beyondDefault, confidenceMargin, lineSearch, unchangedSolution } from "./problem.js";
import { confineToMask } from "./pixels.js";
import { makePruner } from "./pruning.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

/**
 * Returns one sign for each label, as the editor's input. Returns null if the goal needs a label
 * that the editor has not learned. A yes-or-no label that is right already gets 0.
 * @param {Model} model
 * @param {Goal} goal
 * @param {Tensor} logOdds
 */
export function askedSigns(model, goal, logOdds) {
  /** @param {number} label */
  const isLearned = (label) => model.editorLabels.includes(label);
  if (goal.multilabel || goal.signs.includes(1)) {
    const signs = goal.signs.map((sign, label) => {
      const isMetAlready = goal.multilabel && sign * logOdds[label] > 0;
      return isMetAlready ? 0 : sign;
    });
    return signs.every((sign, label) => !sign || isLearned(label)) ? signs : null;
  }
  // The goal names only unwanted classes, so the editor is asked for the likeliest other class.
  const allowed = logOdds.map((value, label) =>
    isLearned(label) && !goal.signs[label] ? value : -Infinity,
  );
  const best = argmax(allowed);
  if (allowed[best] === -Infinity) return null;
  return goal.signs.map((_, label) => Number(label === best));
}

/**
 * Returns the editor's two random inputs: a short "style" vector that varies the look of the edit,
 * and noise for each pixel.
 * @param {Model} model
 * @param {number} seed
 */
export function editorNoise(model, seed) {
  const normal = normals(seed);
  // The style's standard deviation. As with a GAN, a value under 1 gives cleaner pictures.
  const { style_truncation } = config.editor_method;
  const style = normal(config.general.editor_style_size).map((value) => style_truncation * value);
  const [height, width] = model.editorSize;
  return [style, normal(height * width)];
}

/**
 * Edits one label after another, the highest level first. One pass of the editor is asked for at
 * most `top_level`. If a level is higher, a further pass is asked for the remainder, and is blended
 * in with the weight min(remainder, 1).
 * @param {Model} model
 * @param {Pick<Problem, "x" | "mask">} problem
 * @param {Tensor[]} noise
 * @param {number[]} signs
 * @param {number[]} levels
 */
export async function drawWithEditor(model, problem, noise, signs, levels) {
  const { top_level } = config.editor_method;
  const labels = model.editorLabels.filter((label) => signs[label]);
  let image = problem.x;
  for (const label of labels.toSorted((a, b) => levels[b] - levels[a])) {
    /** @param {number} value */
    const onlyForLabel = (value) =>
      model.editorLabels.map((other) => (other === label ? value : 0));
    let level = levels[label];
    let share = 1;
    while (share > 0) {
      const passSigns = onlyForLabel(signs[label]);
      const passLevels = onlyForLabel(Math.min(level, top_level));
      const edited = await model.run("edit", image, passSigns, passLevels, ...noise);
      image = lerp(image, edited, share);
      level -= top_level;
      share = Math.min(level, 1);
    }
  }
  return confineToMask(problem, image);
}

/**
 * How well a round did. `surplus` = min(0, w - m), where w is the lowest log-odds among the wanted
 * answers (`goal.weakest`), and m is the log-odds from which an answer counts as confident
 * (`confidenceMargin`).
 * @typedef {{isMet: boolean, surplus: number, keepsHeld: boolean}} RoundScore
 */

/**
 * Ranks rounds: by meeting the goal, then by confidence, then by keeping the held labels.
 * @param {RoundScore} a
 * @param {RoundScore} b
 */
function isBetterRound(a, b) {
  if (a.isMet !== b.isMet) return a.isMet;
  if (a.surplus !== b.surplus) return a.surplus > b.surplus;
  return a.keepsHeld && !b.keepsHeld;
}

/**
 * Raises the level of each label that falls short, round by round. Resolves to the best round.
 * @param {Model} model
 * @param {Problem} problem
 * @param {Tensor[]} noise
 * @param {number[]} asked The signs from `askedSigns`.
 * @param {OnStep} onStep
 */
async function bestRound(model, problem, noise, asked, onStep) {
  const { goal, held } = problem;
  const { level_steps, top_level } = config.editor_method;
  const confidentLogOdds = confidenceMargin(model, goal);
  const wanted = goal.multilabel ? goal.signs.map((sign, label) => sign + held[label]) : asked;
  const rounds = [];
  let levels = asked.map(Math.abs);
  // Each entry of `level_steps` is one round, and is what a level rises by after that round.
  for (const step of level_steps) {
    const signs = wanted.map((sign, label) => (levels[label] > 0 ? sign : 0));
    const draft = await drawWithEditor(model, problem, noise, signs, levels);
    const prune = await makePruner(model, problem, draft);
    const image = await prune(draft);
    const logOdds = await model.logOdds(image);
    await onStep(image);

    const isMet = goal.isMet(logOdds);
    const surplus = Math.min(goal.weakest(logOdds) - confidentLogOdds, 0);
    const keepsHeld = held.every((sign, label) => sign * logOdds[label] >= 0);
    rounds.push({ isMet, surplus, keepsHeld, levels, signs, prune, image });
    const isPerfect = surplus === 0 && keepsHeld;
    if (isMet && (isPerfect || Math.max(...levels) >= top_level)) break;
    levels = levels.map((level, label) => {
      const fallsShort = wanted[label] * logOdds[label] < confidentLogOdds * Math.abs(asked[label]);
      return fallsShort ? level + step : level;
    });
  }
  return rounds.reduce((best, round) => (isBetterRound(round, best) ? round : best));
}

/**
 * Resolves to a `Solution`, whose `at(lam)` gives the editor's picture for any λ. If no round meets
 * the goal, that picture is `x` unchanged. `onStep` is called with each round's picture.
 * @param {Model} model
 * @param {Problem} problem
 * @param {OnStep} onStep
 * @returns {Promise<Solution>}
 */
export async function editorPath(model, problem, onStep) {
  const { x, goal } = problem;
  const { level_steps, top_level, fade_share, extra_gain } = config.editor_method;
  const { default_lam, editor_lowest_level } = config.general;
  const asked = askedSigns(model, goal, await model.logOdds(x));
  if (!asked) return unchangedSolution(problem);
  const noise = editorNoise(model, problem.seed);
  const best = await bestRound(model, problem, noise, asked, onStep);
  if (!best.isMet) return unchangedSolution(problem);
  // The levels at λ = 1.
  const topLevels = best.levels.map((level, label) =>
    Math.max(level + level_steps[0], top_level * Math.abs(asked[label])),
  );

  /** @param {number[]} levels @param {number} strength The factor on the editor's change. */
  async function draw(levels, strength) {
    const image = await drawWithEditor(model, problem, noise, best.signs, levels);
    return best.prune(lerp(x, image, strength));
  }

  /**
   * Draws the edit part of the way from the editor's lowest level to the best round's.
   * @param {number} share
   */
  function drawShare(share) {
    const levels = best.levels.map((level) => mix(editor_lowest_level, level, share));
    // Below `fade_share`, the edit also fades into the unedited picture.
    return draw(levels, Math.min(1, share / fade_share));
  }

  /** @param {number} lam */
  async function at(lam) {
    if (lam === default_lam) return best.image;
    if (lam < default_lam) return lineSearch(model, problem, drawShare, lam);
    // `further` runs from 0 at the default λ to 1 at λ = 1. The change is also amplified, by up to
    // `extra_gain`, since a higher level alone has less and less effect.
    const further = beyondDefault(lam);
    return draw(lerp(best.levels, topLevels, further), 1 + extra_gain * further);
  }
  return { foundBy: "editor", at };
}
