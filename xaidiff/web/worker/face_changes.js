// Says what an edit of a face has changed, and how much each change mattered to the classifier.
//
// An edit has a signed amount for each "feature", a named change such as a smile or a beard. It
// also has a `style`: the number of a variant of what is drawn, such as the shape of eyeglasses.
// The goal is the labels that the classifier should give the edited picture.
//
// This file is a port of `xaidiff/metrics/changes.py` and `xaidiff/faces/words.py`, and `config`
// holds the constants of that Python code. `result_builder.js` and `search.js` call this file.
//
// `view`, a `FaceView`, draws edits of one face at the classifier's input size (`view.picture`). It
// remembers which edit each of those pictures shows (`view.editOf`). `view.x` is the unedited
// picture, and `view.model` runs the classifier. `words.phrase` fills in a named text template.
import * as words from "./words.js";
import { config } from "./config.js";
import { fail } from "./errors.js";
import { isEmpty, withAmount } from "./face_renderer.js";
import { sum } from "./numbers.js";

/** @import { FaceView } from "./face_view.js" */
/** @import { Goal } from "./goal.js" */

/**
 * Resolves to the log-odds of the wanted answers for a picture, summed over the goal's labels.
 * @param {FaceView} view
 * @param {Goal} goal
 * @param {Tensor} picture
 */
async function goalLogOdds(view, goal, picture) {
  return sum(goal.signedLogOdds(await view.model.logOdds(picture)));
}

/** @param {FaceView} view @param {Tensor} picture */
function knownEdit(view, picture) {
  return view.editOf(picture) ?? fail("This picture was not drawn from a face's features.");
}

/**
 * Resolves to the features that differ between two pictures, the most important first. Each feature
 * comes with the change in its amount, and with the log-odds that the goal loses when only this
 * feature is undone.
 * @param {FaceView} view
 * @param {Goal} goal
 * @param {Tensor} startPicture
 * @param {Tensor} picture
 * @returns {Promise<FeatureChange[]>}
 */
export async function changesBetween(view, goal, startPicture, picture) {
  const start = knownEdit(view, startPicture);
  const end = knownEdit(view, picture);
  const whole = await goalLogOdds(view, goal, picture);
  const changes = [];
  for (const [index, feature] of config.features.names.entries()) {
    const amount = end.amounts[index] - start.amounts[index];
    if (!amount) continue;
    const undone = await view.picture(withAmount(end, index, start.amounts[index]));
    const withoutIt = await goalLogOdds(view, goal, undone);
    changes.push({ feature, amount, log_odds: whole - withoutIt });
  }
  return changes.sort((a, b) => b.log_odds - a.log_odds);
}

/**
 * Returns the words for one change, such as "a wider smile". If the labels outside the goal must
 * keep their answers (`holdsLabels`), a change that did not help the goal is there only to keep
 * those answers. Its words then end in "(to hold the other labels)".
 * @param {FeatureChange} change
 * @param {boolean} holdsLabels
 */
function phraseFor({ feature, amount, log_odds }, holdsLabels) {
  const { names, phrases } = config.features;
  const [less, more] = phrases[names.indexOf(feature)];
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
 * Describes how `picture` differs from `startPicture`, for the page to show with that picture.
 * Resolves to a `Why`: the list of `changes`, their `summary` in one sentence, and the edit's
 * style.
 * @param {FaceView} view
 * @param {Goal} goal
 * @param {Tensor} startPicture
 * @param {Tensor} picture
 * @param {boolean} holdsLabels Whether a change may be there only to keep another label.
 * @returns {Promise<Why>}
 */
export async function describeExample(view, goal, startPicture, picture, holdsLabels) {
  const changes = await changesBetween(view, goal, startPicture, picture);
  const edit = knownEdit(view, picture);
  const text = describeChanges(changes, holdsLabels);
  // If the changes undo an earlier edit completely, the summary adds "That gives the photo itself
  // again."
  const summary = isEmpty(edit) ? words.phrase("photo_again", { summary: text }) : text;
  return { changes, summary, style: edit.style };
}

/**
 * Resolves to whether the classifier's answer also depends on something outside the face. The test
 * puts the unedited face on other backgrounds. It is positive if one of them changes the goal's
 * log-odds by at least max(min_swing, min_gain_share * the log-odds that the edit gained).
 * @param {FaceView} view
 * @param {Goal} goal
 * @param {Tensor} edited
 */
export async function restsOnSurroundings(view, goal, edited) {
  const original = await goalLogOdds(view, goal, view.x);
  const gained = (await goalLogOdds(view, goal, edited)) - original;
  const { min_swing, min_gain_share } = config.surroundings;
  const threshold = Math.max(min_swing, min_gain_share * gained);
  const { style } = knownEdit(view, edited);
  for (const picture of await view.inOtherSurroundings(style)) {
    const swing = (await goalLogOdds(view, goal, picture)) - original;
    if (Math.abs(swing) >= threshold) return true;
  }
  return false;
}
