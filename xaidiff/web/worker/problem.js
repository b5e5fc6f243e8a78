// What the methods that find an edit share. It follows `xaidiff/methods/problem.py`.
//
// A method gets a `Problem`: a picture `x`, and a goal, the labels that the classifier should give
// it. It returns a `Solution`: a picture for each λ (`lam`), from 0 (stay close to `x`) to 1
// (convince the classifier). The method searches only for the edit at the default λ, and these
// functions place the other λ around it.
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
 * Returns the log-odds at which the classifier's answer counts as confident. A classifier that
 * gives even real pictures low log-odds is asked for less.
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
 * Resolves to the picture for a λ below the default, by bisection. The goal's log-odds rise evenly
 * with λ from those of `x` to 0 at half the default, and from there to those of the whole edit.
 * @param {Model} model
 * @param {Problem} problem
 * @param {(share: number) => Promise<Tensor>} draw Draws a share of the default's edit.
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
  // In the first half, the picture must not cross the boundary yet.
  const mayGoAbove = progress >= 0 || (await goalLogOdds(above.image)) < 0;
  return mayGoAbove ? above.image : below.image;
}
