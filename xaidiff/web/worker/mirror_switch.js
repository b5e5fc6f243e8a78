// Decides whether the mirror shows its edit.
//
// A face near the classifier's boundary, such as a half smile, crosses it many times a second. So
// the edit comes on as soon as the target is missed, but goes off only once the target has been
// clearly met for a while.
import { mix } from "./numbers.js";

const CLEARLY_MET = 2; // log-odds
const FRAMES_BEFORE_OFF = 48;
const NEW_ANSWER_SHARE = 0.5; // in the running mean of the log-odds

export class EditSwitch {
  isOn = false;

  /** The running mean of the target's log-odds. @type {number | null} */
  #odds = null;
  #clearFrames = 0;
  #clearlyMet;

  /** @param {number} typical The log-odds of real pictures that meet the target. */
  constructor(typical) {
    // A classifier that is never confident must be able to switch the edit off too.
    this.#clearlyMet = Math.max(0, Math.min(CLEARLY_MET, typical / 2));
  }

  /**
   * Call it once for each frame that shows a face.
   * @param {number} odds The latest log-odds of the target, on the camera's own picture.
   * @param {boolean} isNew Whether they are of this frame.
   */
  update(odds, isNew) {
    if (this.#odds === null) this.#odds = odds;
    else if (isNew) this.#odds = mix(this.#odds, odds, NEW_ANSWER_SHARE);
    this.#clearFrames = this.#odds > this.#clearlyMet ? this.#clearFrames + 1 : 0;
    if (this.#odds <= 0) this.isOn = true;
    else if (this.#clearFrames >= FRAMES_BEFORE_OFF) this.isOn = false;
  }
}
