// Draws an edit of a face on whole frames of the "mirror", the page's live camera view. An edit is
// an amount for each "feature", a named change such as a smile, and a style: a number that chooses
// the features' look, such as the shape of eyeglasses. `mirror_features.js` chooses the edit, and
// this file draws it more quickly than `face_photo.js` and `xaidiff/faces/photo.py`, which do so
// for a still photo.
//
// `read` finds the face's landmarks in every frame, but the masks of the hair and the person only
// now and then. `draw` lets a `FaceRenderer` draw on up to three tiles, and applies their changes
// to the frame (`overlay`). A tile is a region of the frame, resized for an ONNX graph: to the
// classifier's input size ("small") or to a larger one ("large").
//
// `crop` is the square of the frame that has the eyes and the mouth at standard positions. A span
// is a tile's side divided by the crop's side. A canvas is a picture together with each pixel's
// position relative to the face. A plan has an edit's warp and colour layers, and lists the
// `stages` of drawing that it needs, such as "dye" (of the hair) or "light" (a change of lighting).
// A scene is a plan with a canvas, and with the face's masks at the canvas's pixels (`maps`).
// `model` holds the classifier and the ONNX graphs, and `model.step` runs one graph by its name.
import { config } from "./config.js";
import { lockOf, placementIn, regionAround } from "./face_photo.js";
import { FaceRenderer, hasMesh, stagesFor } from "./face_renderer.js";
import { memoiser } from "./memoiser.js";
import { overlay } from "./mirror_overlay.js";
import { featherWeight } from "./pasting.js";
import { copyOf, toTensor } from "./pixels.js";
import { cutRegionQuickly, regionFromBox } from "./region.js";

/** @import { Tile } from "./mirror_overlay.js" */
/** @import { Model } from "./model.js" */

// The masks of the hair and the person are renewed every `HAIR_FRAMES` frames if the edit has one
// of `STAGES_ON_HAIR`, and otherwise every `OTHER_FRAMES` frames.
const HAIR_FRAMES = 12;
const OTHER_FRAMES = 60;
const STAGES_ON_HAIR = ["dye", "bangs", "light"];

// The face's tile is wider than its crop, since a beard or an open jaw reaches beyond that.
const FACE_SPAN = 1.15;

export class FacePainter {
  #model;
  // A cache for results that stay the same from frame to frame.
  #perFace = memoiser();
  /** The latest masks of the hair and the person. @type {Fields | null} */
  #around = null;
  #aroundAge = 0;
  #drawsOnHair = false;

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
  }

  /** Call it when the face is lost, since the next face may be someone else's. */
  forgetFace() {
    this.#around = null;
  }

  /**
   * Resolves to the renderer of a frame's face, or to null if no landmarks are found there.
   * @param {ImageData} photo
   * @param {Region} crop
   */
  async read(photo, crop) {
    const model = this.#model;
    /** @param {number} span @param {number} side */
    const cutAround = (span, side) =>
      toTensor(cutRegionQuickly(photo, regionAround(crop, span), [side, side]));

    // The spans, and the sides in pixels, of a close crop of the face and of a wide one with the
    // hair.
    const { field_span, portrait_side, wide_span, wide_side } = config.geometry;
    const portrait = cutAround(field_span, portrait_side);
    const face = await model.step("readFace", { portrait });
    // The "mesh" is the face's landmarks. `face.parts` has the masks of the face's parts.
    if (!hasMesh(face)) return null;
    this.#aroundAge++;
    const maxAge = this.#drawsOnHair ? HAIR_FRAMES : OTHER_FRAMES;
    if (!this.#around || this.#aroundAge >= maxAge) {
      this.#aroundAge = 0;
      const wide = cutAround(wide_span, wide_side);
      this.#around = await model.step("surroundings", { wide, parts: face.parts });
    }
    return new FaceRenderer(model, face, this.#around, this.#perFace);
  }

  /**
   * Resolves to a canvas on which every pixel may change. `to_frame` is the affine map from the
   * picture to coordinates in which the crop runs from -1 to 1.
   * @param {CanvasSize} size
   * @param {Tensor} picture
   * @param {Placement} placement
   */
  async #canvas(size, picture, { to_frame }) {
    const model = this.#model;
    // The graph needs a mask of the pixels that may change. This one allows all of them.
    const locking = await this.#perFace("lock", () => lockOf(model, null, to_frame));
    // The size of a pixel in those coordinates, which is fixed here.
    const photo_pixel = 2 / config.geometry.wide_side;
    return model.step(`${size}.canvas`, { picture, to_frame, photo_pixel, ...locking });
  }

  /**
   * Resolves to a large tile around the face, and to the scene for drawing on it.
   * @param {FaceRenderer} renderer
   * @param {Plan} plan
   * @param {ImageData} frame
   * @param {Region} crop
   * @param {number} span
   */
  async #tileAround(renderer, plan, frame, crop, span) {
    const size = this.#model.largeSize;
    const region = regionAround(crop, span);
    const before = toTensor(cutRegionQuickly(frame, region, size));
    // The tile always lies in the same place on the face, so its canvas is made once.
    const template = await this.#perFace(`canvas ${span}`, () =>
      this.#canvas("large", before, placementIn(region, crop)),
    );
    const canvas = { ...template, picture: before };
    const scene = { ...plan, canvas, maps: await renderer.maps("large", canvas, plan.style) };
    return { tile: { region, size, before }, scene };
  }

  /**
   * Resolves to a wide tile with the hair dyed.
   * @param {FaceRenderer} renderer
   * @param {Plan} plan
   * @param {ImageData} frame
   * @param {Region} crop
   * @returns {Promise<Tile>}
   */
  async #hairTile(renderer, plan, frame, crop) {
    const { wide_span } = config.geometry;
    const { tile, scene } = await this.#tileAround(renderer, plan, frame, crop, wide_span);
    const after = await renderer.paint(
      "large",
      // The steps to run. `limitChange` keeps a black-and-white picture grey.
      { dyeHair: true, limitChange: true },
      scene,
      tile.before,
    );
    // `isRecolouring` makes `overlay` keep the frame's fine texture.
    return { ...tile, after, isRecolouring: true };
  }

  /**
   * Resolves to a close tile with the changes of the face itself.
   * @param {FaceRenderer} renderer
   * @param {Plan} plan
   * @param {ImageData} frame
   * @param {Region} crop
   * @returns {Promise<Tile>}
   */
  async #faceTile(renderer, plan, frame, crop) {
    const { tile, scene } = await this.#tileAround(renderer, plan, frame, crop, FACE_SPAN);
    return { ...tile, after: await renderer.draw("large", scene), isRecolouring: false };
  }

  /**
   * Resolves to a tile of the whole frame with the change of light.
   * @param {FaceRenderer} renderer
   * @param {Plan} plan
   * @param {ImageData} frame
   * @param {Region} crop
   * @returns {Promise<Tile>}
   */
  async #lightTile(renderer, plan, frame, crop) {
    const { size } = this.#model;
    const region = regionFromBox([0, 0, frame.width, frame.height]);
    const before = toTensor(cutRegionQuickly(frame, region, size));
    // The renderer caches the skin's textures by `pixel`, the size of the finest detail that the
    // canvas can show. Lighting needs no textures, so a fixed `pixel` keeps them from being made
    // anew as the face moves.
    const template = await this.#canvas("small", before, placementIn(region, crop));
    const canvas = { ...template, pixel: Float32Array.of(1) };
    const scene = { ...plan, canvas, maps: await renderer.maps("small", canvas, plan.style) };
    const after = await renderer.paint(
      "small",
      { adjustLighting: true, limitChange: true },
      scene,
      before,
    );
    return { region, size, before, after, isRecolouring: true };
  }

  /**
   * Resolves to a copy of the photo with the edit. Dye, the face's own features and light cover
   * areas of different sizes, so each is drawn on a tile of its own.
   * @param {FaceRenderer} renderer
   * @param {ImageData} photo
   * @param {Region} crop
   * @param {Edit} edit
   * @param {number} opacity
   */
  async draw(renderer, photo, crop, edit, opacity) {
    const stages = stagesFor(edit.amounts);
    this.#drawsOnHair = STAGES_ON_HAIR.some((stage) => stages.has(stage));
    const plan = await renderer.plan(edit, true);
    const onFace = new Set([...stages].filter((stage) => stage !== "dye" && stage !== "light"));
    const frame = copyOf(photo);

    /** @param {Tile} tile */
    function lay(tile) {
      const feather = featherWeight(frame, tile.region);
      overlay(frame, tile, (u, v) => opacity * feather(u, v));
    }

    if (stages.has("dye")) lay(await this.#hairTile(renderer, plan, frame, crop));
    // A `retouch` is a colour layer that changes the skin or removes something, such as eyeglasses.
    if (onFace.size || plan.retouch) {
      lay(await this.#faceTile(renderer, { ...plan, stages: onFace }, frame, crop));
    }
    if (stages.has("light")) lay(await this.#lightTile(renderer, plan, frame, crop));
    return frame;
  }
}
