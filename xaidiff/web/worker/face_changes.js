// `metrics/changes.py` and `faces/words.py`: what each changed feature earned, and its name.
import * as words from "./words.js";
import { config } from "./constants.js";
import { fail } from "./errors.js";
import { isEmpty, moved } from "./face_renderer.js";
import { sum } from "./numbers.js";

/** @import { FaceView } from "./face_view.js" */
/** @import { Goal } from "./goal.js" */

/** @param {FaceView} view @param {Goal} goal @param {Tensor} picture */
async function logOdds(view, goal, picture) {
  return sum(goal.odds(await view.model.margins(picture)));
}

/** @param {FaceView} view @param {Tensor} picture */
function knownEdit(view, picture) {
  return view.editOf(picture) ?? fail("This picture was not drawn from a face's features.");
}

/**
 * Resolves to the features that differ between two pictures, best first. Each has the log-odds that
 * the goal loses when that one alone is undone.
 * @param {FaceView} view
 * @param {Goal} goal
 * @param {Tensor} startPicture
 * @param {Tensor} picture
 * @returns {Promise<FeatureChange[]>}
 */
export async function changesBetween(view, goal, startPicture, picture) {
  const start = knownEdit(view, startPicture);
  const end = knownEdit(view, picture);
  const whole = await logOdds(view, goal, picture);
  const changes = [];
  for (const [index, feature] of config.features.NAMES.entries()) {
    const amount = end.amounts[index] - start.amounts[index];
    if (!amount) continue;
    const undone = await view.picture(moved(end, index, start.amounts[index]));
    changes.push({ feature, amount, log_odds: whole - (await logOdds(view, goal, undone)) });
  }
  return changes.sort((a, b) => b.log_odds - a.log_odds);
}

/** @param {FeatureChange} change @param {boolean} holdsLabels */
function phraseFor({ feature, amount, log_odds }, holdsLabels) {
  const { NAMES, WORDS } = config.features;
  const [less, more] = WORDS[NAMES.indexOf(feature)];
  const change = amount > 0 ? more : less;
  if (holdsLabels && log_odds <= 0) return words.phrase("holding", { change });
  const isSlight = Math.abs(amount) < config.face_words.slight_amount && feature !== "eyeglasses";
  return isSlight ? words.phrase("slight", { change }) : change;
}

/**
 * Returns one sentence that names the changes in their order, or "" if there are none.
 * @param {FeatureChange[]} changes
 * @param {boolean} holdsLabels Whether a change may be there only to keep another label.
 */
export function describeChanges(changes, holdsLabels) {
  const phrases = changes.map((change) => phraseFor(change, holdsLabels));
  const last = phrases.pop();
  if (!last) return "";
  const text = phrases.length ? `${phrases.join(", ")} and ${last}` : last;
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}

/**
 * Resolves to the `changes`, the `summary` and the `style` of an example.
 * @param {FaceView} view
 * @param {Goal} goal
 * @param {Tensor} startPicture
 * @param {Tensor} picture
 * @param {boolean} holdsLabels Whether a change may be there only to keep another label.
 * @returns {Promise<Why>}
 */
export async function inWords(view, goal, startPicture, picture, holdsLabels) {
  const changes = await changesBetween(view, goal, startPicture, picture);
  const edit = knownEdit(view, picture);
  const text = describeChanges(changes, holdsLabels);
  const summary = isEmpty(edit) ? words.phrase("photo_again", { summary: text }) : text;
  return { changes, summary, style: edit.style };
}

/**
 * Resolves to whether other surroundings move the answer about as far as the edit does.
 * @param {FaceView} view
 * @param {Goal} goal
 * @param {Tensor} edited
 */
export async function restsOnSurroundings(view, goal, edited) {
  const own = await logOdds(view, goal, view.x);
  const gained = (await logOdds(view, goal, edited)) - own;
  const least = Math.max(
    config.surroundings.min_swing,
    config.surroundings.min_gain_share * gained,
  );
  for (const picture of await view.inOtherSurroundings(knownEdit(view, edited).style)) {
    if (Math.abs((await logOdds(view, goal, picture)) - own) >= least) return true;
  }
  return false;
}
