// Chooses the picture that "Freeze and explain" explains.
//
// The mirror keeps its edit on while a face hovers at the decision boundary. So the very last frame
// may meet the target already, and then there is nothing to explain. An earlier one takes its place.
import { fileOf } from "./camera.js";
import { isMet } from "./targets.js";
/** @import { Session } from "./session.js" */

const REMEMBERED = 8; // of the latest frames that missed the target

/**
 * @typedef {object} Still
 * @property {ImageData} image
 * @property {number[] | null} centre Of the face that the mirror followed.
 * @property {number | null} odds The target's log-odds, if the classifier was asked.
 * @property {ImageData | null} input The picture that it was asked about.
 */

/** Returns the face's number, from 1. @param {number[][]} centres @param {number[]} centre */
function nearestFace(centres, [x, y]) {
  const distances = centres.map((other) => Math.hypot(other[0] - x, other[1] - y));
  return distances.indexOf(Math.min(...distances)) + 1;
}

/**
 * Looks at a frame as at any photo, in this browser.
 * @param {Still} still
 * @param {Session} session
 * @param {LocalModels} local
 */
async function tried({ image, centre }, { model, request }, local) {
  const file = await fileOf(image, "mirror.png");
  const picture = { model: model.name, file, photo: `${Math.random()}`, align: true, face: 0 };
  /** @type {Seen & {centres: number[][]}} The worker also says where each face is. */
  let seen = await local.call("look", picture);
  const face = centre && seen.centres.length > 1 ? nearestFace(seen.centres, centre) : 0;
  if (face > 1) seen = await local.call("look", { ...picture, face });
  const p = seen.probabilities;
  return { file, face, meetsTarget: request.target.some((value) => isMet(model, value, p)) };
}

export class RecentFrames {
  /** @type {Still[]} */
  #missed = [];
  /** @type {Still | null} */
  #latest = null;
  #target = "";

  /** @param {Still} still @param {string[]} target */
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
    const latest = await tried(this.#latest, session, local);
    const [clearest] = this.#missed.toSorted((a, b) => (a.odds ?? 0) - (b.odds ?? 0));
    if (!latest.meetsTarget || !clearest?.input) return latest;
    const earlier = await tried(clearest, session, local);
    if (!earlier.meetsTarget) return earlier;
    // A photo is aligned more carefully than a video frame, and that alone can flip the answer.
    // A picture of the classifier's own size is not aligned again, so it keeps the mirror's answer.
    return { file: await fileOf(clearest.input, "mirror.png"), face: 0 };
  }
}
