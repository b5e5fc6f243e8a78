// Chooses the camera frame that the button "Freeze and explain" takes as the picture to explain.
//
// The mirror, in `mirror.js`, is the live camera view of xaidiff's web page. It edits each frame
// toward the target, which is the answer that the visitor wants from the classifier, such as
// "smiling=yes". The mirror goes on showing its edit while a face is near the classifier's decision
// boundary, as with a half smile. So the classifier may already give the target's answer for the
// last unedited frame, which then "meets" the target and leaves nothing to explain. For that case,
// this module remembers a few frames that missed the target, and takes the one with the lowest
// log-odds of the target.
//
// `LocalModels` calls the worker: the Web Worker that runs the networks in this browser. Its action
// "look" classifies a picture, and returns a `Seen` with the probabilities. The `Session` holds the
// page's state: its `model` describes the classifier, and its `request` has the visitor's settings.

import { fileOf } from "./camera.js";
import { isMet } from "./targets.js";
/** @import { Session } from "./session.js" */

const REMEMBERED = 8; // how many of the latest frames that missed the target are kept

/**
 * @typedef {object} Still One frame of the camera, with no edit.
 * @property {ImageData} image
 * @property {number[] | null} centre The x and y of the face that the mirror followed.
 * @property {number | null} odds The target's log-odds, if the classifier was asked.
 * @property {ImageData | null} input The crop that the classifier was given.
 */

/**
 * Returns the number, from 1, of the face whose centre is nearest to a point.
 * @param {number[][]} centres
 * @param {number[]} centre
 */
function nearestFace(centres, [x, y]) {
  const distances = centres.map((other) => Math.hypot(other[0] - x, other[1] - y));
  return distances.indexOf(Math.min(...distances)) + 1;
}

/**
 * Classifies a frame as if it were an uploaded photo. Resolves to its file, the number of the face
 * that the mirror followed, and whether that face already gets any of the target's answers.
 * @param {Still} still
 * @param {Session} session
 * @param {LocalModels} local
 */
async function classifyAsPhoto({ image, centre }, { model, request }, local) {
  const file = await fileOf(image, "mirror.png");
  // `photo` is the name by which the worker tells pictures apart. `align` lets the worker find and
  // align a face. With `face` at 0, the worker picks which face.
  const picture = { model: model.name, file, photo: `${Math.random()}`, align: true, face: 0 };
  /** @type {Seen & {centres: number[][]}} The worker also says where each face is. */
  let seen = await local.call("look", picture);
  const face = centre && seen.centres.length > 1 ? nearestFace(seen.centres, centre) : 0;
  if (face > 1) seen = await local.call("look", { ...picture, face });
  const { probabilities } = seen;
  const meetsTarget = request.target.some((value) => isMet(model, value, probabilities));
  return { file, face, meetsTarget };
}

/** The camera's latest frame, and the latest ones that missed the target. */
export class RecentFrames {
  /** @type {Still[]} */
  #missed = [];
  /** @type {Still | null} */
  #latest = null;
  #target = "";

  /**
   * Records a frame. A new target clears the earlier misses.
   * @param {Still} still
   * @param {string[]} target
   */
  add(still, target) {
    if (`${target}` !== this.#target) this.#missed = [];
    this.#target = `${target}`;
    this.#latest = still;
    if ((still.odds ?? 0) < 0) this.#missed = [...this.#missed, still].slice(-REMEMBERED);
  }

  clear() {
    this.#missed = [];
    this.#latest = null;
  }

  /**
   * Resolves to the file and the face to explain.
   * @param {Session} session
   * @param {LocalModels} local
   * @returns {Promise<{file: File, face: number}>}
   */
  async choose(session, local) {
    if (!this.#latest) throw new Error("No face is in view.");
    const latest = await classifyAsPhoto(this.#latest, session, local);
    const [clearest] = this.#missed.toSorted((a, b) => (a.odds ?? 0) - (b.odds ?? 0));
    if (!latest.meetsTarget || !clearest?.input) return latest;
    const earlier = await classifyAsPhoto(clearest, session, local);
    if (!earlier.meetsTarget) return earlier;
    // A photo's face is aligned (cropped and turned) more carefully than a video frame, and that
    // alone can flip the answer. A picture of the classifier's own size is not aligned again, so it
    // keeps the answer that it got in the mirror.
    return { file: await fileOf(clearest.input, "mirror.png"), face: 0 };
  }
}
