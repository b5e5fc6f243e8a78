// The edit in the "mirror", the page's live camera view, for a model with an editor: a network that
// edits a picture toward a label in one pass. Each frame gets one pass. `mirror.js` makes one
// `EditorEdit` for each target, or "goal": the labels that the classifier should give.
//
// For each label, the editor takes a sign (+1 to turn it on, -1 to turn it off) and a level. A
// level of 0 aims at the classifier's decision boundary, and 1 at a typical picture beyond it.
// `editor.js` raises the level in rounds until the classifier agrees, as
// `xaidiff/methods/editor.py` does. Here each frame runs at most one such round. A round adds
// `level_steps[0]` to the level, up to `top_level`.
//
// Each round also makes a pruner, a function that undoes the parts of the edit that the classifier
// ignores. Once the edit works, the level and the pruner stay, unless the edit keeps missing the
// target. A "tint" is a change of colour, such as dyed hair, which is continued beyond the
// crop: the part of the camera's frame that the classifier sees.
//
// `x` is the classifier's picture as a tensor from -1 to 1, and λ (`lam`) is the strength that the
// user has chosen, from 0 to 1.
//
// `model` is the classifier with its ONNX graphs, and `model.run` runs one graph by its name.
// `region` is the crop's place in the frame. A "tile" is a picture of a part of the frame before
// and after a change, which `overlay` applies to the frame. `opacity`, from 0 to 1, fades the edit
// in and out.
import { config } from "./config.js";
import { askedSigns, drawWithEditor, editorNoise } from "./editor.js";
import { fail } from "./errors.js";
import { toModelInput } from "./framing.js";
import { heldAnswers } from "./goal.js";
import { overlay } from "./mirror_overlay.js";
import { derivedSeed } from "./noise.js";
import { add, clamp, lerp, mix, subtract } from "./numbers.js";
import { featherWeight, spreadGridSize, surroundingsOf, tintWeight } from "./pasting.js";
import { beyondDefault, confidenceMargin } from "./problem.js";
import { copyOf, inColour, toTensor } from "./pixels.js";
import { makePruner } from "./pruning.js";
import { cutRegionQuickly } from "./region.js";
import { resizeImage } from "./resizing.js";
import { tryGpu } from "./runtime.js";

/** @import { Model } from "./model.js" */
/** @import { Prune } from "./pruning.js" */

const PATIENCE = 6; // calls of `review` in a row that miss the target, before the level rises
const NEW_FRAME_SHARE = 0.4; // a new frame's weight in the running mean, against flicker

// A tint that changes the crop's edge by `VISIBLE_AT_EDGE` (6 grey levels) is spread beyond the
// crop by an iterative solver, the graph "spread". At first, that graph runs `RUNS_AT_FIRST` times
// a frame, until it has done as many iterations (`sweeps`) as for a still photo. After that, it
// runs once in `FRAMES_A_RUN` frames.
const VISIBLE_AT_EDGE = 6 / 127.5;
const RUNS_AT_FIRST = 3;
const FRAMES_A_RUN = 4;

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
  const signs = model.editorLabels.map((_, index) => Number(index === 0));
  const levels = model.editorLabels.map(() => 1);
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
  #needsNewPruner = true;
  #reviewsShort = 0;
  /** The running mean of the change to the classifier's picture. @type {Tensor | null} */
  #change = null;
  /**
   * The tint around the crop, as the logarithm of a factor on each colour.
   * @type {Tensor | null}
   */
  #spread = null;
  #tintFrames = 0;

  /** @param {Model} model @param {number} seed */
  constructor(model, seed) {
    this.#model = model;
    this.#noise = editorNoise(model, derivedSeed(seed, 0));
    this.#signs = model.labels.map(() => 0);
  }

  /**
   * Raises the level if the edit keeps missing the target. Call it with the target's log-odds on a
   * frame that shows the edit at full opacity, and at the default λ or more.
   * @param {number} targetLogOdds
   */
  review(targetLogOdds) {
    this.#reviewsShort = targetLogOdds > 0 ? 0 : this.#reviewsShort + 1;
    const { top_level, level_steps } = config.editor_method;
    if (this.#reviewsShort < PATIENCE || this.#level >= top_level) return;
    this.#reviewsShort = 0;
    this.#level += level_steps[0];
    this.#needsNewPruner = true;
  }

  /**
   * Adds the labels that the goal needs now to those that the editor is asked for. No label is ever
   * removed, since the edit for a label near its decision boundary would then flicker.
   * @param {FrameRequest} request
   */
  #ask({ goal, logOdds }) {
    // Unless the labels are independent (`multilabel`), only one class is ever asked for.
    const hasChosenClass = !goal.multilabel && this.#signs.some(Boolean);
    if (goal.isMet(logOdds) || hasChosenClass) return;
    const needed =
      askedSigns(this.#model, goal, logOdds) ?? fail("The editor has not learned this target.");
    if (needed.some((sign, label) => sign && !this.#signs[label])) this.#needsNewPruner = true;
    this.#signs = this.#signs.map((sign, label) => sign || needed[label]);
  }

  /** @param {Tensor} x @param {number} level */
  #runEditor(x, level) {
    const levels = this.#signs.map(() => level);
    return drawWithEditor(this.#model, { x }, this.#noise, this.#signs, levels);
  }

  /**
   * Makes a new pruner. If the pruned edit does not reach the log-odds that count as confident
   * (`confidenceMargin`), the level rises, and the next frame makes a pruner again.
   * @param {Tensor} x
   * @param {FrameRequest} request
   */
  async #updatePruner(x, { goal, logOdds, hold }) {
    const model = this.#model;
    const draft = await this.#runEditor(x, this.#level);
    // If `hold` is set, the labels outside the goal should keep their present answers.
    const held = heldAnswers(goal, logOdds, hold);
    const prune = await makePruner(model, { x, goal, held }, draft);
    const pruned = await prune(draft, x);
    // The lowest log-odds among the wanted answers.
    const targetLogOdds = goal.weakest(await model.logOdds(pruned));
    this.#prune = prune;

    const { top_level, level_steps } = config.editor_method;
    this.#needsNewPruner = targetLogOdds < confidenceMargin(model, goal) && this.#level < top_level;
    if (this.#needsNewPruner) this.#level += level_steps[0];
  }

  /**
   * Resolves to the classifier's picture with the edit for a λ.
   * @param {Tensor} x
   * @param {number} lam
   * @param {Prune} prune
   */
  async #applyEdit(x, lam, prune) {
    const { level_steps, top_level, fade_share, extra_gain } = config.editor_method;
    const { default_lam, editor_lowest_level } = config.general;
    // Up to the default λ, the level rises to the one that works. Beyond the default, the level
    // rises further: `further` runs from 0 at the default λ to 1 at λ = 1.
    const share = lam / default_lam;
    const further = beyondDefault(lam);
    const highestLevel = Math.max(this.#level + level_steps[0], top_level);
    const level =
      share < 1
        ? mix(editor_lowest_level, this.#level, share)
        : mix(this.#level, highestLevel, further);
    // The factor on the change. It fades in below `fade_share`, and is 1 + `extra_gain` at λ = 1.
    const strength = Math.min(1, share / fade_share) + extra_gain * further;
    const draft = await this.#runEditor(x, level);
    const edited = await prune(lerp(x, draft, strength), x);
    const change = subtract(edited, x);
    this.#change = lerp(this.#change ?? change, change, NEW_FRAME_SHARE);
    return add(x, this.#change).map((value) => clamp(value, -1, 1));
  }

  /**
   * Resolves to the tint as the logarithm of a gain, a factor on each colour. In each frame, the
   * solver goes on from the previous frame's result.
   * @param {Tensor} around The crop's surroundings.
   * @param {Tensor} x
   * @param {Tensor} edited
   */
  async #spreadFurther(around, x, edited) {
    const model = this.#model;
    const frame = this.#tintFrames++;
    const { sweeps, sweeps_per_run } = config.pasting;
    const isSettled = frame * RUNS_AT_FIRST * sweeps_per_run >= sweeps;
    const runs = isSettled ? Number(frame % FRAMES_A_RUN === 0) : RUNS_AT_FIRST;
    const before = inColour(x, model.channels);
    const after = inColour(edited, model.channels);
    this.#spread ??= new Float32Array(around.length);
    for (let run = 0; run < runs; run++) {
      this.#spread = await model.run("spread", around, before, after, this.#spread);
    }
    return this.#spread;
  }

  /**
   * Continues the edit's tint beyond the crop, as `pasting.js` does for a still photo.
   * @param {ImageData} frame
   * @param {Region} region
   * @param {Tensor} x
   * @param {Tensor} edited
   * @param {number} opacity
   */
  async #layTint(frame, region, x, edited, opacity) {
    // `black_offset` is added before the gain applies, so that black can be lightened too. `reach`
    // is the margin around the crop, as a fraction of the crop's side.
    const { black_offset, reach } = config.pasting;
    const size = spreadGridSize();
    const wide = surroundingsOf(region);
    const before = toTensor(cutRegionQuickly(frame, wide, size));
    const spread = await this.#spreadFurther(before, x, edited);
    const after = before.map(
      (value, i) => (value + black_offset) * Math.exp(spread[i]) - black_offset,
    );
    const tile = { region: wide, size, before, after, isRecolouring: true };
    // `tintWeight` takes a place in shares of the crop's sides, and not of the wider tile's.
    const span = 1 + 2 * reach;
    overlay(frame, tile, (u, v) => opacity * tintWeight(span * u - reach, span * v - reach));
  }

  /**
   * Resolves to the frame with the edit, or to null while there is none to show.
   * @param {CameraFrame} camera
   * @param {FrameRequest} request
   */
  async draw({ photo, region }, request) {
    const model = this.#model;
    this.#ask(request);
    if (!this.#signs.some(Boolean)) return null;
    const image = cutRegionQuickly(photo, region, model.largeSize);
    const x = toModelInput(model, resizeImage(image, model.size, "bilinear"));
    if (this.#needsNewPruner) await this.#updatePruner(x, request);
    if (!this.#prune) return null;
    const edited = await this.#applyEdit(x, request.lam, this.#prune);

    const frame = copyOf(photo);
    let before = toModelInput(model, image);
    // Carries the change over to the crop at the size that the page shows (`largeSize`), by
    // interpolation.
    const after = await model.run("enlargeQuickly", before, x, lerp(x, edited, request.opacity));
    // Once a tint has been spread, it is spread in every frame. Otherwise it would flicker.
    if (this.#spread || reachesEdge(subtract(edited, x), model.size)) {
      await this.#layTint(frame, region, x, edited, request.opacity);
      // The edit must fade into the tinted frame, or the crop's outline would show.
      before = toModelInput(model, cutRegionQuickly(frame, region, model.largeSize));
    }
    const tile = { region, size: model.largeSize, before, after, isRecolouring: false };
    // `featherWeight` fades the edit out toward the crop's edges.
    overlay(frame, tile, featherWeight(frame, region));
    return frame;
  }
}
