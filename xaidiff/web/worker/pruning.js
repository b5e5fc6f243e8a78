// The loops of `methods/pruning.py`: dropping the parts of an edit that the classifier ignores.
import { config } from "./constants.js";
import { rows } from "./model.js";
import { same, sum } from "./numbers.js";

/** @import { Model } from "./model.js" */

/**
 * Prunes and finishes an edit, at any strength. The mirror keeps one such function while the
 * picture moves a little, and passes it the `present` picture. It then skips the fine prior.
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
 * @param {Tensor} change The size of the change at each pixel.
 * @param {number} width
 */
export function partsOf(change, width) {
  /** @param {number[]} part */
  const weightOf = (part) => sum(part.map((pixel) => change[pixel]));
  /** @param {number[]} part */
  const energyOf = (part) => sum(part.map((pixel) => change[pixel] ** 2));

  const energy = sum(change.map((size) => size ** 2));
  const cores = partsAbove(change, width, config.pruning.bold_threshold).filter(
    (part) => energyOf(part) > config.pruning.min_energy_share * energy,
  );
  const inCore = new Set(cores.flat());
  const faint = partsAbove(change, width, 1.5 * config.pruning.faint_threshold).filter(
    (part) => !part.some((pixel) => inCore.has(pixel)),
  );
  return [...cores, ...faint]
    .sort((a, b) => weightOf(b) - weightOf(a))
    .slice(0, config.pruning.max_parts);
}

/**
 * Weighs the parts of an edit by the classifier's answers.
 * @param {Model} model
 * @param {Pick<Problem, "x" | "goal" | "held" | "mask">} problem
 * @param {Tensor} edited
 * @returns {Promise<Prune>}
 */
export async function pruner(model, { x, goal, held, mask }, edited) {
  if (same(x, edited)) return async (image) => image;
  const change = await model.run("changeMap", x, edited);
  const parts = partsOf(change, Math.min(model.size[1], config.pruning.side));
  const seeds = new Float32Array(config.pruning.max_parts * change.length);
  for (const [index, part] of parts.entries()) {
    for (const pixel of part) seeds[index * change.length + pixel] = 1;
  }

  // After the whole edit come two groups of trials: each part alone, and the edit without it. A
  // group has a place for `MOST_PARTS` parts, and one for the faint rest.
  const [whole, ...trials] = rows(await model.run("trials", x, edited, seeds), x.length);
  const ofPhoto = await model.margins(x);
  const ofWhole = await model.margins(whole);
  const margins = [...ofPhoto, ...ofWhole];
  for (const [index, trial] of trials.entries()) {
    const place = index % (config.pruning.max_parts + 1);
    const hasNoPart = place >= parts.length && place < config.pruning.max_parts;
    const isAlone = index <= config.pruning.max_parts;
    if (hasNoPart) margins.push(...(isAlone ? ofPhoto : ofWhole));
    else margins.push(...(await model.margins(trial)));
  }

  const free = mask ?? new Float32Array(x.length / model.channels).fill(1);
  const aims = [goal.signs, held, free];
  return (image, present) => {
    if (present) return model.run("pruneQuickly", present, ...aims, image, seeds, margins, image);
    return model.run("prune", x, ...aims, edited, seeds, margins, image);
  };
}
