// Pruning: undoing the parts of an edit that the classifier ignores. An image-editing network also
// draws what merely goes with a label, and that would mislead the reader of an explanation.
//
// 1. The map of the change is cut into connected parts, and a faint rest.
// 2. The classifier is shown "trials": each part alone, and the edit without each part.
// 3. An ONNX graph keeps the parts that earned log-odds toward the wanted labels (the goal), or
//    that keep a held label as it was. It then denoises the result lightly, and rounds it to 8
//    bits.
//
// It follows `xaidiff/methods/pruning.py`, and `editor.js` and `mirror_editor.js` call it.
import { config } from "./config.js";
import { splitBatch } from "./model.js";
import { areEqual, sum } from "./numbers.js";

/** @import { Model } from "./model.js" */

/**
 * Prunes and finishes an edit, at any strength. The live camera view keeps one such function while
 * the picture moves a little, and passes it the `present` picture. It then skips the denoising.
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
 * Returns the parts of an edit, largest first: its bold cores, and the faint parts with no core.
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
  const change = await model.run("changeMap", x, edited);
  const parts = partsOf(change, Math.min(model.size[1], side));
  // One mask for each part, from which the graphs grow it over the picture.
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
