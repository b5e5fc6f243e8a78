// `methods/problem.py`: what the methods share. Each finds a path, with a picture for each λ.
import { config } from "./constants.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

/**
 * Returns the path of a method that has found nothing.
 * @param {Problem} problem
 * @returns {LamPath}
 */
export const unchanged = ({ x }) => ({ foundBy: null, at: async () => x });

/**
 * Returns the log-odds at which the classifier's answer counts as confident.
 * @param {Model} model
 * @param {Goal} goal
 */
export const confidenceMargin = (model, goal) =>
  Math.min(config.line_search.confidence_margin, model.typicalFor(goal) / 4);

/**
 * Returns how far λ lies on the way from its default to 1, or 0 if it is below the default.
 * @param {number} lam
 */
export function beyondDefault(lam) {
  return Math.max(0, (lam - config.general.default_lam) / (1 - config.general.default_lam));
}

/**
 * Resolves to the picture for a λ below the default. The goal's log-odds rise evenly with λ, and
 * cross 0 at half the default.
 * @param {Model} model
 * @param {Problem} problem
 * @param {(share: number) => Promise<Tensor>} draw Draws a share of the default's edit.
 * @param {number} lam
 */
export async function partWay(model, { x, goal }, draw, lam) {
  if (lam === 0) return x;
  /** @param {Tensor} image */
  const logOdds = async (image) => goal.weakest(await model.margins(image));
  let below = { share: 0, image: x };
  let above = { share: 1, image: await draw(1) };
  const progress = (2 * lam) / config.general.default_lam - 1; // from -1 to 1
  const wanted = Math.abs(progress) * (await logOdds(progress > 0 ? above.image : x));
  for (let halving = 0; halving < config.line_search.bisections; halving++) {
    const share = (below.share + above.share) / 2;
    const image = await draw(share);
    if ((await logOdds(image)) >= wanted) above = { share, image };
    else below = { share, image };
  }
  // In the first half, the picture must not cross the boundary yet.
  const mayGoAbove = progress >= 0 || (await logOdds(above.image)) < 0;
  return mayGoAbove ? above.image : below.image;
}
