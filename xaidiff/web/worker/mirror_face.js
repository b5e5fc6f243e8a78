// Reads the face of each frame of the mirror, and draws an edit of its features on the whole frame.
import { config } from "./constants.js";
import { lockOf, placed, regionAround } from "./face_photo.js";
import { FaceRenderer, hasMesh, stagesFor } from "./face_renderer.js";
import { memory } from "./memory.js";
import { overlay } from "./mirror_overlay.js";
import { feathered } from "./pasting.js";
import { copyOf, toTensor } from "./pixels.js";
import { quickCut, upright } from "./region.js";

/** @import { Tile } from "./mirror_overlay.js" */
/** @import { Model } from "./model.js" */

// Frames between two looks at the hair and the person: if an edit depends on them, and if not.
const HAIR_FRAMES = 12;
const OTHER_FRAMES = 60;
const STAGES_ON_HAIR = ["dye", "bangs", "light"];

// The face's tile is wider than its crop, since a beard or an open jaw reaches beyond that.
const FACE_SPAN = 1.15;

export class FacePainter {
  #model;
  #lasting = memory();
  /** The latest result of the step `surroundings`. @type {Fields | null} */
  #around = null;
  #aroundAge = 0;
  #drawsOnHair = false;

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
  }

  /** Call it when the face is lost, since the next may be another. */
  forgetFace() {
    this.#around = null;
  }

  /**
   * Resolves to the renderer of a frame's face, or to null if the mesh finds none there.
   * @param {ImageData} photo
   * @param {Region} crop
   */
  async read(photo, crop) {
    const model = this.#model;
    /** @param {number} span @param {number} side */
    const cutAround = (span, side) =>
      toTensor(quickCut(photo, regionAround(crop, span), [side, side]));

    const portrait = cutAround(config.geometry.field_span, config.geometry.portrait_side);
    const face = await model.step("readFace", { portrait });
    if (!hasMesh(face)) return null;
    this.#aroundAge++;
    if (!this.#around || this.#aroundAge >= (this.#drawsOnHair ? HAIR_FRAMES : OTHER_FRAMES)) {
      this.#aroundAge = 0;
      const wide = cutAround(config.geometry.wide_span, config.geometry.wide_side);
      this.#around = await model.step("surroundings", { wide, parts: face.parts });
    }
    return new FaceRenderer(model, face, this.#around, this.#lasting);
  }

  /**
   * Resolves to a canvas on which nothing is locked.
   * @param {CanvasSize} size
   * @param {Tensor} picture
   * @param {Placement} placement
   */
  async #canvas(size, picture, { to_frame }) {
    const model = this.#model;
    const locking = await this.#lasting("lock", () => lockOf(model, null, to_frame));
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
    const size = this.#model.large;
    const region = regionAround(crop, span);
    const before = toTensor(quickCut(frame, region, size));
    // The tile always lies alike in the face's frame, so its canvas is made once.
    const made = await this.#lasting(`canvas ${span}`, () =>
      this.#canvas("large", before, placed(region, crop)),
    );
    const canvas = { ...made, picture: before };
    const scene = { ...plan, canvas, maps: await renderer.maps("large", canvas, plan.style) };
    return { tile: { region, size, before }, scene };
  }

  /**
   * @param {FaceRenderer} renderer
   * @param {Plan} plan
   * @param {ImageData} frame
   * @param {Region} crop
   * @returns {Promise<Tile>}
   */
  async #hairTile(renderer, plan, frame, crop) {
    const { tile, scene } = await this.#tileAround(
      renderer,
      plan,
      frame,
      crop,
      config.geometry.wide_span,
    );
    const after = await renderer.paint("large", { dyed: true, finished: true }, scene, tile.before);
    return { ...tile, after, isRecolouring: true };
  }

  /**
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
   * @param {FaceRenderer} renderer
   * @param {Plan} plan
   * @param {ImageData} frame
   * @param {Region} crop
   * @returns {Promise<Tile>}
   */
  async #lightTile(renderer, plan, frame, crop) {
    const { size } = this.#model;
    const region = upright([0, 0, frame.width, frame.height]);
    const before = toTensor(quickCut(frame, region, size));
    // Light needs no textures. With a fixed `pixel`, they are not made anew as the face moves.
    const made = await this.#canvas("small", before, placed(region, crop));
    const canvas = { ...made, pixel: Float32Array.of(1) };
    const scene = { ...plan, canvas, maps: await renderer.maps("small", canvas, plan.style) };
    const after = await renderer.paint("small", { relit: true, finished: true }, scene, before);
    return { region, size, before, after, isRecolouring: true };
  }

  /**
   * Resolves to a copy of the photo with the edit. Dye, the face's own features and light each
   * reach differently far, so each is drawn on a tile of its own.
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
      const feather = feathered(frame, tile.region);
      overlay(frame, tile, (u, v) => opacity * feather(u, v));
    }

    if (stages.has("dye")) lay(await this.#hairTile(renderer, plan, frame, crop));
    if (onFace.size || plan.retouch) {
      lay(await this.#faceTile(renderer, { ...plan, stages: onFace }, frame, crop));
    }
    if (stages.has("light")) lay(await this.#lightTile(renderer, plan, frame, crop));
    return frame;
  }
}
