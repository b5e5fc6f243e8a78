// `faces/renderer.py`. Each step of drawing is a graph, and this file only chooses among them.
import { config } from "./constants.js";
import { memory } from "./memory.js";
import { added, lerp } from "./numbers.js";

/** @import { Model } from "./model.js" */

const REMEMBERED_REDRAWINGS = 24; // a slider's drag asks for a new one at every step

/** @returns {Edit} */
export const noEdit = (style = 0) => ({ amounts: config.features.NAMES.map(() => 0), style });

/** @param {Edit} edit */
export const isEmpty = ({ amounts }) => !amounts.some(Boolean);

/** @param {Edit} edit */
export const keyOf = ({ amounts, style }) => `${amounts} ${style}`;

/**
 * Returns the edit with another amount of one feature.
 * @param {Edit} edit
 * @param {number} feature
 * @param {number} amount
 * @returns {Edit}
 */
export function moved({ amounts, style }, feature, amount) {
  return { amounts: amounts.with(feature, amount), style };
}

/**
 * Returns the edit that lies `share` of the way from `start` to `end`.
 * @param {Edit} start
 * @param {Edit} end
 * @param {number} share
 * @returns {Edit}
 */
export function between(start, end, share) {
  return { amounts: lerp(start.amounts, end.amounts, share), style: end.style };
}

/**
 * Returns the edit that an example's `changes` and `style` describe.
 * @param {FeatureChange[]} changes
 * @returns {Edit}
 */
export function editOf(changes, style = 0) {
  const amounts = config.features.NAMES.map(
    (name) => changes.find(({ feature }) => feature === name)?.amount ?? 0,
  );
  return { amounts, style };
}

/**
 * Returns the stages of drawing that these amounts need.
 * @param {number[]} amounts
 */
export function stagesFor(amounts) {
  const { NAMES, STAGES } = config.features;
  // `STAGES` lists features with their directions, such as "smile+".
  const used = amounts.flatMap((amount, feature) =>
    amount ? [NAMES[feature] + (amount > 0 ? "+" : "-")] : [],
  );
  const stages = Object.keys(STAGES);
  return new Set(stages.filter((stage) => STAGES[stage].some((each) => used.includes(each))));
}

/**
 * Whether the step `readFace` has found a face.
 * @param {Fields} face
 */
export const hasMesh = (face) => face.presence[0] > config.renderer.min_presence;

/** Draws any number of edits on one face of one photo. */
export class FaceRenderer {
  #once = memory();
  #redrawings = memory(REMEMBERED_REDRAWINGS);
  #lasting;

  /**
   * @param {Model} model
   * @param {Fields} face The result of the step `readFace`.
   * @param {Fields} around The result of the step `surroundings`.
   * @param {Memory} lasting For what holds for other photos of this face too.
   */
  constructor(model, face, around, lasting = memory()) {
    this.model = model;
    this.face = face;
    this.around = around;
    this.#lasting = lasting;
  }

  /**
   * Resolves to null if the mesh finds no face in the portrait.
   * @param {Model} model
   * @param {Tensor} portrait
   * @param {Tensor} wide
   */
  static async of(model, portrait, wide) {
    const face = await model.step("readFace", { portrait });
    if (!hasMesh(face)) return null;
    const around = await model.step("surroundings", { wide, parts: face.parts });
    return new FaceRenderer(model, face, around);
  }

  #asEditorSees() {
    return this.#once("seen", () => this.model.step("asEditorSees", this.face));
  }

  /** Resolves to each feature's `limits` and `prices` for this face. */
  reach() {
    const { model, face, around } = this;
    return this.#once("reach", async () => {
      const { small } = await this.#asEditorSees();
      const margins = await model.run("borrowed.margins", small);
      return model.step("reach", { face, around, margins });
    });
  }

  /**
   * Resolves to the retouch by which the editor takes something away, such as real eyeglasses.
   * @param {number[]} ask The amount of each of `config.features.REDRAWN`.
   * @param {number} style
   * @param {boolean} isDraft
   */
  async #redrawn(ask, style, isDraft) {
    const { model, face, around } = this;
    const { small, large } = await this.#asEditorSees();
    const request = await model.step("editorRequest", { ask, style });
    const asked = [request.signs, request.levels, request.style, request.grain];
    const edited = lerp(small, await model.run("borrowed.edit", small, ...asked), request.share[0]);
    let enlarged;
    if (isDraft) {
      enlarged = await model.run("borrowed.rough", large, small, edited);
    } else {
      const guessed = await this.#once("guess", () => model.run("borrowed.guess", large, small));
      enlarged = await model.run("borrowed.sharpen", large, small, guessed, edited);
    }
    return model.step("asRetouch", { large: enlarged, edited, small, ask, face, around });
  }

  /**
   * Resolves to the sum of an edit's retouches, if it has any.
   * @param {Edit} edit
   * @param {Set<string>} stages
   * @param {boolean} isDraft
   */
  async #retouch({ amounts, style }, stages, isDraft) {
    const { model, face, around } = this;
    const { NAMES, REDRAWN } = config.features;
    const parts = [];
    for (const name of REDRAWN) {
      const amount = amounts[NAMES.indexOf(name)];
      if (amount >= 0) continue;
      const ask = REDRAWN.map((each) => (each === name ? amount : 0));
      const key = `${ask} ${style} ${isDraft}`;
      parts.push(await this.#redrawings(key, () => this.#redrawn(ask, style, isDraft)));
    }
    if (stages.has("skin")) {
      const retouches = await this.#once("skin", () =>
        model.step("skinRetouches", { face, around }),
      );
      parts.push(await model.step("skinRetouch", { retouches, amounts }));
    }
    return parts.length ? parts.reduce((total, part) => added(total, part)) : undefined;
  }

  /**
   * Works an edit out, as far as that is the same on every picture.
   * @param {Edit} edit
   * @param {boolean} isDraft Whether speed matters more than sharpness.
   */
  async plan(edit, isDraft = false) {
    const { model, face, around } = this;
    const stages = stagesFor(edit.amounts);
    const retouch = await this.#retouch(edit, stages, isDraft);
    /** @type {Plan} */
    const plan = { ...edit, face, around, stages, retouch };
    if (stages.has("warp")) {
      Object.assign(plan, await model.step("reshaping", { ...edit, points: face.points }));
    }
    if (stages.has("tint")) plan.tint = await model.step("tint", plan);
    if (stages.has("dye")) {
      plan.strands = await this.#lasting("strands", () => model.step("strands", plan));
    }
    if (stages.has("bangs")) {
      plan.fringe = await this.#lasting(`fringe ${edit.style}`, () => model.step("fringe", plan));
    }
    return plan;
  }

  /**
   * Resolves to the face's fields, read at a canvas's pixels.
   * @param {CanvasSize} size
   * @param {Fields} canvas
   * @param {number} style
   */
  async maps(size, canvas, style) {
    const { model, face, around } = this;
    const { pixel } = canvas;
    const key = `textures ${style} ${pixel[0].toPrecision(3)}`;
    const textures = await this.#lasting(key, () => model.step("textures", { style, pixel }));
    return model.step(`${size}.maps`, { canvas, face, around, textures });
  }

  /**
   * Runs drawing steps on a picture, one after another.
   * @param {CanvasSize} size
   * @param {Record<string, unknown>} steps Whether each is needed, by name and in their order.
   * @param {Scene} scene
   * @param {Tensor} picture
   */
  async paint(size, steps, scene, picture) {
    for (const [name, isNeeded] of Object.entries(steps)) {
      if (isNeeded) picture = await this.model.step(`${size}.${name}`, { ...scene, picture });
    }
    return picture;
  }

  /**
   * Draws all that moves with the face.
   * @param {CanvasSize} size
   * @param {Scene} scene
   */
  coloured(size, scene) {
    const { stages, retouch, tint, canvas } = scene;
    const steps = {
      retouched: retouch,
      tinted: tint,
      withFacialHair: stages.has("facial_hair"),
      dyed: stages.has("dye"),
      withBangs: stages.has("bangs"),
    };
    return this.paint(size, steps, scene, canvas.picture);
  }

  /**
   * Draws the rest, on the picture that was coloured and warped.
   * @param {CanvasSize} size
   * @param {Scene} scene
   * @param {Tensor} picture
   */
  completed(size, scene, picture) {
    const { stages, opacities } = scene;
    const steps = {
      withMouth: opacities?.some(Boolean),
      withEyeglasses: stages.has("eyeglasses"),
      relit: stages.has("light"),
      finished: true,
    };
    return this.paint(size, steps, scene, picture);
  }

  /** @param {CanvasSize} size @param {Scene} scene */
  async draw(size, scene) {
    const coloured = await this.coloured(size, scene);
    const warped = await this.paint(size, { warped: scene.warp }, scene, coloured);
    return this.completed(size, scene, warped);
  }
}
