// The loops of `_metrics/evidence.py` and `saliency.py`, and the maps as `_render/drawing.py` draws them.
import { C } from "./runtime.js";
import { clamp, lerp, level, luma, painted, sum, toImage } from "./pixels.js";

const COLOURS = [[33, 102, 172], [215, 25, 28]];
const percentile = (values, share) => values.map(Math.abs).sort()[Math.round(share * (values.length - 1))];

function overChannels(model, values) {
  const total = new Float32Array(values.length / model.channels);
  values.forEach((value, i) => (total[i % total.length] += value));
  return total;
}

async function integrated(model, signs, before, after, steps) {
  let mean = new Float32Array(before.length);
  for (let step = 0; step < steps; step++) {
    mean = lerp(mean, await model.run("gradient", lerp(before, after, (step + 0.5) / steps), signs), 1 / (step + 1));
  }
  return overChannels(model, mean.map((value, i) => value * (after[i] - before[i])));
}

async function undone(model, earned, before, after, size) {
  const [height, width] = model.size, { CELLS } = C.evidence, found = new Float32Array(size.length);
  const cells = size.map((_, i) => CELLS * Math.floor((CELLS * Math.floor(i / width)) / height) + Math.floor((CELLS * (i % width)) / width));
  for (const cell of new Set(cells.filter((_, i) => size[i]))) {
    const inside = size.map((value, i) => value * (cells[i] === cell)), total = sum(inside);
    const lost = (await earned(after)) - (await earned(after.map((value, i) => (inside[i % size.length] ? before[i] : value))));
    inside.forEach((value, i) => (found[i] += (lost * value) / total));
  }
  return found;
}

export async function evidence(model, goal, before, after) {
  const size = overChannels(model, after.map((value, i) => Math.abs(value - before[i])));
  if (!size.some(Boolean)) return size;
  const earned = async (image) => sum(goal.odds(await model.margins(image)));
  const found = await (model.graphs.gradient ? integrated(model, goal.signs, before, after, C.evidence.STEPS) : undone(model, earned, before, after, size));
  return model.run("balance", found, size, [(await earned(after)) - (await earned(before))]);
}

export async function saliency(model, { signs }, x) {
  if (!model.graphs.gradient) return {};
  const maps = { integrated_gradients: await integrated(model, signs, new Float32Array(x.length), x, C.saliency.STEPS) };
  const cam = model.graphs.gradCam && (await model.run("gradCam", x, signs));
  return cam?.some(Boolean) ? { ...maps, grad_cam: cam } : maps;
}

// The share of the evidence that lies at the picture's edge, less the middle half of the lower one.
export function rimShare(values, [height, width]) {
  const [rows, columns] = [height, width].map((side) => Math.round(C.evidence.RIM * side));
  const atRim = (i) => Math.min(i / width, height - Math.floor(i / width) - 1) < rows || Math.min(i % width, width - (i % width) - 1) < columns;
  const quarter = Math.floor(width / 4);
  const atChin = (i) => i / width >= height - rows && i % width >= quarter && i % width < width - quarter;
  return sum(values.map((value, i) => Math.abs(value) * (atRim(i) && !atChin(i)))) / (sum(values.map(Math.abs)) || 1);
}

export async function evidenceMap(model, values, x) {
  const smooth = await model.run("smooth", values), strongest = Math.max(percentile(smooth, 0.997), 1e-12);
  const { data, width, height } = toImage(x, model.size);
  const weights = smooth.map((value) => Math.min(1, Math.abs(value) / strongest) ** 0.7);
  return painted(width, height, (i, c) => {
    const ground = 120 + 0.5 * luma(data, 4 * i);
    return ground + weights[i] * (COLOURS[Number(smooth[i] > 0)][c] - ground);
  });
}

export function differenceMap({ size }, image, reference) {
  const change = image.map((value, i) => level(value) - level(reference[i])), strongest = percentile(change, 0.995);
  const gain = strongest ? 2 ** clamp(Math.floor(Math.log2(127 / strongest)), 0, 6) : 1;
  return [toImage(change.map((value) => (128 + gain * value) / 127.5 - 1), size), gain];
}
