// `faces/view.py`: a face as one classifier sees it.
import { faceIn, lockOf, placed, rendererOf } from "./face_photo.js";
import { isEmpty, keyOf, noEdit } from "./face_renderer.js";
import { inputOf } from "./framing.js";
import { memory } from "./memory.js";
import { rows } from "./model.js";
import { same } from "./numbers.js";
import { confined, inColour, quantised, toImage } from "./pixels.js";
import { resized } from "./resizing.js";

/** @import { FaceRenderer } from "./face_renderer.js" */
/** @import { Model } from "./model.js" */

/** @typedef {Pick<Framed, "x" | "large" | "filter">} Views */

const SHARP_FILTERS = ["lanczos", "bicubic"]; // of a classifier's resizing; Lanczos stands for both

/** Draws edits of one face. It remembers each picture's edit, so pixels are enough to find that. */
export class FaceView {
  /** What the search has learned, by style. */
  effects = memory();

  #once = memory();
  /** @type {{picture: Tensor, edit: Edit}[]} */
  #known = [];
  #isLanczos;
  #placement;
  #locking;

  /**
   * @param {FaceRenderer} renderer
   * @param {Views} views
   * @param {Placement} placement
   * @param {Locking} locking
   * @param {Tensor | null} mask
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
   * @param {FaceRenderer} renderer
   * @param {Views} views
   * @param {Placement} placement
   * @param {Tensor | null} mask
   */
  static async with(renderer, views, placement, mask = null) {
    const locking = await lockOf(renderer.model, mask, placement.to_frame);
    return new FaceView(renderer, views, placement, locking, mask);
  }

  /**
   * Resolves to null if the model uses no features, or if the photo shows no face.
   * @param {Model} model
   * @param {Framed} framed
   * @param {Tensor | null} mask
   * @param {Framed} source The view whose photo shows the face, if that is another model's.
   */
  static async of(model, framed, mask, source = framed) {
    if (!model.usesFeatures || !source.region) return null;
    const face = await faceIn(model, source);
    const renderer = face && (await rendererOf(model, source.photo, face));
    if (!renderer) return null;
    return FaceView.with(renderer, framed, placed(source.region, face), mask);
  }

  /** @param {CanvasSize} size @param {number} style */
  async #surface(size, style) {
    const inputs = { picture: this.pictures[size], ...this.#placement, ...this.#locking };
    const canvas = await this.#once(size, () => this.model.step(`${size}.canvas`, inputs));
    const maps = await this.#once(`${size} ${style}`, () =>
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

  /** @param {Tensor} picture Of three channels. */
  async #asInput(picture) {
    return this.model.channels === 3 ? picture : this.model.step("grey", { picture });
  }

  /**
   * Resolves to the 8-bit picture that the classifier gets of a sharp one.
   * @param {Tensor} sharp
   */
  async #reduce(sharp) {
    const reduced = await this.model.step("reduced", {
      x: this.x,
      before: this.pictures.large,
      after: sharp,
      is_lanczos: this.#isLanczos,
      face: this.renderer.face,
    });
    return confined(this, reduced);
  }

  /** Resolves to each feature's lowest and highest amount. */
  async limits() {
    let { limits } = await this.renderer.reach();
    if (this.#locking.is_locked) {
      const { points } = this.renderer.face;
      limits = await this.model.step("limitsUnder", { ...this.#locking, limits, points });
    }
    const [lowest, highest] = rows(limits, limits.length / 2);
    return Array.from(lowest, (low, feature) => [low, highest[feature]]);
  }

  /**
   * Draws an edit quickly, at the classifier's own size.
   * @param {Edit} edit
   */
  async draft(edit) {
    if (isEmpty(edit)) return this.x;
    const drawn = await this.#once(`draft ${keyOf(edit)}`, () => this.#draw("small", edit, true));
    return this.#asInput(drawn);
  }

  /**
   * Resolves to an edit's `sharp` picture and the classifier's `picture`, and remembers neither.
   * @param {Edit} edit
   * @param {boolean} isQuick Leaves out the enlarger and the fine prior, the two slowest steps.
   */
  async render(edit, isQuick) {
    if (isEmpty(edit)) return { sharp: this.pictures.large, picture: this.x };
    const sharp = await this.#draw("large", edit, isQuick);
    return { sharp, picture: await (isQuick ? this.#reduceQuickly(sharp) : this.#reduce(sharp)) };
  }

  /** @param {Tensor} sharp */
  async #reduceQuickly(sharp) {
    const { model, x, pictures } = this;
    const filter = this.#isLanczos ? "lanczos" : "bilinear";
    /** @param {Tensor} large */
    const shrunk = (large) =>
      inputOf(model, resized(toImage(large, model.large), model.size, filter));
    const before = await this.#once("shrunk", async () => shrunk(pictures.large));
    const after = shrunk(sharp);
    return confined(this, quantised(x.map((value, at) => value + after[at] - before[at])));
  }

  /** @param {Edit} edit */
  sharp(edit) {
    return this.#once(`sharp ${keyOf(edit)}`, () => this.#draw("large", edit));
  }

  /**
   * Resolves to the 8-bit picture that the classifier gets of the edited photo.
   * @param {Edit} edit
   */
  async picture(edit) {
    if (isEmpty(edit)) return this.x;
    return this.#once(`picture ${keyOf(edit)}`, async () => {
      const picture = await this.#reduce(await this.sharp(edit));
      this.#known.push({ picture, edit });
      return picture;
    });
  }

  /**
   * Returns the edit for which the method `picture` gave these pixels, if any.
   * @param {Tensor} picture
   */
  editOf(picture) {
    if (same(picture, this.x)) return noEdit();
    return this.#known.find((known) => same(known.picture, picture))?.edit;
  }

  /**
   * Resolves to the face as the face priors see faces.
   * @param {Tensor} picture
   */
  aligned(picture) {
    return this.model.step("alignedFace", { picture, ...this.#placement });
  }

  /**
   * Resolves to pictures of the same face before other backgrounds.
   * @param {number} style
   */
  async inOtherSurroundings(style) {
    const surface = await this.#surface("small", style);
    const { parts } = this.renderer.face;
    const batch = await this.model.step("inOtherSurroundings", { ...surface, parts });
    const pictures = rows(batch, this.pictures.small.length);
    return Promise.all(pictures.map((picture) => this.#asInput(picture)));
  }
}
