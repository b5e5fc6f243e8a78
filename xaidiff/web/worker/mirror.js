// The live mirror: each frame of the camera, and the same frame with the edit on it.
import { config } from "./constants.js";
import { centreBox, centreSquare, inputOf } from "./framing.js";
import { goalOf } from "./goal.js";
import { probabilities } from "./meter.js";
import { EditorEdit, tryEditorOnGpu } from "./mirror_editor.js";
import { FacePainter } from "./mirror_face.js";
import { FeatureEdit } from "./mirror_features.js";
import { EditSwitch } from "./mirror_switch.js";
import { FaceTracker } from "./mirror_tracker.js";
import { clamp } from "./numbers.js";
import { centreOf, quickCut, upright } from "./region.js";
import { resized } from "./resizing.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

/**
 * All that belongs to one target. Another target, seed or `hold` starts anew.
 * @typedef {object} Aim
 * @property {string} key
 * @property {Goal} goal
 * @property {EditSwitch} editSwitch
 * @property {FeatureEdit | EditorEdit} edit
 * @property {number} opacity Of the edit on the latest frame.
 */

// The frames take turns: in each cycle, one looks for the face and another asks the classifier.
// The mesh follows a face within its crop, so with features the cycle can be longer.
const EDITOR_CYCLE = 2;
const FEATURE_CYCLE = 4;

const FADE_STEP = 0.25; // of the edit's opacity, in one frame
const FORGETTING_FRAMES = 30; // with no face, after which the next is taken to be someone else's

/**
 * Returns the log-odds of the goal's weakest label. They are positive exactly if the goal is met,
 * though among many classes the likeliest can have less than even odds.
 * @param {Goal} goal
 * @param {Tensor} margins
 */
function oddsOf(goal, margins) {
  const weakest = goal.weakest(margins);
  return goal.met(margins) ? Math.max(weakest, 1e-3) : Math.min(weakest, -1e-3);
}

export class Mirror {
  #tracker;
  #painter;
  #count = 0;
  #framesLost = 0;
  #hasTriedGpu = false;
  /** @type {CameraFrame | null} */
  #waiting = null;
  /** @type {Aim | null} */
  #aim = null;
  /**
   * The classifier's latest answers for the face in view.
   * @type {{before: Tensor, after: Tensor} | null}
   */
  #margins = null;

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.#tracker = model.graphs.detect ? new FaceTracker(model.graphs.detect) : null;
    this.#painter = model.usesFeatures ? new FacePainter(model) : null;
  }

  /**
   * Finds the face of a frame. Its mesh is then read by the second worker, while this one goes on.
   * @param {ImageData} photo
   * @param {boolean} isTimeToLook
   * @returns {Promise<CameraFrame>}
   */
  async #take(photo, isTimeToLook) {
    const { framing } = this.model;
    const tracker = this.#tracker;
    if (tracker && (isTimeToLook || !tracker.isSeen)) await tracker.look(photo);
    const face = tracker?.face ?? null;
    const region =
      framing.kind === "face" ? (face ?? centreSquare(photo)) : upright(centreBox(photo, framing));
    if (!face) this.#painter?.forgetFace();
    const renderer = face ? this.#painter?.read(photo, face) : undefined;
    renderer?.catch(() => {}); // whoever draws with it gets the error
    return { photo, region, face, isGuessed: Boolean(face) && !tracker?.isSeen, renderer };
  }

  /** @param {ImageData} frame @param {Region} region */
  #inputFrom(frame, region) {
    const { model } = this;
    return resized(quickCut(frame, region, model.large), model.size);
  }

  /** @param {ImageData} image Of the classifier's own size. */
  #classify(image) {
    const { model } = this;
    const x = inputOf(model, image);
    if (!model.usesFeatures && !this.#hasTriedGpu) {
      this.#hasTriedGpu = true;
      tryEditorOnGpu(model, x);
    }
    return model.margins(x);
  }

  /** @param {MirrorRequest} request */
  #aimFor({ target, seed, hold }) {
    const { model } = this;
    const key = JSON.stringify([target, seed, hold]);
    if (!target.length) {
      this.#aim = null;
    } else if (this.#aim?.key !== key) {
      const goal = goalOf(model, target);
      const editSwitch = new EditSwitch(model.typicalFor(goal));
      const painter = this.#painter;
      const edit = painter ? new FeatureEdit(model, painter) : new EditorEdit(model, seed);
      this.#aim = { key, goal, editSwitch, edit, opacity: 0 };
    }
    return this.#aim;
  }

  /**
   * Resolves to the frame with the edit, or to null if none is on show.
   * @param {Aim} aim
   * @param {CameraFrame} camera
   * @param {MirrorRequest} request
   * @param {Tensor} margins
   */
  async #edited(aim, camera, request, margins) {
    const isWanted = aim.editSwitch.isOn && request.lam > 0;
    const opacity = clamp(aim.opacity + (isWanted ? FADE_STEP : -FADE_STEP), 0, 1);
    const wish = { ...request, goal: aim.goal, margins, opacity };
    const edited = opacity > 0 && request.lam > 0 ? await aim.edit.draw(camera, wish) : null;
    aim.opacity = edited ? opacity : 0;
    return edited;
  }

  /** @param {ImageData} photo */
  #withNoFace(photo) {
    this.#margins = null;
    if (this.#aim) this.#aim.opacity = 0;
    if (++this.#framesLost >= FORGETTING_FRAMES) this.#aim = null;
    const images = [photo, photo];
    return {
      images,
      answers: null,
      isEdited: false,
      centre: null,
      odds: null,
      input: null,
    };
  }

  /**
   * Resolves to:
   * - `images`: a frame of the camera, and the same with the edit. It can be the previous call's.
   * - `answers`: the latest probabilities for both, or null while no face is in view.
   * - `isEdited`: whether an edit is on show.
   * - `centre`: of the face that is followed, in the frame's pixels, or null.
   * - `odds`: the target's weakest log-odds on `images[0]`, which are positive if it is met,
   *   or null if the classifier was not asked about this frame.
   * - `input`: the picture that the classifier got of it, or null likewise.
   * @param {ImageData} photo
   * @param {MirrorRequest} request
   */
  async frame(photo, request) {
    const { model } = this;
    const cycle = model.usesFeatures ? FEATURE_CYCLE : EDITOR_CYCLE;
    const turn = this.#count++ % cycle;
    const latest = await this.#take(photo, turn === 0);
    // With features, the previous frame is drawn while this one is read, so both workers are busy.
    const camera = model.usesFeatures ? (this.#waiting ?? latest) : latest;
    this.#waiting = latest;
    if (this.#tracker && !camera.face) return this.#withNoFace(camera.photo);
    this.#framesLost = 0;

    const isTimeToAsk = !this.#tracker || turn === cycle / 2;
    const known = isTimeToAsk && !camera.isGuessed ? null : this.#margins;
    const isAsking = !known;
    const input = isAsking ? this.#inputFrom(camera.photo, camera.region) : null;
    const before = input ? await this.#classify(input) : /** @type {Tensor} */ (known?.before);

    const aim = this.#aimFor(request);
    aim?.editSwitch.update(oddsOf(aim.goal, before), isAsking);
    const edited = aim && (await this.#edited(aim, camera, request, before));

    let after = before;
    if (edited)
      after = known?.after ?? (await this.#classify(this.#inputFrom(edited, camera.region)));
    this.#margins = { before, after };
    const showsWholeEdit = aim?.opacity === 1 && request.lam >= config.general.default_lam;
    if (isAsking && showsWholeEdit) aim.edit.review(oddsOf(aim.goal, after));

    return {
      images: [camera.photo, edited ?? camera.photo],
      answers: [probabilities(model, before), probabilities(model, after)],
      isEdited: Boolean(edited),
      centre: camera.face && centreOf(camera.face),
      odds: aim && isAsking ? oddsOf(aim.goal, before) : null,
      input,
    };
  }
}
