// Follows one face from frame to frame of the mirror.
import { config } from "./constants.js";
import { candidates, centralFace, closeWindow, cropFor } from "./faces.js";
import { clamp, lerp, maxBy } from "./numbers.js";
import { distance, length, quickCut } from "./region.js";

const JITTER = 0.015; // of the crop's side: it does not follow a smaller move
const FOLLOWING = 8; // the share of a move that it follows, for each side's length of that move
const SEARCH_LEVELS = 2; // a new face is looked for in the whole picture, and in its halves
const GRACE_FRAMES = 4; // for which a face that was missed is taken to be where it was

export class FaceTracker {
  /** The crop that aligns the face. @type {Region | null} */
  face = null;

  #misses = 0;
  #graph;

  /** @param {Graph} graph The detector. */
  constructor(graph) {
    this.#graph = graph;
  }

  /** Whether the latest look saw the face. */
  get isSeen() {
    return this.face !== null && this.#misses === 0;
  }

  /** @param {ImageData} photo @param {Region} crop */
  async #lookNear(photo, crop) {
    const window = closeWindow(crop);
    const seen = await centralFace(
      this.#graph,
      quickCut(photo, window, [config.geometry.detector_side, config.geometry.detector_side]),
    );
    return seen && { score: seen.score, crop: cropFor(seen.landmarks, window) };
  }

  /** @param {ImageData} photo */
  async #findLargest(photo) {
    const crops = await candidates(this.#graph, photo, SEARCH_LEVELS);
    if (!crops.length) return null;
    const largest = maxBy(crops, (crop) => length(crop.right));
    const seen = await this.#lookNear(photo, largest);
    return seen && seen.score >= config.detector.confirmed_score ? seen.crop : null;
  }

  /** @param {ImageData} photo */
  async look(photo) {
    const known = this.face;
    if (!known) {
      this.face = await this.#findLargest(photo);
      this.#misses = 0;
      return;
    }
    const seen = await this.#lookNear(photo, known);
    if (seen) {
      this.face = followed(known, seen.crop);
      this.#misses = 0;
    } else if (++this.#misses > GRACE_FRAMES) {
      this.face = null;
    }
  }
}

/**
 * Returns the crop, moved toward where the face was seen: all the way if that is far.
 * @param {Region} known
 * @param {Region} seen
 * @returns {Region}
 */
function followed(known, seen) {
  const move = Math.max(distance(seen.corner, known.corner), distance(seen.right, known.right));
  const share = clamp(FOLLOWING * (move / length(known.right) - JITTER), 0, 1);
  return {
    corner: lerp(known.corner, seen.corner, share),
    right: lerp(known.right, seen.right, share),
    down: lerp(known.down, seen.down, share),
  };
}
