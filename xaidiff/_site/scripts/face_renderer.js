// `faces/renderer.py`. Each step of drawing is a graph, and this file only chooses among them.
// An edit is { amounts, style }, with one amount for each of `C.features.NAMES`.
import { C } from "./runtime.js";
import { lerp } from "./pixels.js";

/** Returns a function that works a value out once for each key, unless that fails. */
export function memory() {
  const known = new Map();
  return (key, work) => {
    if (!known.has(key)) known.set(key, work());
    return known.get(key).catch((error) => {
      known.delete(key);
      throw error;
    });
  };
}

export const noEdit = (style = 0) => ({ amounts: C.features.NAMES.map(() => 0), style });
export const isEmpty = ({ amounts }) => !amounts.some(Boolean);
export const keyOf = ({ amounts, style }) => `${amounts} ${style}`;
export const moved = ({ amounts, style }, feature, amount) => ({
  amounts: amounts.with(feature, amount),
  style,
});

/** Returns the edit that an example's `changes` and `style` describe. */
export function editOf({ changes, style = 0 }) {
  const amountOf = (name) => changes.find(({ feature }) => feature === name)?.amount ?? 0;
  return { amounts: C.features.NAMES.map(amountOf), style };
}

/** Returns the stages of drawing that these amounts need. */
export function stagesFor(amounts) {
  const { NAMES, STAGES } = C.features;
  const signed = (amount, feature) => (amount ? NAMES[feature] + (amount > 0 ? "+" : "-") : "");
  const used = Array.from(amounts, signed);
  const isNeeded = (stage) => STAGES[stage].some((each) => used.includes(each));
  return new Set(Object.keys(STAGES).filter(isNeeded));
}

/** One face of one photo. `face` and `around` are the results of their steps. */
export class FaceRenderer {
  #once = memory();

  /** `lasting` is a `memory` for what holds for other photos of this face too. */
  constructor(model, face, around, lasting = memory()) {
    Object.assign(this, { model, face, around, lasting });
  }

  /** Resolves to null if the mesh finds no face in the portrait. */
  static async of(model, portrait, wide) {
    const face = await model.step("readFace", { portrait });
    if (face.presence[0] <= C.renderer.LEAST_PRESENCE) return null;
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
      const margins = await model.run("borrowed.margins", (await this.#asEditorSees()).small);
      return model.step("reach", { face, around, margins });
    });
  }

  async #redrawn(ask, style, isDraft) {
    const { model, face, around } = this;
    const { small, large } = await this.#asEditorSees();
    const request = await model.step("editorRequest", { ask, style });
    const asked = [request.signs, request.levels, request.style, request.grain];
    const edited = lerp(small, await model.run("borrowed.edit", small, ...asked), request.share[0]);
    const guessed = () => this.#once("guess", () => model.run("borrowed.guess", large, small));
    const enlarged = isDraft
      ? await model.run("borrowed.rough", large, small, edited)
      : await model.run("borrowed.sharpen", large, small, await guessed(), edited);
    return model.step("asRetouch", { large: enlarged, edited, small, ask, face, around });
  }

  async #retouch({ amounts, style }, stages, isDraft) {
    const { model, face, around } = this;
    const { NAMES, REDRAWN } = C.features;
    const parts = [];
    for (const name of REDRAWN) {
      const amount = amounts[NAMES.indexOf(name)];
      if (amount >= 0) continue;
      const ask = REDRAWN.map((each) => (each === name ? amount : 0));
      const key = `${ask} ${style} ${isDraft}`;
      parts.push(await this.#once(key, () => this.#redrawn(ask, style, isDraft)));
    }
    if (stages.has("skin")) {
      const retouches = await this.#once("skin", () =>
        model.step("skinRetouches", { face, around }),
      );
      parts.push(await model.step("skinRetouch", { retouches, amounts }));
    }
    return parts.length ? parts.reduce((a, b) => a.map((value, i) => value + b[i])) : null;
  }

  /** Works an edit out. The plan holds every input of the drawing steps but the picture's own. */
  async plan(edit, isDraft = false) {
    const { model, face, around, lasting } = this;
    const stages = stagesFor(edit.amounts);
    const plan = { ...edit, face, around, stages };
    plan.retouch = await this.#retouch(edit, stages, isDraft);
    if (stages.has("warp")) {
      Object.assign(plan, await model.step("reshaping", { ...edit, points: face.points }));
    }
    if (stages.has("tint")) plan.tint = await model.step("tint", plan);
    if (stages.has("dye"))
      plan.strands = await lasting("strands", () => model.step("strands", plan));
    if (stages.has("bangs")) {
      plan.fringe = await lasting(`fringe ${edit.style}`, () => model.step("fringe", plan));
    }
    return plan;
  }

  /** `size` is "small" or "large", here and below. */
  async maps(size, canvas, style) {
    const { model, face, around, lasting } = this;
    const { pixel } = canvas;
    const key = `textures ${style} ${pixel[0].toPrecision(3)}`;
    const textures = await lasting(key, () => model.step("textures", { style, pixel }));
    return model.step(`${size}.maps`, { canvas, face, around, textures });
  }

  async #painted(size, steps, scene, picture) {
    for (const [name, isNeeded] of Object.entries(steps)) {
      if (isNeeded) picture = await this.model.step(`${size}.${name}`, { ...scene, picture });
    }
    return picture;
  }

  /** Draws all that moves with the face. A `scene` is a plan with its `canvas` and `maps`. */
  coloured(size, scene) {
    const { stages, retouch, tint, canvas } = scene;
    const steps = {
      retouched: retouch,
      tinted: tint,
      withFacialHair: stages.has("facial_hair"),
      dyed: stages.has("dye"),
      withBangs: stages.has("bangs"),
    };
    return this.#painted(size, steps, scene, canvas.picture);
  }

  /** Draws the rest, on the picture that was coloured and warped. */
  completed(size, scene, picture) {
    const { stages, opacities } = scene;
    const steps = {
      withMouth: opacities?.some(Boolean),
      withEyeglasses: stages.has("eyeglasses"),
      relit: stages.has("light"),
      finished: true,
    };
    return this.#painted(size, steps, scene, picture);
  }

  async draw(size, scene) {
    const coloured = await this.coloured(size, scene);
    return this.completed(
      size,
      scene,
      await this.#painted(size, { warped: scene.warp }, scene, coloured),
    );
  }
}
