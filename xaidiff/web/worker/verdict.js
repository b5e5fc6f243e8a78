// Decides whether an example that has won its target is a robust change of the picture, or only
// fools the classifier. `scorer.js` takes the measurements, and this file applies the thresholds.
// It follows `verdict_on_change` in `xaidiff/metrics/verdict.py`.
import * as words from "./words.js";
import { config } from "./config.js";
import { formatFixed } from "./numbers.js";

/**
 * What was measured of the change from a picture to an example. Grey levels run from 0 to 255.
 * @typedef {object} MeasuredChange
 * @property {number} survived How many of the robustness checks (a blur, JPEG, two small turns and
 *   noise) the new label survived.
 * @property {number} fidelityRise How much less likely the diffusion prior finds the example, in
 *   bits per dimension.
 * @property {number} meanChange The pixels' mean change, in grey levels.
 * @property {number} largestChange Their largest change, in grey levels.
 * @property {boolean} isTooFar Whether the example is about as far away as an unrelated picture.
 * @property {boolean} isVisibleShape Whether the change is bold and survives a slight blur.
 */

/**
 * Returns the verdict, with its reason in words.
 * @param {MeasuredChange} change
 */
export function verdictOnChange(change) {
  const { survived, fidelityRise, meanChange, largestChange } = change;
  const { fragile_from, genuine_from, free_rise, rise_per_level, faint_change } = config.verdict;
  // The keys are the placeholders of the sentences in `xaidiff/utils/words.json`.
  const values = {
    survived,
    checks: config.general.checks,
    boldest: largestChange,
    rise: formatFixed(fidelityRise, 2),
    moved: formatFixed(meanChange, 1),
  };
  if (change.isTooFar) return words.verdict("too_far", "why", values);
  if (survived < fragile_from) return words.verdict("fools", "why", values);

  // A shape that the prior has never seen is unlikely too, but it is no adversarial noise.
  const isUnlikely = fidelityRise > free_rise + rise_per_level * meanChange;
  if (isUnlikely && !change.isVisibleShape) return words.verdict("fools", "why_rise", values);

  const isFaint = meanChange < faint_change && largestChange < config.general.visible_change;
  if (isFaint) return words.verdict("fools", "why_faint", values);
  return words.verdict(survived >= genuine_from ? "genuine" : "fragile", "why", values);
}
