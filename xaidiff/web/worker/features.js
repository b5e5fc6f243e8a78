// `methods/features.py`: the fewest and smallest changes of a face's features that win a goal.
import { config } from "./constants.js";
import { between, isEmpty, moved, noEdit } from "./face_renderer.js";
import { FeatureSearch } from "./feature_search.js";
import { clamp, maxBy } from "./numbers.js";
import { beyondDefault, partWay, unchanged } from "./paths.js";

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
    return clamp(first + config.features.boldest * (found.amounts[feature] - first), low, high);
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
    eased = await search.eased(eased, step, step === chosen[0]);
  }

  // The search saw only drafts. If the exact picture falls short, more of each step is taken.
  const whole = chosen.reduce((edit, { feature, end }) => moved(edit, feature, end), search.start);
  const checked = [];
  for (const edit of [eased, between(eased, whole, 0.4), whole]) {
    const lacking = Math.max(...search.needs(await search.exact(edit)));
    checked.push({ edit, lacking });
    if (lacking < search.wanted / 2) break;
  }
  const best = maxBy(checked, ({ lacking }) => -lacking).edit;
  for (const share of [0, 0.5, 1]) {
    const edit = between(best, boldestOf(search, best), share);
    if (search.goal.met(await search.exact(edit))) return edit;
  }
  return null;
}

/**
 * Resolves to null if no edit wins the goal.
 * @param {Model} model
 * @param {FaceProblem} problem
 * @param {OnStep} onStep
 * @returns {Promise<FoundEdits | null>}
 */
export async function findEdits(model, problem, onStep = () => {}) {
  const { face, x, held, style } = problem;
  const known = face.editOf(x); // an affirmative starts from the counterfactual's edit
  const start = known && !isEmpty(known) ? known : noEdit(style);
  const heldWeights = held.some(Boolean) ? config.features.held_weights : [0];
  for (const heldWeight of heldWeights) {
    const search = await FeatureSearch.of(model, problem, start, heldWeight);
    const found = await smallestEdit(search, onStep);
    if (found) return { start, found, boldest: boldestOf(search, found) };
  }
  return null;
}

/**
 * @param {Model} model
 * @param {FaceProblem} problem
 * @param {OnStep} onStep
 * @returns {Promise<LamPath>}
 */
export async function featuresPath(model, problem, onStep) {
  const edits = await findEdits(model, problem, onStep);
  if (!edits) return unchanged(problem);
  const { start, found, boldest } = edits;
  const { face } = problem;

  /** @param {number} lam */
  function at(lam) {
    if (lam >= config.general.default_lam) {
      return face.picture(between(found, boldest, beyondDefault(lam)));
    }
    return partWay(model, problem, (share) => face.picture(between(start, found, share)), lam);
  }
  return { foundBy: "features", at };
}
