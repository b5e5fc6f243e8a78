// The mirror's edit for one target, with the editor: one pass of that network for each frame.
//
// The levels are those of `editorPath`, whose rounds are spread over the frames. Once the edit
// wins, its level and its parts stay as they are, unless it keeps falling short.
import { config } from "./constants.js";
import { askedSigns, drawnByEditor, editorNoise } from "./editing.js";
import { fail } from "./errors.js";
import { inputOf } from "./framing.js";
import { heldAnswers } from "./goal.js";
import { overlay } from "./mirror_overlay.js";
import { derivedSeed } from "./noise.js";
import { added, clamp, lerp, mix, subtracted } from "./numbers.js";
import { feathered, surroundingsOf, tintWeight } from "./pasting.js";
import { beyondDefault, confidenceMargin } from "./paths.js";
import { copyOf, inColour, toTensor } from "./pixels.js";
import { pruner } from "./pruning.js";
import { quickCut } from "./region.js";
import { resized } from "./resizing.js";
import { tryGpu } from "./runtime.js";

/** @import { Model } from "./model.js" */
/** @import { Prune } from "./pruning.js" */

const PATIENCE = 6; // reviews in a row that fall short, before the level rises
const NEW_FRAME_SHARE = 0.4; // in the running mean of the change, which keeps it from flickering

// A tint that reaches the crop's edge is spread beyond it, a few runs of the graph at a time.
const VISIBLE_AT_EDGE = 6 / 127.5;
const RUNS_AT_FIRST = 3; // for each frame, until the tint has had as many as a photo's
const FRAMES_A_RUN = 4; // after that

/**
 * Whether a change is visible at the edge of its picture.
 * @param {Tensor} change
 * @param {Size} size
 */
function reachesEdge(change, [height, width]) {
  return change.some((value, i) => {
    if (Math.abs(value) < VISIBLE_AT_EDGE) return false;
    const column = i % width;
    const row = Math.floor(i / width) % height;
    return row === 0 || row === height - 1 || column === 0 || column === width - 1;
  });
}

/**
 * Moves the editor to the GPU if that is quicker. If WebGPU fails, WebAssembly simply goes on.
 * @param {Model} model
 * @param {Tensor} x
 */
export function tryEditorOnGpu(model, x) {
  const signs = model.columns.map((_, index) => Number(index === 0));
  const levels = model.columns.map(() => 1);
  tryGpu(model.graphs.edit, [x, signs, levels, ...editorNoise(model, 0)]).catch(() => {});
}

export class EditorEdit {
  #model;
  #noise;
  /** What the editor is asked for, by label. @type {number[]} */
  #signs;
  #level = 1;
  /** @type {Prune | null} */
  #prune = null;
  #needsWeighing = true;
  #reviewsShort = 0;
  /** The running mean of the change to the classifier's picture. @type {Tensor | null} */
  #change = null;
  /** The logarithm of the tint's gain around the crop. @type {Tensor | null} */
  #spread = null;
  #tintFrames = 0;

  /** @param {Model} model @param {number} seed */
  constructor(model, seed) {
    this.#model = model;
    this.#noise = editorNoise(model, derivedSeed(seed, 0));
    this.#signs = model.labels.map(() => 0);
  }

  /**
   * Call it with the target's log-odds on a frame that shows the whole edit.
   * @param {number} odds
   */
  review(odds) {
    this.#reviewsShort = odds > 0 ? 0 : this.#reviewsShort + 1;
    if (this.#reviewsShort < PATIENCE || this.#level >= config.editor_method.top_level) return;
    this.#reviewsShort = 0;
    this.#level += config.editor_method.level_steps[0];
    this.#needsWeighing = true;
  }

  /**
   * Adds what the goal needs now to what is asked for. Nothing is taken back, since a label near
   * its boundary would come and go.
   * @param {Wish} wish
   */
  #ask({ goal, margins }) {
    if (goal.met(margins) || (!goal.multilabel && this.#signs.some(Boolean))) return;
    const needed =
      askedSigns(this.#model, goal, margins) ?? fail("The editor has not learned this target.");
    if (needed.some((sign, label) => sign && !this.#signs[label])) this.#needsWeighing = true;
    this.#signs = this.#signs.map((sign, label) => sign || needed[label]);
  }

  /** @param {Tensor} x @param {number} level */
  #drawn(x, level) {
    const levels = this.#signs.map(() => level);
    return drawnByEditor(this.#model, { x }, this.#noise, this.#signs, levels);
  }

  /**
   * Finds the parts of the edit that matter. If it falls short, the next frame tries more.
   * @param {Tensor} x
   * @param {Wish} wish
   */
  async #weigh(x, { goal, margins, hold }) {
    const model = this.#model;
    const draft = await this.#drawn(x, this.#level);
    const prune = await pruner(model, { x, goal, held: heldAnswers(goal, margins, hold) }, draft);
    const odds = goal.weakest(await model.margins(await prune(draft, x)));
    this.#prune = prune;
    this.#needsWeighing =
      odds < confidenceMargin(model, goal) && this.#level < config.editor_method.top_level;
    if (this.#needsWeighing) this.#level += config.editor_method.level_steps[0];
  }

  /**
   * Resolves to the classifier's picture with the edit for a λ.
   * @param {Tensor} x
   * @param {number} lam
   * @param {Prune} prune
   */
  async #edited(x, lam, prune) {
    const share = lam / config.general.default_lam;
    const further = beyondDefault(lam);
    const level =
      share < 1
        ? mix(config.general.editor_lowest_level, this.#level, share)
        : mix(
            this.#level,
            Math.max(
              this.#level + config.editor_method.level_steps[0],
              config.editor_method.top_level,
            ),
            further,
          );
    const strength =
      Math.min(1, share / config.editor_method.fade_share) +
      config.editor_method.extra_gain * further;
    const z = await prune(lerp(x, await this.#drawn(x, level), strength), x);
    const change = subtracted(z, x);
    this.#change = lerp(this.#change ?? change, change, NEW_FRAME_SHARE);
    return added(x, this.#change).map((value) => clamp(value, -1, 1));
  }

  /**
   * Resolves to the logarithm of the tint's gain. Each frame goes on from where the last ended.
   * @param {Tensor} around The crop's surroundings.
   * @param {Tensor} x
   * @param {Tensor} z
   */
  async #spreadFurther(around, x, z) {
    const model = this.#model;
    const frame = this.#tintFrames++;
    const isSettled =
      frame * RUNS_AT_FIRST * config.pasting.sweeps_per_run >= config.pasting.sweeps;
    const runs = isSettled ? Number(frame % FRAMES_A_RUN === 0) : RUNS_AT_FIRST;
    const ends = [x, z].map((each) => inColour(each, model.channels));
    this.#spread ??= new Float32Array(around.length);
    for (let run = 0; run < runs; run++) {
      this.#spread = await model.run("spread", around, ...ends, this.#spread);
    }
    return this.#spread;
  }

  /**
   * Continues the edit's tint beyond the crop, as `pasted` does.
   * @param {ImageData} frame
   * @param {Region} region
   * @param {Tensor} x
   * @param {Tensor} z
   * @param {number} opacity
   */
  async #layTint(frame, region, x, z, opacity) {
    const size = [config.geometry.pasting_grid_side, config.geometry.pasting_grid_side];
    const wide = surroundingsOf(region);
    const before = toTensor(quickCut(frame, wide, size));
    const spread = await this.#spreadFurther(before, x, z);
    const after = before.map(
      (value, i) =>
        (value + config.pasting.black_offset) * Math.exp(spread[i]) - config.pasting.black_offset,
    );
    const span = 1 + 2 * config.pasting.reach;
    const tile = { region: wide, size, before, after, isRecolouring: true };
    overlay(
      frame,
      tile,
      (u, v) =>
        opacity * tintWeight(span * u - config.pasting.reach, span * v - config.pasting.reach),
    );
  }

  /**
   * Resolves to the frame with the edit, or to null while there is none to show.
   * @param {CameraFrame} camera
   * @param {Wish} wish
   */
  async draw({ photo, region }, wish) {
    const model = this.#model;
    this.#ask(wish);
    if (!this.#signs.some(Boolean)) return null;
    const image = quickCut(photo, region, model.large);
    const x = inputOf(model, resized(image, model.size, "bilinear"));
    if (this.#needsWeighing) await this.#weigh(x, wish);
    if (!this.#prune) return null;
    const z = await this.#edited(x, wish.lam, this.#prune);

    const frame = copyOf(photo);
    let before = inputOf(model, image);
    const after = await model.run("rough", before, x, lerp(x, z, wish.opacity));
    // Once a tint is spread it stays so, or it would come and go at the threshold.
    if (this.#spread || reachesEdge(subtracted(z, x), model.size)) {
      await this.#layTint(frame, region, x, z, wish.opacity);
      // The edit must fade into the tinted frame, or the crop's outline would show.
      before = inputOf(model, quickCut(frame, region, model.large));
    }
    const tile = { region, size: model.large, before, after, isRecolouring: false };
    overlay(frame, tile, feathered(frame, region));
    return frame;
  }
}
