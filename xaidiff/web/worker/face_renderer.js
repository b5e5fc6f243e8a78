// Draws edits on a face by warping and recolouring the photo. An `Edit` is one amount for each
// "feature", a named change such as a smile or eyeglasses, and a style: the number of a variant,
// such as the shape of the eyeglasses.
//
// Each step of drawing is an ONNX graph, which `xaidiff/web/face_graphs.py` exports and explains.
// `model.step` runs such a graph by its name, and returns a tensor or `Fields`, an object of named
// tensors. This file only chooses the steps that an edit needs, and chains them as
// `xaidiff/faces/renderer.py` does:
//
// 1. `FaceRenderer.of` analyses the photo once: the face's landmarks and the masks of its `parts`,
//    such as the lips (`face`), and masks of the hair and the person (`around`).
// 2. `plan` works out an edit's warp and colour layers. A "retouch" is such a layer, added to the
//    photo. To remove something, such as real eyeglasses, the retouch is made by the editor: an
//    image-to-image network. The editor is borrowed from the face classifier that comes with
//    xaidiff, and the borrowed graphs are named "borrowed.NAME".
// 3. `draw` applies a plan to a canvas: a picture, with each pixel's position relative to the face.
//    A `Scene` is a plan with its canvas. A canvas has one of two sizes: "small" for the
//    classifier's input, and "large" for display.
import { config } from "./config.js";
import { memoiser } from "./memoiser.js";
import { add, lerp } from "./numbers.js";

/** @import { Model } from "./model.js" */

const REMEMBERED_REDRAWINGS = 24; // cached removals; dragging a slider makes many

/**
 * Returns the edit that changes nothing.
 * @returns {Edit}
 */
export const noEdit = (style = 0) => ({ amounts: config.features.names.map(() => 0), style });

/** @param {Edit} edit */
export const isEmpty = ({ amounts }) => !amounts.some(Boolean);

/**
 * Returns a text that is the same for equal edits, for use in a cache.
 * @param {Edit} edit
 */
export const editKey = ({ amounts, style }) => `${amounts} ${style}`;

/**
 * Returns the edit with another amount of one feature.
 * @param {Edit} edit
 * @param {number} feature
 * @param {number} amount
 * @returns {Edit}
 */
export function withAmount({ amounts, style }, feature, amount) {
  return { amounts: amounts.with(feature, amount), style };
}

/**
 * Returns the edit that lies `share` of the way from `start` to `end`.
 * @param {Edit} start
 * @param {Edit} end
 * @param {number} share
 * @returns {Edit}
 */
export function interpolateEdit(start, end, share) {
  return { amounts: lerp(start.amounts, end.amounts, share), style: end.style };
}

/**
 * Rebuilds an edit from the list of changed features and the style that a result records.
 * @param {FeatureChange[]} changes
 * @returns {Edit}
 */
export function editFromChanges(changes, style = 0) {
  const amounts = config.features.names.map(
    (name) => changes.find(({ feature }) => feature === name)?.amount ?? 0,
  );
  return { amounts, style };
}

/**
 * Returns the stages of drawing that these amounts need, such as "warp", "dye" or "light".
 * @param {number[]} amounts
 */
export function stagesFor(amounts) {
  const { names, stages } = config.features;
  // Each stage lists the features that need it with the sign of the amount, such as "smile+".
  const used = amounts.flatMap((amount, feature) => {
    if (!amount) return [];
    return names[feature] + (amount > 0 ? "+" : "-");
  });
  /** @param {string} stage */
  const isNeeded = (stage) => stages[stage].some((direction) => used.includes(direction));
  return new Set(Object.keys(stages).filter(isNeeded));
}

/**
 * Returns whether the step `readFace` has found a face's landmarks (its "mesh"). `presence` is the
 * probability that the crop shows a face.
 * @param {Fields} face
 */
export const hasMesh = (face) => face.presence[0] > config.renderer.min_presence;

/** Draws any number of edits on one face of one photo. */
export class FaceRenderer {
  #memo = memoiser();
  #redrawings = memoiser(REMEMBERED_REDRAWINGS);
  #perFace;

  /**
   * @param {Model} model
   * @param {Fields} face The result of the step `readFace`.
   * @param {Fields} around The result of the step `surroundings`.
   * @param {Memoiser} perFace A cache for results that hold for other photos of this face too.
   */
  constructor(model, face, around, perFace = memoiser()) {
    this.model = model;
    this.face = face;
    this.around = around;
    this.#perFace = perFace;
  }

  /**
   * Analyses a face. Resolves to null if no landmarks are found in the portrait.
   * @param {Model} model
   * @param {Tensor} portrait A close crop of the face.
   * @param {Tensor} wide A crop that also has the hair.
   */
  static async of(model, portrait, wide) {
    const face = await model.step("readFace", { portrait });
    if (!hasMesh(face)) return null;
    const around = await model.step("surroundings", { wide, parts: face.parts });
    return new FaceRenderer(model, face, around);
  }

  /**
   * Resolves to the crop of the face that the editor takes: at the editor's size (`small`), and at
   * the resolution of the close crop that was analysed (`large`).
   */
  #editorViews() {
    return this.#memo("editorViews", () => this.model.step("editorViews", this.face));
  }

  /**
   * Resolves to each feature's range of amounts (`limits`), and its cost (`prices`). The page
   * explains a classifier by searching for the cheapest edit that changes its answer.
   */
  limitsAndPrices() {
    const { model, face, around } = this;
    return this.#memo("limitsAndPrices", async () => {
      const { small } = await this.#editorViews();
      // The borrowed classifier's answers rule out changes such as a second pair of eyeglasses.
      const logOdds = await model.run("borrowed.logOdds", small);
      return model.step("limitsAndPrices", { face, around, log_odds: logOdds });
    });
  }

  /**
   * Resolves to the retouch by which the editor takes something away, such as real eyeglasses.
   * @param {number[]} ask An amount for each feature that the editor can remove
   *   (`config.features.redrawn`). The one to remove is negative, and the others are 0.
   * @param {number} style
   * @param {boolean} isDraft
   */
  async #redraw(ask, style, isDraft) {
    const { model, face, around } = this;
    const { small, large } = await this.#editorViews();
    const request = await model.step("editorRequest", { ask, style });
    // The editor's inputs: which labels to turn on or off, how strongly, and two kinds of noise.
    // `request.share` is the fraction of the editor's change to use.
    const inputs = [request.signs, request.levels, request.style, request.grain];
    const fullyEdited = await model.run("borrowed.edit", small, ...inputs);
    const edited = lerp(small, fullyEdited, request.share[0]);
    // A draft is enlarged by interpolation. Otherwise a super-resolution network is used, and
    // `guessedDetail` is the detail that this network adds to the unedited picture.
    let enlarged;
    if (isDraft) {
      enlarged = await model.run("borrowed.enlargeQuickly", large, small, edited);
    } else {
      const guessedDetail = await this.#memo("guess", () =>
        model.run("borrowed.guessDetail", large, small),
      );
      enlarged = await model.run("borrowed.enlarge", large, small, guessedDetail, edited);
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
    const { names, redrawn } = config.features;
    const parts = [];
    for (const name of redrawn) {
      const amount = amounts[names.indexOf(name)];
      if (amount >= 0) continue;
      const ask = redrawn.map((other) => (other === name ? amount : 0));
      const key = `${ask} ${style} ${isDraft}`;
      parts.push(await this.#redrawings(key, () => this.#redraw(ask, style, isDraft)));
    }
    if (stages.has("skin")) {
      const retouches = await this.#memo("skin", () =>
        model.step("skinRetouches", { face, around }),
      );
      parts.push(await model.step("skinRetouch", { retouches, amounts }));
    }
    return parts.length ? parts.reduce((total, part) => add(total, part)) : undefined;
  }

  /**
   * Resolves to an edit's plan: the warp and the layers, which are the same for every canvas.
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
    // `tint` is the colour change of make-up and expression. `strands` is the texture of dyed hair,
    // and `fringe` is the texture of drawn bangs.
    if (stages.has("tint")) plan.tint = await model.step("tint", plan);
    if (stages.has("dye")) {
      plan.strands = await this.#perFace("strands", () => model.step("strands", plan));
    }
    if (stages.has("bangs")) {
      plan.fringe = await this.#perFace(`fringe ${edit.style}`, () => model.step("fringe", plan));
    }
    return plan;
  }

  /**
   * Resolves to the face's masks and textures, sampled at a canvas's pixels.
   * @param {CanvasSize} size
   * @param {Fields} canvas
   * @param {number} style
   */
  async maps(size, canvas, style) {
    const { model, face, around } = this;
    // The size of the finest detail that the canvas can show. The textures are blurred to match.
    const { pixel } = canvas;
    const key = `textures ${style} ${pixel[0].toPrecision(3)}`;
    const textures = await this.#perFace(key, () => model.step("textures", { style, pixel }));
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
   * Draws the stages that come before the warp, and so move with the face.
   * @param {CanvasSize} size
   * @param {Scene} scene
   */
  drawColours(size, scene) {
    const { stages, retouch, tint, canvas } = scene;
    const steps = {
      applyRetouch: retouch,
      applyTint: tint,
      drawFacialHair: stages.has("facial_hair"),
      dyeHair: stages.has("dye"),
      addBangs: stages.has("bangs"),
    };
    return this.paint(size, steps, scene, canvas.picture);
  }

  /**
   * Draws the rest, on the picture that was coloured and warped.
   * @param {CanvasSize} size
   * @param {Scene} scene
   * @param {Tensor} picture
   */
  drawAfterWarp(size, scene, picture) {
    const { stages, opacities } = scene;
    const steps = {
      // `opacities` are those of drawn teeth and of a line between the lips.
      drawMouth: opacities?.some(Boolean),
      drawEyeglasses: stages.has("eyeglasses"),
      adjustLighting: stages.has("light"),
      // Keeps a black-and-white photo grey, and undoes any change outside the region that the user
      // allows to change.
      limitChange: true,
    };
    return this.paint(size, steps, scene, picture);
  }

  /**
   * Draws a whole plan on its canvas: the colours, the warp, and then the rest.
   * @param {CanvasSize} size
   * @param {Scene} scene
   */
  async draw(size, scene) {
    const coloured = await this.drawColours(size, scene);
    const warped = await this.paint(size, { applyWarp: scene.warp }, scene, coloured);
    return this.drawAfterWarp(size, scene, warped);
  }
}
