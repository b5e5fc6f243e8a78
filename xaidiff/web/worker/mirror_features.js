// The edit in the "mirror", the page's live camera view, when a face is edited by "features": named
// changes, such as a smile. `mirror.js` makes one `FeatureEdit` for each target, the labels that
// the classifier should give.
//
// An edit is an amount for each feature, and a style: the number of a variant, such as the shape of
// eyeglasses. A `FeatureEdit` searches once for amounts that reach the target, and then only draws
// them. The search is in `features.js`, a port of `xaidiff/methods/features.py`. If the edit stops
// reaching the target as the face moves, its amounts are first increased. Only if that fails too is
// there a new search, which may choose other features.
//
// λ (`lam`) is the strength that the user has chosen, from 0 to 1. The search gives three edits:
// `start` for λ = 0, `found` for the default λ, and `boldest` for λ = 1.
//
// The mesh is the face's landmarks. Each frame's renderer holds that frame's mesh and can draw
// features on it, and the `FacePainter` draws an edit on the frame with that renderer. `crop` is
// the square around the face, and `region` is the part of the frame that the classifier sees.
// `model` runs the classifier.
import { config } from "./config.js";
import { placementIn } from "./face_photo.js";
import { interpolateEdit, isEmpty } from "./face_renderer.js";
import { FaceView } from "./face_view.js";
import { findEdits } from "./features.js";
import { toModelInput } from "./framing.js";
import { heldAnswers } from "./goal.js";
import { derivedSeed } from "./noise.js";
import { clamp, mix } from "./numbers.js";
import { beyondDefault } from "./problem.js";
import { cutRegionQuickly } from "./region.js";
import { resizeImage } from "./resizing.js";

/** @import { FaceRenderer } from "./face_renderer.js" */
/** @import { FacePainter } from "./mirror_face.js" */
/** @import { Model } from "./model.js" */

const PATIENCE = 60; // frames that miss the target, or follow a failed search, before a new search
const GRACE_FRAMES = 4; // frames for which the last mesh is reused when none is found
const AMOUNT_STEP = 0.2; // the most that an amount moves in one frame

// The boost increases the edit: at 0 the edit is `found`, and at 1 it is `boldest`. The boost moves
// by one of these steps at each call of `review`.
const BOOST_RISE = 0.1;
const BOOST_FALL = 0.02;
const BOOST_BELOW = 1; // log-odds under which it rises, to keep the answer off the boundary
const RELAX_ABOVE = 4; // log-odds above which it falls

export class FeatureEdit {
  #model;
  #painter;
  /** @type {FoundEdits | null} */
  #edits = null;
  /** @type {Edit | null} */
  #visibleEdit = null;
  #boost = 0;
  #isShort = true; // whether there is no edit yet, or it misses the target even at full boost
  #framesShort = PATIENCE;
  #isSearching = false;
  /** @type {unknown} */
  #error = null;
  /** @type {FaceRenderer | null} */
  #renderer = null;
  #framesWithoutMesh = 0;

  /** @param {Model} model @param {FacePainter} painter */
  constructor(model, painter) {
    this.#model = model;
    this.#painter = painter;
  }

  /**
   * Adjusts the boost. Call it with the target's log-odds on a frame that shows the edit at full
   * opacity, with λ at its default or above.
   * @param {number} targetLogOdds
   */
  review(targetLogOdds) {
    if (targetLogOdds < BOOST_BELOW) this.#boost = Math.min(1, this.#boost + BOOST_RISE);
    else if (targetLogOdds > RELAX_ABOVE) this.#boost = Math.max(0, this.#boost - BOOST_FALL);
    this.#isShort = targetLogOdds <= 0 && this.#boost === 1;
  }

  /**
   * Searches for an edit on one frame, and keeps it for the frames that follow.
   * @param {FaceRenderer} renderer
   * @param {CameraFrame} camera
   * @param {Region} crop
   * @param {FrameRequest} request
   */
  async #search(renderer, { photo, region }, crop, { goal, seed, hold }) {
    const model = this.#model;
    const image = cutRegionQuickly(photo, region, model.largeSize);
    const x = toModelInput(model, resizeImage(image, model.size));
    // The picture at the classifier's size (`x`) and at the display size (`large`). A `FaceView`
    // draws the search's trial edits on these.
    const views = { x, large: toModelInput(model, image), filter: "lanczos" };
    const face = await FaceView.with(renderer, views, placementIn(region, crop));
    // If `hold` is set, the labels outside the target should keep their present answers.
    const held = heldAnswers(goal, await model.logOdds(x), hold);
    const style = seed % config.general.face_styles;
    const problem = { x, goal, held, style, face, seed: derivedSeed(seed, 0) };
    const edits = await findEdits(model, problem);
    // If nothing was found, the old edit is better than none.
    if (!edits || isEmpty(edits.found)) return;
    this.#edits = edits;
    this.#boost = 0;
    this.#isShort = false;
  }

  /**
   * Starts a search if one is due. Frames are still drawn while it runs. If it fails with an error,
   * the next call of `draw` throws that error.
   * @param {FaceRenderer} renderer
   * @param {CameraFrame} camera
   * @param {Region} crop
   * @param {FrameRequest} request
   */
  #searchIfDue(renderer, camera, crop, request) {
    if (this.#isSearching) return;
    this.#framesShort = this.#isShort ? this.#framesShort + 1 : 0;
    if (this.#framesShort < PATIENCE) return;
    this.#framesShort = 0;
    this.#isSearching = true;
    this.#search(renderer, camera, crop, request)
      .catch((error) => (this.#error = error))
      .finally(() => (this.#isSearching = false));
  }

  /**
   * Returns the edit to show in this frame. Each amount moves toward the edit for this λ, by at
   * most `AMOUNT_STEP`.
   * @param {FoundEdits} edits
   * @param {number} lam
   * @returns {Edit}
   */
  #nextEdit({ start, found, boldest }, lam) {
    // `beyondDefault` runs from 0 at the default λ to 1 at λ = 1.
    const bold = interpolateEdit(found, boldest, mix(this.#boost, 1, beyondDefault(lam)));
    const destination = interpolateEdit(start, bold, Math.min(1, lam / config.general.default_lam));
    const visible = this.#visibleEdit ?? destination;
    const amounts = visible.amounts.map((amount, feature) =>
      clamp(destination.amounts[feature], amount - AMOUNT_STEP, amount + AMOUNT_STEP),
    );
    return { amounts, style: destination.style };
  }

  /**
   * Resolves to the frame with the edit, or to null while there is none to show.
   * @param {CameraFrame} camera
   * @param {FrameRequest} request
   */
  async draw(camera, request) {
    if (this.#error) throw this.#error;
    const { photo, face: crop } = camera;
    const fresh = await camera.renderer;
    if (!crop) return null;
    if (fresh) {
      this.#renderer = fresh;
      this.#framesWithoutMesh = 0;
      // `isGuessed` means that the detector missed the face, and its last position is used.
      if (!camera.isGuessed) this.#searchIfDue(fresh, camera, crop, request);
    } else if (++this.#framesWithoutMesh > GRACE_FRAMES) {
      this.#renderer = null;
    }
    if (!this.#edits || !this.#renderer) return null;
    this.#visibleEdit = this.#nextEdit(this.#edits, request.lam);
    return this.#painter.draw(this.#renderer, photo, crop, this.#visibleEdit, request.opacity);
  }
}
