// Decides whether the "mirror", the page's live camera view, shows its edit. The edit, such as an
// added smile, is needed only while the classifier does not give the unedited frame the target
// label, which is the label that the user wants. `mirror.js` calls `update` for each frame, and
// then reads `isOn`. Python has no counterpart of this file.
//
// A face near the classifier's decision boundary, such as one with a half smile, crosses the
// boundary many times a second. So the edit comes on as soon as the target is missed, but goes off
// only once the target has been clearly met for a while.
import { mix } from "./numbers.js";

const CLEARLY_MET = 2; // log-odds
const FRAMES_BEFORE_OFF = 48;
const NEW_ANSWER_SHARE = 0.5; // the weight of a new answer in the running mean of the log-odds

export class EditSwitch {
  isOn = false;

  /** The running mean of the target's log-odds. @type {number | null} */
  #meanLogOdds = null;
  #clearFrames = 0;
  #clearlyMet;

  /** @param {number} typical The typical log-odds of real pictures that meet the target. */
  constructor(typical) {
    // A classifier that is never confident must be able to switch the edit off too.
    this.#clearlyMet = Math.max(0, Math.min(CLEARLY_MET, typical / 2));
  }

  /**
   * Call it once for each frame that shows a face.
   * @param {number} logOdds The latest log-odds of the target, on the camera's own picture.
   * @param {boolean} isNew Whether they were computed for this frame, and not for an earlier one.
   */
  update(logOdds, isNew) {
    if (this.#meanLogOdds === null) this.#meanLogOdds = logOdds;
    else if (isNew) this.#meanLogOdds = mix(this.#meanLogOdds, logOdds, NEW_ANSWER_SHARE);
    this.#clearFrames = this.#meanLogOdds > this.#clearlyMet ? this.#clearFrames + 1 : 0;
    if (this.#meanLogOdds <= 0) this.isOn = true;
    else if (this.#clearFrames >= FRAMES_BEFORE_OFF) this.isOn = false;
  }
}
