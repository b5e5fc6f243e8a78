// Draws edits of one face as one classifier sees it, in that classifier's crop and at its size. It
// is a port of `xaidiff/faces/view.py`. `feature_search.js` asks it for pictures while it searches
// for an edit that changes the classifier's answer.
//
// An edit is an amount for each "feature", a named change such as a smile, and a style, which is
// the number of a variant such as the shape of eyeglasses. An edit can be drawn in two qualities:
//
// - A `draft` is drawn directly at the classifier's size ("small"), which is quick.
// - The exact `picture` is drawn at the size that the page shows ("large", or `sharp`), and then
//   shrunk as the classifier's own resizing would, denoised where it changed, and rounded to 8
//   bits.
//
// Pictures are flat tensors of (channels, height, width) with values from -1 to 1, and `x` is the
// unedited one.
//
// A `FaceRenderer` does the drawing, from a `plan`: the part of its work that is the same for every
// picture size. `model` is the classifier with its ONNX graphs, and `model.step` runs one graph by
// its name. A `Framed` is a photo with the `region` of it that the classifier sees.
import { findClassifiedFace, lockOf, placementIn, rendererOf } from "./face_photo.js";
import { isEmpty, editKey, noEdit } from "./face_renderer.js";
import { toModelInput } from "./framing.js";
import { memoiser } from "./memoiser.js";
import { splitBatch } from "./model.js";
import { areEqual } from "./numbers.js";
import { confineToMask, inColour, quantise, toImage } from "./pixels.js";
import { resizeImage } from "./resizing.js";

/** @import { FaceRenderer } from "./face_renderer.js" */
/** @import { Model } from "./model.js" */

/**
 * The unedited crop at the classifier's size (`x`) and at the page's size (`large`), and the
 * interpolation `filter` with which the classifier's input is resized.
 * @typedef {Pick<Framed, "x" | "large" | "filter">} Views
 */

const SHARP_FILTERS = ["lanczos", "bicubic"]; // both are imitated with Lanczos

/** Draws edits of one face. It remembers which edit each of its pictures shows. */
export class FaceView {
  /** Where `feature_search.js` caches each feature's effect on the log-odds, for each style. */
  effects = memoiser();

  #memo = memoiser();
  /** @type {{picture: Tensor, edit: Edit}[]} */
  #drawnPictures = [];
  #isLanczos;
  #placement;
  #locking;

  /**
   * @param {FaceRenderer} renderer
   * @param {Views} views
   * @param {Placement} placement Where the classifier's picture lies relative to the face.
   * @param {Locking} locking The same mask as `mask`, in the form that the graphs take. Its
   *   `is_locked` is false if there is no mask.
   * @param {Tensor | null} mask The user's mask, which is 1 where a pixel may change.
   */
  constructor(renderer, { x, large, filter }, placement, locking, mask) {
    const { model } = renderer;
    this.model = model;
    this.renderer = renderer;
    this.x = x;
    this.mask = mask;
    this.pictures = { small: inColour(x, model.channels), large: inColour(large, model.channels) };
    this.#isLanczos = SHARP_FILTERS.includes(filter ?? "");
    this.#placement = placement;
    this.#locking = locking;
  }

  /**
   * Resolves to a view of a face that has been analysed already.
   * @param {FaceRenderer} renderer
   * @param {Views} views
   * @param {Placement} placement
   * @param {Tensor | null} mask
   */
  static async with(renderer, views, placement, mask = null) {
    // `to_frame` is the affine map from the classifier's picture to coordinates on the face.
    const locking = await lockOf(renderer.model, mask, placement.to_frame);
    return new FaceView(renderer, views, placement, locking, mask);
  }

  /**
   * Analyses the face in a photo, and resolves to its view. Resolves to null if this classifier's
   * pictures are not edited by features, or if the photo shows no face.
   * @param {Model} model
   * @param {Framed} framed
   * @param {Tensor | null} mask
   * @param {Framed} source Where to look for the face. It differs from `framed` when two
   *   classifiers are compared: the second gets only the first one's crop, and not the full photo.
   */
  static async of(model, framed, mask, source = framed) {
    if (!model.usesFeatures || !source.region) return null;
    const face = await findClassifiedFace(model, source);
    const renderer = face && (await rendererOf(model, source.photo, face));
    if (!renderer) return null;
    return FaceView.with(renderer, framed, placementIn(source.region, face), mask);
  }

  /**
   * Resolves to what the renderer draws on. `canvas` is the picture with each pixel's position
   * relative to the face, and `maps` are the face's masks and textures at those pixels.
   * @param {CanvasSize} size
   * @param {number} style
   */
  async #surface(size, style) {
    const inputs = { picture: this.pictures[size], ...this.#placement, ...this.#locking };
    const canvas = await this.#memo(size, () => this.model.step(`${size}.canvas`, inputs));
    const maps = await this.#memo(`${size} ${style}`, () =>
      this.renderer.maps(size, canvas, style),
    );
    return { canvas, maps };
  }

  /** @param {CanvasSize} size @param {Edit} edit */
  async #draw(size, edit, isDraft = false) {
    const plan = await this.renderer.plan(edit, isDraft);
    const surface = await this.#surface(size, edit.style);
    return this.renderer.draw(size, { ...plan, ...surface });
  }

  /**
   * Resolves to a drawn picture with the classifier's channels.
   * @param {Tensor} picture Of three channels.
   */
  async #asInput(picture) {
    return this.model.channels === 3 ? picture : this.model.step("grey", { picture });
  }

  /**
   * Shrinks an edit that was drawn at the large size, and resolves to the classifier's 8-bit input.
   * @param {Tensor} sharp
   */
  async #reduce(sharp) {
    const reduced = await this.model.step("reduceEdit", {
      x: this.x,
      before: this.pictures.large,
      after: sharp,
      is_lanczos: this.#isLanczos,
      face: this.renderer.face,
    });
    return confineToMask(this, reduced);
  }

  /** Resolves to each feature's lowest and highest amount. */
  async limits() {
    // These limits keep the face realistic. The user's mask can narrow them further.
    let { limits } = await this.renderer.limitsAndPrices();
    if (this.#locking.is_locked) {
      const { points } = this.renderer.face;
      limits = await this.model.step("limitsUnder", { ...this.#locking, limits, points });
    }
    const [lowest, highest] = splitBatch(limits, limits.length / 2);
    return Array.from(lowest, (low, feature) => [low, highest[feature]]);
  }

  /**
   * Draws an edit quickly, at the classifier's own size.
   * @param {Edit} edit
   */
  async draft(edit) {
    if (isEmpty(edit)) return this.x;
    const drawn = await this.#memo(`draft ${editKey(edit)}`, () => this.#draw("small", edit, true));
    return this.#asInput(drawn);
  }

  /**
   * Resolves to an edit's `sharp` picture and the classifier's `picture`, and remembers neither.
   * @param {Edit} edit
   * @param {boolean} isQuick Leaves out super-resolution and denoising, the two slowest steps.
   */
  async render(edit, isQuick) {
    if (isEmpty(edit)) return { sharp: this.pictures.large, picture: this.x };
    const sharp = await this.#draw("large", edit, isQuick);
    const picture = isQuick ? await this.#reduceQuickly(sharp) : await this.#reduce(sharp);
    return { sharp, picture };
  }

  /**
   * Like `#reduce`, without denoising. Only the change is added to `x`.
   * @param {Tensor} sharp
   */
  async #reduceQuickly(sharp) {
    const { model, x, pictures } = this;
    const filter = this.#isLanczos ? "lanczos" : "bilinear";
    /** @param {Tensor} large */
    const shrunk = (large) =>
      toModelInput(model, resizeImage(toImage(large, model.largeSize), model.size, filter));
    const before = await this.#memo("shrunk", async () => shrunk(pictures.large));
    const after = shrunk(sharp);
    const edited = x.map((value, index) => value + after[index] - before[index]);
    return confineToMask(this, quantise(edited));
  }

  /**
   * Resolves to an edit's picture at the large size.
   * @param {Edit} edit
   */
  sharp(edit) {
    return this.#memo(`sharp ${editKey(edit)}`, () => this.#draw("large", edit));
  }

  /**
   * Resolves to the 8-bit picture that the classifier gets of the edited photo.
   * @param {Edit} edit
   */
  async picture(edit) {
    if (isEmpty(edit)) return this.x;
    return this.#memo(`picture ${editKey(edit)}`, async () => {
      const picture = await this.#reduce(await this.sharp(edit));
      this.#drawnPictures.push({ picture, edit });
      return picture;
    });
  }

  /**
   * Returns the edit that a picture shows, or undefined if this view's method `picture` did not
   * draw it.
   * @param {Tensor} picture
   */
  editOf(picture) {
    if (areEqual(picture, this.x)) return noEdit();
    return this.#drawnPictures.find((known) => areEqual(known.picture, picture))?.edit;
  }

  /**
   * Resolves to the crop of the face that xaidiff's own diffusion model of faces takes. That model
   * scores how realistic a picture is.
   * @param {Tensor} picture
   */
  aligned(picture) {
    return this.model.step("alignedFace", { picture, ...this.#placement });
  }

  /**
   * Resolves to pictures of the unedited face on other backgrounds.
   * @param {number} style
   */
  async inOtherSurroundings(style) {
    const surface = await this.#surface("small", style);
    // The masks of the face's parts.
    const { parts } = this.renderer.face;
    const batch = await this.model.step("inOtherSurroundings", { ...surface, parts });
    const pictures = splitBatch(batch, this.pictures.small.length);
    return Promise.all(pictures.map((picture) => this.#asInput(picture)));
  }
}
