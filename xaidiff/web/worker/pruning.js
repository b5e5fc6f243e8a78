// Pruning: undoing the parts of an edit that the classifier ignores. xaidiff explains a classifier
// with an edit that changes its answer. But an image-editing network also draws things that are
// merely correlated with a label, and those would mislead the reader.
//
// 1. The map of how much each pixel changed is cut into connected parts. The small changes outside
//    all parts form the "faint rest".
// 2. The classifier is shown "trials": each part alone, and the edit without each part.
// 3. An ONNX graph keeps the parts that raise the log-odds of the wanted labels (the goal). It also
//    keeps those that preserve a held label: one outside the goal that should not change. The graph
//    then denoises the result lightly, and rounds it to 8 bits.
//
// This file is a port of `xaidiff/methods/pruning.py`, whose constants are in `config.pruning`.
// `editor.js` and `mirror_editor.js` call it. A `Tensor` is a Float32Array.
//
// `model` is the classifier with its ONNX graphs, and `model.run` runs one graph by its name. `x`
// is the unedited photo, and `mask` is 1 where a pixel may change. `goal.signs` and `held` have
// +1 (yes), -1 (no) or 0 (no wish) for each label.
import { config } from "./config.js";
import { splitBatch } from "./model.js";
import { areEqual, sum } from "./numbers.js";

/** @import { Model } from "./model.js" */

/**
 * Prunes, denoises and rounds `image`. That is the edit that `makePruner` was given, with its
 * change scaled by any factor. The page can also edit a live camera picture, and then reuses one
 * such function while the picture moves a little. It passes the current unedited frame as
 * `present`, and the denoising is then skipped.
 * @typedef {(image: Tensor, present?: Tensor) => Promise<Tensor>} Prune
 */

const REACH = 2; // pixels between neighbours of one part, so that a gap of one pixel is bridged

/**
 * Returns the connected parts in which a map exceeds a threshold, each as a list of pixels.
 * @param {Tensor} map
 * @param {number} width
 * @param {number} threshold
 */
function partsAbove(map, width, threshold) {
  const unvisited = new Set([...map.keys()].filter((pixel) => map[pixel] > threshold));
  const parts = [];
  for (const first of unvisited) {
    unvisited.delete(first);
    const part = [first];
    // The loop also reaches the pixels that it adds.
    for (const pixel of part) {
      for (let down = -REACH; down <= REACH; down++) {
        for (let right = -REACH; right <= REACH; right++) {
          const column = (pixel % width) + right;
          const neighbour = pixel + down * width + right;
          if (column >= 0 && column < width && unvisited.delete(neighbour)) part.push(neighbour);
        }
      }
    }
    parts.push(part);
  }
  return parts;
}

/**
 * Returns the parts of an edit, largest first. There are two sorts. A "core" is a region above
 * `bold_threshold` that has over `min_energy_share` of the whole squared change. A faint part is a
 * region above a lower threshold that contains no core.
 * @param {Tensor} change The size of the change at each pixel, as a share of the largest.
 * @param {number} width
 */
export function partsOf(change, width) {
  /** @param {number[]} part */
  const weightOf = (part) => sum(part.map((pixel) => change[pixel]));
  /** @param {number[]} part */
  const energyOf = (part) => sum(part.map((pixel) => change[pixel] ** 2));

  const { bold_threshold, faint_threshold, min_energy_share, max_parts } = config.pruning;
  const energy = sum(change.map((size) => size ** 2));
  const cores = partsAbove(change, width, bold_threshold).filter(
    (part) => energyOf(part) > min_energy_share * energy,
  );
  const inCore = new Set(cores.flat());
  const faint = partsAbove(change, width, 1.5 * faint_threshold).filter(
    (part) => !part.some((pixel) => inCore.has(pixel)),
  );
  return [...cores, ...faint].sort((a, b) => weightOf(b) - weightOf(a)).slice(0, max_parts);
}

/**
 * Tests the parts of an edit on the classifier, and resolves to the function that prunes it.
 * @param {Model} model
 * @param {Pick<Problem, "x" | "goal" | "held" | "mask">} problem
 * @param {Tensor} edited
 * @returns {Promise<Prune>}
 */
export async function makePruner(model, { x, goal, held, mask }, edited) {
  if (areEqual(x, edited)) return async (image) => image;
  const { side, max_parts } = config.pruning;
  // The map of the change has at most `side` pixels a side.
  const change = await model.run("changeMap", x, edited);
  const parts = partsOf(change, Math.min(model.size[1], side));
  // `seeds` has one mask for each part. The graphs extend each part from its mask to the pixels
  // around it.
  const seeds = new Float32Array(max_parts * change.length);
  for (const [index, part] of parts.entries()) {
    for (const pixel of part) seeds[index * change.length + pixel] = 1;
  }

  // After the whole edit come two groups of trials: each part alone, and the edit without it. A
  // group has a place for `max_parts` parts, and one for the faint rest.
  const [whole, ...trials] = splitBatch(await model.run("trials", x, edited, seeds), x.length);
  const ofPhoto = await model.logOdds(x);
  const ofWhole = await model.logOdds(whole);
  const logOdds = [...ofPhoto, ...ofWhole];
  for (const [index, trial] of trials.entries()) {
    const place = index % (max_parts + 1);
    const hasNoPart = place >= parts.length && place < max_parts;
    const isAlone = index <= max_parts;
    // An unused place needs no run of the classifier: its trial is the photo or the whole edit.
    if (hasNoPart) logOdds.push(...(isAlone ? ofPhoto : ofWhole));
    else logOdds.push(...(await model.logOdds(trial)));
  }

  const free = mask ?? new Float32Array(x.length / model.channels).fill(1);
  const constraints = [goal.signs, held, free];
  return (image, present) => {
    if (present)
      return model.run("pruneQuickly", present, ...constraints, image, seeds, logOdds, image);
    return model.run("prune", x, ...constraints, edited, seeds, logOdds, image);
  };
}
