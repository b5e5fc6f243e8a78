// Finds a counterfactual for a face: the fewest and smallest changes that make the classifier give
// the wanted labels (the goal). An edit is an amount for each "feature", a named change such as a
// smile or a beard.
//
// `feature_search.js` does the greedy search, on drafts: quick drawings at the classifier's own
// size. This file checks the search's result on the exact picture, which is drawn larger and then
// shrunk. It then gives a picture for every λ (`lam`), from 0 to 1, by which the user chooses how
// strong the edit is. At λ = 0 the picture has the edit that the search began from (`start`), which
// is usually no change. At the default λ it has the edit that was `found`, and at λ = 1 it has an
// exaggerated version, the `boldest` edit.
//
// Held labels are those outside the goal, which should stay as they are. This file is a port of
// `xaidiff/methods/features.py`. `search.js` and `mirror_features.js` (for a live camera) call it.
//
// `model` runs the classifier. A `FaceProblem` has the picture `x`, the `goal`, the `held` labels,
// and the `style`: a number that picks among the ways to draw a feature, such as the shapes of
// eyeglasses. Its `face` draws an edit's exact picture (`face.picture`), and tells which edit it
// drew in a picture (`face.editOf`). `config` holds the tuning constants.
import { config } from "./config.js";
import { interpolateEdit, isEmpty, withAmount, noEdit } from "./face_renderer.js";
import { FeatureSearch } from "./feature_search.js";
import { clamp, maxBy, mix } from "./numbers.js";
import { beyondDefault, lineSearch, unchangedSolution } from "./problem.js";

/** @import { Model } from "./model.js" */

/**
 * Returns the edit for λ = 1: the change from `start` to `found` times the factor `boldest`, within
 * each feature's realistic `limits`. A feature of `start` that is being undone stops at 0.
 * @param {FeatureSearch} search
 * @param {Edit} found
 * @returns {Edit}
 */
function boldestOf({ start, limits }, found) {
  const amounts = start.amounts.map((first, feature) => {
    const [low, high] = first ? [Math.min(first, 0), Math.max(first, 0)] : limits[feature];
    const amount = mix(first, found.amounts[feature], config.features.boldest);
    return clamp(amount, low, high);
  });
  return { amounts, style: found.style };
}

/**
 * Resolves to the smallest edit whose exact picture meets the goal, or to null.
 * @param {FeatureSearch} search
 * @param {OnStep} onStep
 */
async function smallestEdit(search, onStep) {
  // Each chosen step moves one `feature` to the amount `end`. `onStep` gets the draft after each.
  const { chosen, edit: greedy } = await search.choose(onStep);
  // Stop holding the labels that have flipped anyway. Then reduce ("ease") each step as far as the
  // goal allows, the last step first.
  await search.releaseLostLabels(greedy);
  let eased = greedy;
  for (const step of chosen.toReversed()) {
    eased = await search.ease(eased, step, step === chosen[0]);
  }

  // The search saw only drafts. If the exact picture falls short, the fraction `restored_share` of
  // what was eased is put back, and then all of it. The search aims at the log-odds `wanted`, and
  // `needs` gives how far each label of the goal falls short of them. An edit is accepted once the
  // largest shortfall is under the fraction `accepted_lack` of `wanted`.
  const whole = chosen.reduce(
    (edit, { feature, end }) => withAmount(edit, feature, end),
    search.start,
  );
  const { restored_share, accepted_lack } = config.features;
  const checked = [];
  for (const edit of [eased, interpolateEdit(eased, whole, restored_share), whole]) {
    const logOdds = await search.exact(edit);
    const lacking = Math.max(...search.needs(logOdds));
    checked.push({ edit, lacking });
    if (lacking < accepted_lack * search.wanted) break;
  }
  const best = maxBy(checked, ({ lacking }) => -lacking).edit;
  for (const share of [0, 0.5, 1]) {
    const edit = interpolateEdit(best, boldestOf(search, best), share);
    if (search.goal.isMet(await search.exact(edit))) return edit;
  }
  return null;
}

/**
 * Resolves to the edits for λ = 0, the default and 1, or to null if no edit meets the goal. If the
 * goal cannot be met while the held labels stay, the search is repeated with a lower weight on the
 * held labels.
 * @param {Model} model
 * @param {FaceProblem} problem
 * @param {OnStep} onStep
 * @returns {Promise<FoundEdits | null>}
 */
export async function findEdits(model, problem, onStep = () => {}) {
  const { face, x, held, style } = problem;
  // This is not empty if `x` is itself a counterfactual, and the goal is the photo's own labels.
  const existing = face.editOf(x);
  const start = existing && !isEmpty(existing) ? existing : noEdit(style);
  const heldWeights = held.some(Boolean) ? config.features.held_weights : [0];
  for (const heldWeight of heldWeights) {
    const search = await FeatureSearch.of(model, problem, start, heldWeight);
    const found = await smallestEdit(search, onStep);
    if (found) return { start, found, boldest: boldestOf(search, found) };
  }
  return null;
}

/**
 * Resolves to a `Solution`, whose `at(lam)` gives the picture for any λ. If no edit meets the goal,
 * that picture is the unchanged one.
 * @param {Model} model
 * @param {FaceProblem} problem
 * @param {OnStep} onStep
 * @returns {Promise<Solution>}
 */
export async function featuresPath(model, problem, onStep) {
  const edits = await findEdits(model, problem, onStep);
  if (!edits) return unchangedSolution(problem);
  const { start, found, boldest } = edits;
  const { face } = problem;

  /** @param {number} lam */
  function at(lam) {
    if (lam >= config.general.default_lam) {
      // `beyondDefault` runs from 0 at the default λ to 1 at λ = 1.
      return face.picture(interpolateEdit(found, boldest, beyondDefault(lam)));
    }
    /** @param {number} share */
    const drawShare = (share) => face.picture(interpolateEdit(start, found, share));
    // Bisects for the fraction of the edit that reaches certain log-odds. Those rise with λ, and
    // cross the decision boundary at half the default λ.
    return lineSearch(model, problem, drawShare, lam);
  }
  return { foundBy: "features", at };
}
