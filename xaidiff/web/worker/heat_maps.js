// Works out and draws the heat maps that go with an explanation. An explanation edits a picture
// until a classifier gives it the wanted labels (the goal). The maps are:
//
// - Evidence: how much each changed pixel contributed to the log-odds that the edit gained for the
//   goal. It is a port of `xaidiff/metrics/evidence.py`.
// - Saliency: integrated gradients and Grad-CAM of the unedited picture, as in
//   `xaidiff/metrics/saliency.py`.
// - The amplified difference between two pictures. It is drawn as in `xaidiff/viz/drawing.py`.
//
// Pictures are flat tensors of (channels, height, width) with values from -1 to 1. A map has one
// value for each pixel.
//
// `model` is the classifier with its ONNX graphs, and `model.run` runs one graph by its name.
// `goal.signs` is +1 for a label that the picture should get, -1 for one that it should not get,
// and 0 for the others. The graph "gradient" gives the gradient of the sum of sign * log-odds.
// `config` holds constants from xaidiff's Python code.
import { config } from "./config.js";
import { clamp, lerp, mix, subtract, sum } from "./numbers.js";
import { imageFrom, toLevel, luma, toImage } from "./pixels.js";

/** @import { Goal } from "./goal.js" */
/** @import { Model } from "./model.js" */

const BLUE = [33, 102, 172]; // evidence against the goal
const RED = [215, 25, 28]; // evidence for it
const MAX_DOUBLINGS = 6; // of a difference map's contrast

/**
 * Returns a quantile of the values' magnitudes, interpolated linearly as NumPy does.
 * @param {Tensor} values
 * @param {number} share
 */
function quantile(values, share) {
  const sorted = values.map(Math.abs).sort();
  const position = share * (values.length - 1);
  return mix(sorted[Math.floor(position)], sorted[Math.ceil(position)], position % 1);
}

/** @param {Model} model @param {Tensor} values */
function sumOverChannels(model, values) {
  const total = new Float32Array(values.length / model.channels);
  for (let i = 0; i < values.length; i++) total[i % total.length] += values[i];
  return total;
}

/**
 * Resolves to the integrated gradients (Sundararajan et al., 2017) of the goal's log-odds, on the
 * straight line from `before` to `after`.
 * @param {Model} model
 * @param {Goal} goal
 * @param {Tensor} before
 * @param {Tensor} after
 * @param {number} steps
 */
async function integratedGradients(model, goal, before, after, steps) {
  let mean = new Float32Array(before.length);
  for (let step = 0; step < steps; step++) {
    const picture = lerp(before, after, (step + 0.5) / steps);
    mean = lerp(mean, await model.run("gradient", picture, goal.signs), 1 / (step + 1));
  }
  const earned = mean.map((value, i) => value * (after[i] - before[i]));
  return sumOverChannels(model, earned);
}

/**
 * Resolves to the log-odds of the wanted answers for a picture, summed over the goal's labels.
 * @param {Model} model
 * @param {Goal} goal
 * @param {Tensor} image
 */
async function goalLogOdds(model, goal, image) {
  return sum(goal.signedLogOdds(await model.logOdds(image)));
}

/**
 * Resolves to the evidence for a classifier with no gradient. It undoes the change in one cell of a
 * grid at a time. The log-odds that this loses are divided among the cell's pixels, in proportion
 * to their change.
 * @param {Model} model
 * @param {Goal} goal
 * @param {Tensor} before
 * @param {Tensor} after
 * @param {Tensor} size Of the change at each pixel.
 */
async function lostByUndoing(model, goal, before, after, size) {
  const [height, width] = model.size;
  const cellsPerSide = config.evidence.cells;
  const cells = size.map((_, pixel) => {
    const row = Math.floor((cellsPerSide * Math.floor(pixel / width)) / height);
    const column = Math.floor((cellsPerSide * (pixel % width)) / width);
    return cellsPerSide * row + column;
  });
  const whole = await goalLogOdds(model, goal, after);
  const attribution = new Float32Array(size.length);
  const changedCells = new Set(cells.filter((_, pixel) => size[pixel]));
  for (const cell of changedCells) {
    const inside = size.map((value, pixel) => (cells[pixel] === cell ? value : 0));
    const undone = after.map((value, i) => (inside[i % size.length] ? before[i] : value));
    const lost = whole - (await goalLogOdds(model, goal, undone));
    const total = sum(inside);
    for (const [pixel, value] of inside.entries()) attribution[pixel] += (lost * value) / total;
  }
  return attribution;
}

/**
 * Resolves to the evidence map of the edit from `before` to `after`.
 * @param {Model} model
 * @param {Goal} goal
 * @param {Tensor} before
 * @param {Tensor} after
 */
export async function evidence(model, goal, before, after) {
  const size = sumOverChannels(model, subtract(after, before).map(Math.abs));
  if (!size.some(Boolean)) return size;
  const attribution = model.graphs.gradient
    ? await integratedGradients(model, goal, before, after, config.evidence.steps)
    : await lostByUndoing(model, goal, before, after, size);
  const gained = (await goalLogOdds(model, goal, after)) - (await goalLogOdds(model, goal, before));
  // The graph "balance" corrects the estimate, so that it sums to what was really gained.
  return model.run("balance", attribution, size, [gained]);
}

/**
 * Resolves to the saliency maps that this classifier allows, by their methods' names.
 * @param {Model} model
 * @param {Goal} goal
 * @param {Tensor} x
 */
export async function saliency(model, goal, x) {
  /** @type {Record<string, Tensor>} */
  const maps = {};
  if (!model.graphs.gradient) return maps;
  const { steps } = config.saliency;
  const grey = new Float32Array(x.length);
  maps.integrated_gradients = await integratedGradients(model, goal, grey, x, steps);
  if (model.graphs.gradCam) {
    const gradCam = await model.run("gradCam", x, goal.signs);
    if (gradCam.some(Boolean)) maps.grad_cam = gradCam;
  }
  return maps;
}

/**
 * Returns the share of the evidence that lies at the picture's edge, where a classifier should
 * find little. The middle half of the lower edge does not count as edge, since a portrait has its
 * chin there. `rim_width` is the edge's width as a fraction of the side.
 * @param {Tensor} values
 * @param {Size} size
 */
export function rimShare(values, [height, width]) {
  const rimRows = Math.round(config.evidence.rim_width * height);
  const rimColumns = Math.round(config.evidence.rim_width * width);
  const quarter = Math.floor(width / 4);

  /** @param {number} pixel */
  function isAtRim(pixel) {
    const row = Math.floor(pixel / width);
    const column = pixel % width;
    const fromSide = Math.min(column, width - 1 - column);
    const isAtChin = row >= height - rimRows && fromSide >= quarter;
    return !isAtChin && (Math.min(row, height - 1 - row) < rimRows || fromSide < rimColumns);
  }

  const sizes = values.map(Math.abs);
  return sum(sizes.filter((_, pixel) => isAtRim(pixel))) / (sum(sizes) || 1);
}

/**
 * Resolves to an image of the values, in red and blue on a pale copy of the picture.
 * @param {Model} model
 * @param {Tensor} values
 * @param {Tensor} x
 */
export async function evidenceMap(model, values, x) {
  const smooth = await model.run("smooth", values); // blurs the map for display
  const strongest = Math.max(quantile(smooth, 0.997), 1e-12);
  const alphas = smooth.map((value) => Math.min(1, Math.abs(value) / strongest) ** 0.7);
  const { data, width, height } = toImage(x, model.size);
  return imageFrom(width, height, (pixel, channel) => {
    const background = 120 + 0.5 * luma(data, 4 * pixel);
    const colour = smooth[pixel] > 0 ? RED : BLUE;
    return Math.floor(mix(background, colour[channel], alphas[pixel]));
  });
}

/**
 * Returns a picture of the difference, `map` = 128 + gain * (image - reference) in grey levels from
 * 0 to 255, and the `gain`, which is a power of 2.
 * @param {Model} model
 * @param {Tensor} image
 * @param {Tensor} reference
 */
export function differenceMap({ size }, image, reference) {
  const change = image.map((value, i) => toLevel(value) - toLevel(reference[i]));
  const strongest = quantile(change, 0.995);
  const doublings = strongest ? Math.floor(Math.log2(127 / strongest)) : 0;
  const gain = 2 ** clamp(doublings, 0, MAX_DOUBLINGS);
  const amplified = change.map((value) => (128 + gain * value) / 127.5 - 1);
  return { map: toImage(amplified, size), gain };
}
