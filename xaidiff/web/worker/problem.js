// Functions shared by the methods that explain a classifier by editing a picture until its answer
// changes. This file follows `xaidiff/methods/problem.py`.
//
// A method gets a `Problem`: a picture `x`, and a goal, the labels that the classifier should give
// it. It returns a `Solution`: its `at(lam)` gives a picture for each λ (`lam`), from 0 (stay close
// to `x`) to 1 (convince the classifier). The method searches only for the edit at the default λ,
// and these functions derive the pictures for the other λ from that edit.
//
// A solution's `foundBy` names the method. `model` runs the classifier. "The goal's log-odds" are
// the lowest log-odds among the goal's labels, each taken toward the yes or no that the goal wants
// for it (`goal.weakest`). `config` holds tuning constants.
import { config } from "./config.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

/**
 * Returns the solution of a method that has found nothing.
 * @param {Problem} problem
 * @returns {Solution}
 */
export const unchangedSolution = ({ x }) => ({ foundBy: null, at: async () => x });

/**
 * Returns the log-odds at which the classifier's answer counts as confident. That is
 * `confidence_margin`, unless the classifier gives low log-odds even to real pictures with the
 * wanted labels. It is then the fraction `typical_share` of those typical log-odds.
 * @param {Model} model
 * @param {Goal} goal
 */
export function confidenceMargin(model, goal) {
  const { confidence_margin, typical_share } = config.line_search;
  return Math.min(confidence_margin, typical_share * model.typicalLogOdds(goal));
}

/**
 * Returns how far λ lies on the way from its default to 1, or 0 if it is below the default.
 * @param {number} lam
 */
export function beyondDefault(lam) {
  return Math.max(0, (lam - config.general.default_lam) / (1 - config.general.default_lam));
}

/**
 * Resolves to the picture for a λ below the default, by bisection on the fraction of the edit that
 * is applied to `x`. The log-odds to reach are piecewise linear in λ. They are those of `x` at
 * λ = 0, zero at half the default λ, and those of the whole edit at the default λ.
 * @param {Model} model
 * @param {Problem} problem
 * @param {(share: number) => Promise<Tensor>} draw Applies a fraction of the whole edit to `x`.
 * @param {number} lam
 */
export async function lineSearch(model, { x, goal }, draw, lam) {
  if (lam === 0) return x;
  /** @param {Tensor} image */
  const goalLogOdds = async (image) => goal.weakest(await model.logOdds(image));
  let below = { share: 0, image: x };
  let above = { share: 1, image: await draw(1) };
  const progress = (2 * lam) / config.general.default_lam - 1; // from -1 to 1
  const nearerEnd = progress > 0 ? above.image : x;
  const wanted = Math.abs(progress) * (await goalLogOdds(nearerEnd));
  for (let halving = 0; halving < config.line_search.bisections; halving++) {
    const share = (below.share + above.share) / 2;
    const image = await draw(share);
    if ((await goalLogOdds(image)) >= wanted) above = { share, image };
    else below = { share, image };
  }
  // Below half the default λ, the picture must not cross the decision boundary yet.
  const mayGoAbove = progress >= 0 || (await goalLogOdds(above.image)) < 0;
  return mayGoAbove ? above.image : below.image;
}
