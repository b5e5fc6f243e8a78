// The mirror's edit for one target, with the method `features`.
//
// It searches once, and then only draws. If the edit falls short as the face moves, its features
// are first made bolder. Only if that fails too is there a new search, which may choose others.
import { config } from "./constants.js";
import { placed } from "./face_photo.js";
import { between, isEmpty } from "./face_renderer.js";
import { FaceView } from "./face_view.js";
import { findEdits } from "./features.js";
import { inputOf } from "./framing.js";
import { heldAnswers } from "./goal.js";
import { derivedSeed } from "./noise.js";
import { clamp, mix } from "./numbers.js";
import { beyondDefault } from "./paths.js";
import { quickCut } from "./region.js";
import { resized } from "./resizing.js";

/** @import { FaceRenderer } from "./face_renderer.js" */
/** @import { FacePainter } from "./mirror_face.js" */
/** @import { Model } from "./model.js" */

const PATIENCE = 60; // frames of falling short, or after a search that failed, before a new search
const GRACE_FRAMES = 4; // for which the last mesh stands in for one that was not found
const AMOUNT_STEP = 0.2; // the most that an amount moves in one frame

// The boost is a share of the way to the boldest edit. It moves by these steps at each review.
const BOOST_RISE = 0.1;
const BOOST_FALL = 0.02;
const SCANT = 1; // log-odds below which it rises, so that the answer does not hover at the boundary
const AMPLE = 4; // log-odds above which it falls

export class FeatureEdit {
  #model;
  #painter;
  /** @type {FoundEdits | null} */
  #edits = null;
  /** @type {Edit | null} */
  #shown = null;
  #boost = 0;
  #isShort = true;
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
   * Call it with the target's log-odds on a frame that shows the whole edit.
   * @param {number} odds
   */
  review(odds) {
    if (odds < SCANT) this.#boost = Math.min(1, this.#boost + BOOST_RISE);
    else if (odds > AMPLE) this.#boost = Math.max(0, this.#boost - BOOST_FALL);
    this.#isShort = odds <= 0 && this.#boost === 1;
  }

  /**
   * @param {FaceRenderer} renderer
   * @param {CameraFrame} camera
   * @param {Region} crop
   * @param {Wish} wish
   */
  async #search(renderer, { photo, region }, crop, { goal, seed, hold }) {
    const model = this.#model;
    const image = quickCut(photo, region, model.large);
    const x = inputOf(model, resized(image, model.size));
    const views = { x, large: inputOf(model, image), filter: "lanczos" };
    const face = await FaceView.with(renderer, views, placed(region, crop));
    const held = heldAnswers(goal, await model.margins(x), hold);
    const style = seed % config.general.face_styles;
    const edits = await findEdits(model, {
      x,
      goal,
      held,
      style,
      face,
      seed: derivedSeed(seed, 0),
    });
    // If nothing was found, the old edit is better than none.
    if (!edits || isEmpty(edits.found)) return;
    this.#edits = edits;
    this.#boost = 0;
    this.#isShort = false;
  }

  /**
   * Starts a search if one is due. The frames go on meanwhile, and the next throws its error.
   * @param {FaceRenderer} renderer
   * @param {CameraFrame} camera
   * @param {Region} crop
   * @param {Wish} wish
   */
  #searchIfDue(renderer, camera, crop, wish) {
    if (this.#isSearching) return;
    this.#framesShort = this.#isShort ? this.#framesShort + 1 : 0;
    if (this.#framesShort < PATIENCE) return;
    this.#framesShort = 0;
    this.#isSearching = true;
    this.#search(renderer, camera, crop, wish)
      .catch((error) => (this.#error = error))
      .finally(() => (this.#isSearching = false));
  }

  /**
   * Returns the edit for a λ, as far as the amounts on show may move toward it in one frame.
   * @param {FoundEdits} edits
   * @param {number} lam
   * @returns {Edit}
   */
  #nextEdit({ start, found, boldest }, lam) {
    const bold = between(found, boldest, mix(this.#boost, 1, beyondDefault(lam)));
    const aim = between(start, bold, Math.min(1, lam / config.general.default_lam));
    const shown = this.#shown ?? aim;
    const amounts = shown.amounts.map((amount, feature) =>
      clamp(aim.amounts[feature], amount - AMOUNT_STEP, amount + AMOUNT_STEP),
    );
    return { amounts, style: aim.style };
  }

  /**
   * Resolves to the frame with the edit, or to null while there is none to show.
   * @param {CameraFrame} camera
   * @param {Wish} wish
   */
  async draw(camera, wish) {
    if (this.#error) throw this.#error;
    const { photo, face: crop } = camera;
    const fresh = await camera.renderer;
    if (!crop) return null;
    if (fresh) {
      this.#renderer = fresh;
      this.#framesWithoutMesh = 0;
      if (!camera.isGuessed) this.#searchIfDue(fresh, camera, crop, wish);
    } else if (++this.#framesWithoutMesh > GRACE_FRAMES) {
      this.#renderer = null;
    }
    if (!this.#edits || !this.#renderer) return null;
    this.#shown = this.#nextEdit(this.#edits, wish.lam);
    return this.#painter.draw(this.#renderer, photo, crop, this.#shown, wish.opacity);
  }
}
