// Chooses the camera frame that "Freeze and explain" explains.
//
// The mirror keeps its edit on while a face hovers at the decision boundary. So the very last frame
// may meet the target already, and a frame from a moment before then takes its place.
import { fileOf } from "./camera.js";
import { isMet } from "./targets.js";
/** @import { Session } from "./session.js" */

const REMEMBERED = 16; // frames that the classifier was asked about: about two seconds' worth
const MOST_TRIES = 4;

/**
 * @typedef {object} Still
 * @property {ImageData} image
 * @property {number[] | null} centre Of the face that the mirror followed.
 * @property {number | null} odds The target's log-odds, if the classifier was asked.
 */

/** Returns the face's number, from 1. @param {number[][]} centres @param {number[]} centre */
function nearestFace(centres, [x, y]) {
  const distances = centres.map((other) => Math.hypot(other[0] - x, other[1] - y));
  return distances.indexOf(Math.min(...distances)) + 1;
}

export class RecentFrames {
  /** @type {Still[]} */
  #asked = [];
  /** @type {Still | null} */
  #latest = null;
  #target = "";

  /** @param {Still} still @param {string[]} target */
  add(still, target) {
    if (`${target}` !== this.#target) this.#asked = [];
    this.#target = `${target}`;
    this.#latest = still;
    if (still.odds !== null) this.#asked = [...this.#asked, still].slice(-REMEMBERED);
  }

  clear() {
    this.#asked = [];
    this.#latest = null;
  }

  /**
   * Resolves to the file and the face to explain. The frames are tried in this browser.
   * @param {Session} session
   * @param {LocalModels} local
   */
  async choose({ model, request }, local) {
    const earlier = this.#asked.toSorted((a, b) => (a.odds ?? 0) - (b.odds ?? 0));
    const stills = [...new Set([this.#latest, ...earlier])].filter((still) => still !== null);
    const tried = [];
    for (const { image, centre } of stills.slice(0, MOST_TRIES)) {
      const file = await fileOf(image, "mirror.png");
      const picture = { model: model.name, file, photo: `${Math.random()}`, align: true, face: 0 };
      /** @type {Seen} */
      let seen = await local.call("look", picture);
      const face = centre && seen.centres.length > 1 ? nearestFace(seen.centres, centre) : 0;
      if (face > 1) seen = await local.call("look", { ...picture, face });
      const p = seen.probabilities;
      if (!request.target.some((value) => isMet(model, value, p))) return { file, face };
      tried.push({ file, face });
    }
    return tried[0];
  }
}
