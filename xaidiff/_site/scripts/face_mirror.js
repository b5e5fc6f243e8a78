// The mirror's edit, with the method `features`. It searches now and then, and else only draws.
import { C } from "./runtime.js";
import { lockOf, placed, regionAround, rendererOf } from "./face_photo.js";
import { FaceRenderer, memory, stagesFor } from "./face_renderer.js";
import { FaceView, inColour } from "./face_view.js";
import { between, bolder, findEdits } from "./features.js";
import { inputOf } from "./framing.js";
import { derivedSeed } from "./noise.js";
import { resized, toImage, toTensor } from "./pixels.js";
import { quickCut } from "./region.js";

const PATIENCE = 60; // frames after a search, before an edit that falls short is searched again
const HAIR_FRAMES = 12; // frames between two looks at the hair and the person, if they are drawn on
const OTHER_FRAMES = 60; // and if they are not

export class FaceMirror {
  #edits = null;
  #key = null; // what the edits were searched for
  #isSearching = false;
  #age = 0; // frames since the last search
  #error = null;
  #around = null;
  #aroundAge = 0;
  #lasting = memory();

  constructor(model) {
    this.model = model;
  }

  /** Called with whether the edit on show wins the goal. One that does not is searched again. */
  review(isWon) {
    if (!isWon && this.#age > PATIENCE) this.#key = null;
  }

  async #search({ photo, face, region, large }, goal, { seed, hold }) {
    const { model } = this;
    const x = inputOf(model, resized(toImage(large, model.large), ...model.size.toReversed()));
    const margins = await model.margins(x);
    const renderer = await rendererOf(model, photo, face, quickCut);
    if (!renderer || goal.met(margins)) return null;
    const view = await FaceView.with(
      renderer,
      { x, large, filter: "lanczos" },
      placed(region, face),
    );
    const held = goal.others(margins).map((side) => side * hold);
    const style = seed % C.renderer.STYLES;
    return findEdits(model, { x, goal, held, style, face: view, seed: derivedSeed(seed, 0) });
  }

  /** The frames go on while it runs. Its error, if any, is thrown by the next of them. */
  async #searchAside(scene, goal, request, key) {
    this.#isSearching = true;
    try {
      const edits = await this.#search(scene, goal, request);
      this.#edits = edits && { ...edits, key };
    } catch (error) {
      this.#error = error;
    }
    this.#key = key;
    this.#age = 0;
    this.#isSearching = false;
  }

  /** Begins to read a frame's face. Resolves to its renderer, or to null if there is no mesh. */
  async read({ photo, face: region }) {
    const { model } = this;
    const { PORTRAIT_SIDE, WIDE_SIDE, WIDE_SPAN } = C.mesh;
    const cutAround = (span, side) =>
      toTensor(quickCut(photo, regionAround(region, span), [side, side]));
    const face = await model.step("readFace", {
      portrait: cutAround(C.fields.SPAN, PORTRAIT_SIDE),
    });
    if (face.presence[0] <= C.renderer.LEAST_PRESENCE) return null;
    const stages = stagesFor(this.#edits?.found.amounts ?? []);
    const drawsOnThem = ["dye", "bangs", "light"].some((stage) => stages.has(stage));
    if (!this.#around || ++this.#aroundAge >= (drawsOnThem ? HAIR_FRAMES : OTHER_FRAMES)) {
      this.#aroundAge = 0;
      this.#around = await model.step("surroundings", {
        wide: cutAround(WIDE_SPAN, WIDE_SIDE),
        parts: face.parts,
      });
    }
    return new FaceRenderer(model, face, this.#around, this.#lasting);
  }

  /** Resolves to the large picture with the edit, or to null while there is none to show. */
  async edited(scene, goal, request) {
    if (this.#error) throw this.#error;
    if (goal.met(scene.margins)) return null;
    const { target, seed, hold, lam } = request;
    const key = JSON.stringify([target, seed, hold]);
    const renderer = await scene.renderer;
    this.#age++;
    if (!this.#edits) this.review(false);
    if (this.#key !== key && !this.#isSearching) this.#searchAside(scene, goal, request, key);
    const edits = this.#edits;
    if (edits?.key !== key || !renderer) return null;

    const share = lam / C.editing.DEFAULT_LAM;
    const edit = share < 1 ? between(edits.start, edits.found, share) : bolder(edits, lam);
    const picture = inColour(this.model, scene.large);
    const canvas = { ...(await this.#canvas(picture, placed(scene.region, scene.face))), picture };
    const maps = await renderer.maps("large", canvas, edit.style);
    return renderer.draw("large", { ...(await renderer.plan(edit, true)), canvas, maps });
  }

  /** An aligned view always lies alike in the face's frame, so its canvas is made once. */
  #canvas(picture, { to_frame }) {
    const { model } = this;
    const make = async () => {
      const locking = await this.#lasting("lock", () => lockOf(model, null, to_frame));
      return model.step("large.canvas", {
        picture,
        to_frame,
        photo_pixel: 2 / C.mesh.WIDE_SIDE,
        ...locking,
      });
    };
    return model.framing.kind === "face" ? this.#lasting("canvas", make) : make();
  }
}
