// Follows one face from frame to frame of the "mirror", the page's live camera view. It finds the
// largest face once, and from then on shows the detector of `face_detector.js` only the place where
// the face last was. The crop ignores small moves, so that the edit that is drawn on the face, such
// as a smile, does not tremble.
//
// A crop is the square of a frame that aligns the face, which means that it has the eyes and the
// mouth at standard positions. It is a `Region`, in pixels: its top left `corner`, and the vectors
// `right` and `down` along its sides. `mirror.js` uses this file. The project's Python package has
// no counterpart to it.
import { config } from "./config.js";
import {
  findCandidates,
  centralFace,
  closeWindow,
  cropFor,
  detectorSize,
} from "./face_detector.js";
import { clamp, lerp, maxBy } from "./numbers.js";
import { distance, length, cutRegionQuickly } from "./region.js";

// When the face has moved by `move`, as a fraction of the crop's side, the crop follows by the
// fraction clamp(FOLLOWING * (move - JITTER), 0, 1) of that move.
const JITTER = 0.015;
const FOLLOWING = 8;
const SEARCH_LEVELS = 2; // a new face is looked for in the whole frame, then in half-size windows
const GRACE_FRAMES = 4; // misses in a row for which the face's last position is kept

export class FaceTracker {
  /** The crop that aligns the face. @type {Region | null} */
  face = null;

  #misses = 0;
  #graph;

  /** @param {Graph} graph The path and the size of the detector's ONNX file. */
  constructor(graph) {
    this.#graph = graph;
  }

  /** Whether the face was detected in the latest frame. */
  get isSeen() {
    return this.face !== null && this.#misses === 0;
  }

  /**
   * Resolves to the crop of the face near a known crop, if one is there, and to its `score`: the
   * detector's probability that it is a face.
   * @param {ImageData} photo
   * @param {Region} crop
   */
  async #lookNear(photo, crop) {
    // The detector gets a square that is a little larger than the crop. `cropFor` fits a new crop
    // to the eyes and the mouth that it finds there.
    const window = closeWindow(crop);
    const view = cutRegionQuickly(photo, window, detectorSize());
    const seen = await centralFace(this.#graph, view);
    return seen && { score: seen.score, crop: cropFor(seen.landmarks, window) };
  }

  /**
   * Resolves to the crop of the largest face, or to null if the detector is not sure of it.
   * @param {ImageData} photo
   */
  async #findLargest(photo) {
    const crops = await findCandidates(this.#graph, photo, SEARCH_LEVELS);
    if (!crops.length) return null;
    const largest = maxBy(crops, (crop) => length(crop.right));
    const seen = await this.#lookNear(photo, largest);
    return seen && seen.score >= config.detector.confirmed_score ? seen.crop : null;
  }

  /**
   * Updates `face` from a new frame.
   * @param {ImageData} photo
   */
  async look(photo) {
    const previous = this.face;
    if (!previous) {
      this.face = await this.#findLargest(photo);
      this.#misses = 0;
      return;
    }
    const seen = await this.#lookNear(photo, previous);
    if (seen) {
      this.face = followFace(previous, seen.crop);
      this.#misses = 0;
    } else if (++this.#misses > GRACE_FRAMES) {
      this.face = null;
    }
  }
}

/**
 * Returns the crop, moved toward where the face was seen. It follows a large move all the way.
 * @param {Region} previous
 * @param {Region} seen
 * @returns {Region}
 */
function followFace(previous, seen) {
  const move = Math.max(
    distance(seen.corner, previous.corner),
    distance(seen.right, previous.right),
  );
  const share = clamp(FOLLOWING * (move / length(previous.right) - JITTER), 0, 1);
  return {
    corner: lerp(previous.corner, seen.corner, share),
    right: lerp(previous.right, seen.right, share),
    down: lerp(previous.down, seen.down, share),
  };
}
