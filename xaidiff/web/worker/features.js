// Finds a counterfactual for a face: the fewest and smallest changes that make the classifier give
// the wanted labels (the goal). An edit is an amount for each "feature", a named change such as a
// smile or a beard.
//
// `feature_search.js` does the greedy search, on quick drafts. This file checks its result on the
// exact picture, and spreads it over λ (`lam`), the strength that the user chooses. At 0 the
// picture is unchanged, at the default λ it has the edit that was `found`, and at 1 the `boldest`
// one.
//
// Held labels are those outside the goal, which should stay as they are. It follows
// `xaidiff/methods/features.py`. `search.js` and `mirror_features.js` call it.
import { config } from "./config.js";
import { interpolateEdit, isEmpty, withAmount, noEdit } from "./face_renderer.js";
import { FeatureSearch } from "./feature_search.js";
import { clamp, maxBy, mix } from "./numbers.js";
import { beyondDefault, lineSearch, unchangedSolution } from "./problem.js";

/** @import { Model } from "./model.js" */

/**
 * Returns the edit for λ = 1. A change that is being undone stops at 0.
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
 * Resolves to the smallest edit whose exact picture wins the goal, or to null.
 * @param {FeatureSearch} search
 * @param {OnStep} onStep
 */
async function smallestEdit(search, onStep) {
  const { chosen, edit: greedy } = await search.choose(onStep);
  await search.releaseLostLabels(greedy);
  let eased = greedy;
  for (const step of chosen.toReversed()) {
    eased = await search.ease(eased, step, step === chosen[0]);
  }

  // The search saw only drafts. If the exact picture falls short, more of each step is taken.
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
 * goal cannot be met while the held labels stay, they count for less in the next try.
 * @param {Model} model
 * @param {FaceProblem} problem
 * @param {OnStep} onStep
 * @returns {Promise<FoundEdits | null>}
 */
export async function findEdits(model, problem, onStep = () => {}) {
  const { face, x, held, style } = problem;
  const existing = face.editOf(x); // an affirmative starts from the counterfactual's edit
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
 * Resolves to the picture for each λ, or to the unchanged one if no edit meets the goal.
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
      return face.picture(interpolateEdit(found, boldest, beyondDefault(lam)));
    }
    /** @param {number} share */
    const drawShare = (share) => face.picture(interpolateEdit(start, found, share));
    return lineSearch(model, problem, drawShare, lam);
  }
  return { foundBy: "features", at };
}
