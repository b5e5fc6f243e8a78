// The "mirror": the live camera view of xaidiff's web page. For each frame of the camera, it
// returns the same frame with an edit that makes the classifier give the target labels (the goal),
// such as a smile. `worker.js` calls it. xaidiff's Python code has no such view, since a round trip
// to a server would be too slow for video.
//
// For each frame it:
//
// 1. follows the face (`mirror_tracker.js`);
// 2. asks the classifier, and decides whether an edit is needed (`mirror_switch.js`);
// 3. draws the edit, fading it in or out. If `model.usesFeatures`, the edit is made of "features",
//    named changes such as a smile (`mirror_features.js`). Otherwise it is made by the
//    editor, an image-to-image network that was trained for this classifier (`mirror_editor.js`);
// 4. asks the classifier about the edited frame, so that the edit can be strengthened.
//
// `model` is the classifier with its ONNX graphs. `model.framing` says how a photo is cropped for
// the classifier, `model.size` is the classifier's input size, and `model.largeSize` is the larger
// size at which edits are drawn. `request` holds the page's settings, among them λ (`lam`): how
// strong an edit the user wants, from 0 (none) to 1. A `Region` is a rectangle of the frame.
import { config } from "./config.js";
import { centreBox, centreSquare, toModelInput } from "./framing.js";
import { goalOf } from "./goal.js";
import { probabilities } from "./scorer.js";
import { EditorEdit, tryEditorOnGpu } from "./mirror_editor.js";
import { FacePainter } from "./mirror_face.js";
import { FeatureEdit } from "./mirror_features.js";
import { EditSwitch } from "./mirror_switch.js";
import { FaceTracker } from "./mirror_tracker.js";
import { clamp } from "./numbers.js";
import { centreOf, cutRegionQuickly, regionFromBox } from "./region.js";
import { resizeImage } from "./resizing.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

/**
 * The state that belongs to one target. It is made anew when the request's target, seed or `hold`
 * changes. `hold` tells whether the labels outside the target should stay as they are.
 * @typedef {object} TargetState
 * @property {string} key
 * @property {Goal} goal
 * @property {EditSwitch} editSwitch Decides whether an edit is needed (`isOn`).
 * @property {FeatureEdit | EditorEdit} edit
 * @property {number} opacity Of the edit on the latest frame.
 */

// The lengths of a cycle, in frames. In each cycle, one frame runs the face detector and another
// runs the classifier. Features are drawn on landmarks that are found anew in each frame, so their
// cycle can be longer.
const EDITOR_CYCLE = 2;
const FEATURE_CYCLE = 4;

const FADE_STEP = 0.25; // of the edit's opacity, in one frame
const FORGETTING_FRAMES = 30; // frames with no face, after which the edit is forgotten

/**
 * Returns the lowest log-odds among the goal's labels (`goal.weakest`), adjusted to be positive
 * exactly if the classifier gives those labels (`goal.isMet`). The adjustment is for a classifier
 * that picks one of several classes, where the likeliest class can have negative log-odds.
 * @param {Goal} goal
 * @param {Tensor} logOdds
 */
function targetLogOdds(goal, logOdds) {
  const weakest = goal.weakest(logOdds);
  return goal.isMet(logOdds) ? Math.max(weakest, 1e-3) : Math.min(weakest, -1e-3);
}

export class Mirror {
  #tracker;
  #painter;
  #frameCount = 0;
  #framesLost = 0;
  #hasTriedGpu = false;
  /** @type {CameraFrame | null} */
  #previousFrame = null;
  /** @type {TargetState | null} */
  #state = null;
  /**
   * The classifier's latest log-odds for the face in view, without and with the edit.
   * @type {{before: Tensor, after: Tensor} | null}
   */
  #logOdds = null;

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.#tracker = model.graphs.detect ? new FaceTracker(model.graphs.detect) : null;
    // The painter finds a face's landmarks (`read`), and draws features on the frame.
    this.#painter = model.usesFeatures ? new FacePainter(model) : null;
  }

  /**
   * Finds the face of a frame. A second Web Worker then finds the face's landmarks, while this
   * worker goes on. The result's `renderer` is a promise of the object that draws on those
   * landmarks, and `isGuessed` tells that the face was missed and its last position is used.
   * @param {ImageData} photo
   * @param {boolean} isTimeToLook Whether to run the face detector even if it last saw the face.
   * @returns {Promise<CameraFrame>}
   */
  async #locateFace(photo, isTimeToLook) {
    const { framing } = this.model;
    const tracker = this.#tracker;
    if (tracker && (isTimeToLook || !tracker.isSeen)) await tracker.look(photo);
    const face = tracker?.face ?? null;
    const region =
      framing.kind === "face"
        ? (face ?? centreSquare(photo))
        : regionFromBox(centreBox(photo, framing));
    if (!face) this.#painter?.forgetFace();
    const renderer = face ? this.#painter?.read(photo, face) : undefined;
    renderer?.catch(() => {}); // whoever draws with it gets the error
    return { photo, region, face, isGuessed: Boolean(face) && !tracker?.isSeen, renderer };
  }

  /**
   * Returns the region of a frame that the classifier sees, at the classifier's size.
   * @param {ImageData} frame
   * @param {Region} region
   */
  #inputFrom(frame, region) {
    const { model } = this;
    return resizeImage(cutRegionQuickly(frame, region, model.largeSize), model.size);
  }

  /**
   * Resolves to the classifier's log-odds. The first call also tries to move the editor to the GPU.
   * @param {ImageData} image Of the classifier's own size.
   */
  #classify(image) {
    const { model } = this;
    const x = toModelInput(model, image);
    if (!model.usesFeatures && !this.#hasTriedGpu) {
      this.#hasTriedGpu = true;
      tryEditorOnGpu(model, x);
    }
    return model.logOdds(x);
  }

  /**
   * Returns the state for a request's target, or null if the request names no target.
   * @param {MirrorRequest} request
   */
  #stateFor({ target, seed, hold }) {
    const { model } = this;
    const key = JSON.stringify([target, seed, hold]);
    if (!target.length) {
      this.#state = null;
    } else if (this.#state?.key !== key) {
      const goal = goalOf(model, target);
      // `typicalLogOdds` is what real pictures with the wanted labels typically get.
      const editSwitch = new EditSwitch(model.typicalLogOdds(goal));
      const painter = this.#painter;
      const edit = painter ? new FeatureEdit(model, painter) : new EditorEdit(model, seed);
      this.#state = { key, goal, editSwitch, edit, opacity: 0 };
    }
    return this.#state;
  }

  /**
   * Resolves to the frame with the edit, or to null if none is on show.
   * @param {TargetState} state
   * @param {CameraFrame} camera
   * @param {MirrorRequest} request
   * @param {Tensor} logOdds
   */
  async #applyEdit(state, camera, request, logOdds) {
    const isWanted = state.editSwitch.isOn && request.lam > 0;
    const opacity = clamp(state.opacity + (isWanted ? FADE_STEP : -FADE_STEP), 0, 1);
    const frameRequest = { ...request, goal: state.goal, logOdds, opacity };
    const edited =
      opacity > 0 && request.lam > 0 ? await state.edit.draw(camera, frameRequest) : null;
    state.opacity = edited ? opacity : 0;
    return edited;
  }

  /**
   * Returns the result for a frame in which no face is seen.
   * @param {ImageData} photo
   */
  #withNoFace(photo) {
    this.#logOdds = null;
    if (this.#state) this.#state.opacity = 0;
    if (++this.#framesLost >= FORGETTING_FRAMES) this.#state = null;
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
   * Processes one frame of the camera, and resolves to:
   * - `images`: a frame of the camera, and the same with the edit. If the edit is made of
   *   features, this is the frame that the previous call was given.
   * - `answers`: the classifier's latest probabilities for both images, or null while no face is in
   *   view.
   * - `isEdited`: whether an edit is on show.
   * - `centre`: the centre of the face that is followed, in the frame's pixels, or null.
   * - `odds`: `targetLogOdds` for `images[0]`, which is positive if that image gets the target,
   *   or null if the classifier was not asked about this frame.
   * - `input`: the classifier's input for `images[0]`, or null if the classifier was not asked.
   * @param {ImageData} photo
   * @param {MirrorRequest} request
   */
  async frame(photo, request) {
    const { model } = this;
    const cycle = model.usesFeatures ? FEATURE_CYCLE : EDITOR_CYCLE;
    const turn = this.#frameCount++ % cycle;
    const latest = await this.#locateFace(photo, turn === 0);
    // With features, this worker draws on the previous frame while the second worker finds the
    // landmarks of the new frame.
    const camera = model.usesFeatures ? (this.#previousFrame ?? latest) : latest;
    this.#previousFrame = latest;
    if (this.#tracker && !camera.face) return this.#withNoFace(camera.photo);
    this.#framesLost = 0;

    const isTimeToAsk = !this.#tracker || turn === cycle / 2;
    const reused = isTimeToAsk && !camera.isGuessed ? null : this.#logOdds;
    const isAsking = !reused;
    let input = null;
    let before = reused?.before;
    if (!before) {
      input = this.#inputFrom(camera.photo, camera.region);
      before = await this.#classify(input);
    }

    const state = this.#stateFor(request);
    state?.editSwitch.update(targetLogOdds(state.goal, before), isAsking);
    const edited = state && (await this.#applyEdit(state, camera, request, before));

    let after = before;
    if (edited && reused) after = reused.after;
    else if (edited) after = await this.#classify(this.#inputFrom(edited, camera.region));
    this.#logOdds = { before, after };
    const showsWholeEdit = state?.opacity === 1 && request.lam >= config.general.default_lam;
    // `review` strengthens an edit that keeps missing the target.
    if (isAsking && showsWholeEdit) state.edit.review(targetLogOdds(state.goal, after));

    return {
      images: [camera.photo, edited ?? camera.photo],
      answers: [probabilities(model, before), probabilities(model, after)],
      isEdited: Boolean(edited),
      centre: camera.face && centreOf(camera.face),
      odds: state && isAsking ? targetLogOdds(state.goal, before) : null,
      input,
    };
  }
}
