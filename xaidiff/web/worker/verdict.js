// xaidiff explains a classifier with an "example": an edited picture that gets another label, the
// target. This file gives the verdict on an example that does get its target: whether the edit is a
// robust change of the picture, or only fools the classifier as adversarial noise does. `scorer.js`
// takes the measurements, and this file applies the thresholds, following `verdict_on_change` in
// `xaidiff/metrics/verdict.py`.
import * as words from "./words.js";
import { config } from "./config.js";
import { formatFixed } from "./numbers.js";

/**
 * What was measured of the change from a picture to an example. Grey levels run from 0 to 255.
 * @typedef {object} MeasuredChange
 * @property {number} survived How many of the robustness checks (a blur, JPEG, two small rotations
 *   and noise) the new label survived.
 * @property {number} fidelityRise How much less likely the example is than the picture before the
 *   edit, in bits per dimension. The likelihood comes from the "prior", a diffusion model of such
 *   pictures.
 * @property {number} meanChange The pixels' mean change, in grey levels.
 * @property {number} largestChange Their largest change, in grey levels.
 * @property {boolean} isTooFar Whether the example is about as far away as an unrelated picture.
 * @property {boolean} isVisibleShape Whether the change is large enough to see, and survives a
 *   slight blur.
 */

/**
 * Returns the verdict, with its reason in words. `words.verdict` takes the kind of verdict, the
 * name of the sentence that gives the reason, and the values to fill into that sentence.
 * @param {MeasuredChange} change
 */
export function verdictOnChange(change) {
  const { survived, fidelityRise, meanChange, largestChange } = change;
  // A change is robust ("genuine") if it survives `genuine_from` checks, and "fragile" if it
  // survives only `fragile_from`. `free_rise` and `rise_per_level` give the allowed `fidelityRise`.
  // If the mean change is under `faint_change`, some pixel must change by `visible_change` grey
  // levels.
  const { fragile_from, genuine_from, free_rise, rise_per_level, faint_change } = config.verdict;
  // The keys are the placeholders of the sentences in `xaidiff/utils/words.json`. `checks` is the
  // total number of robustness checks.
  const values = {
    survived,
    checks: config.general.checks,
    boldest: largestChange,
    rise: formatFixed(fidelityRise, 2),
    moved: formatFixed(meanChange, 1),
  };
  if (change.isTooFar) return words.verdict("too_far", "why", values);
  if (survived < fragile_from) return words.verdict("fools", "why", values);

  // Adversarial noise makes a picture unlikely. So does a real shape that the prior has never seen,
  // which is why a visible shape is exempt from this test.
  const isUnlikely = fidelityRise > free_rise + rise_per_level * meanChange;
  if (isUnlikely && !change.isVisibleShape) return words.verdict("fools", "why_rise", values);

  const isFaint = meanChange < faint_change && largestChange < config.general.visible_change;
  if (isFaint) return words.verdict("fools", "why_faint", values);
  return words.verdict(survived >= genuine_from ? "genuine" : "fragile", "why", values);
}
