// Resizes images as Pillow's `Image.resize` does, and samples them as PyTorch's `grid_sample` does.
// Our Python code (`xaidiff/images/framing.py` and `region.py`) uses those two functions to make a
// classifier's input. A canvas has filters of its own, which would give the classifier other pixels
// than in Python.
//
// A resize filters the rows and then the columns, and rounds to 8 bits after each. A size is
// [height, width], and a box is [left, top, right, bottom].
import { clamp, round, sum } from "./numbers.js";

/**
 * How one output pixel is computed: the index of the first input pixel that it reads, and the
 * weights of that input pixel and the following ones.
 * @typedef {{first: number, weights: Float64Array}} Tap
 */

/**
 * One direction of a resize. The input has `length` pixels, and its range from `from` to `to`
 * becomes `count` output pixels.
 * @typedef {{length: number, from: number, to: number, count: number}} Axis
 */

const HALF_UP = 1e-6; // an ImageData rounds a half to the even level, and Pillow rounds it up

/** @param {number} t */
const sinc = (t) => (t ? Math.sin(Math.PI * t) / (Math.PI * t) : 1);

/**
 * Returns the cubic convolution kernel with the parameter `a`.
 * @param {number} a
 * @returns {(distance: number) => number}
 */
function cubic(a) {
  return (t) => {
    if (t < 1) return ((a + 2) * t - (a + 3)) * t * t + 1;
    return t < 2 ? a * (((t - 5) * t + 8) * t - 4) : 0;
  };
}

/** @type {Record<string, {reach: number, weight: (distance: number) => number}>} */
const FILTERS = {
  bilinear: { reach: 1, weight: (t) => Math.max(0, 1 - t) },
  bicubic: { reach: 2, weight: cubic(-0.5) },
  lanczos: { reach: 3, weight: (t) => (t < 3 ? sinc(t) * sinc(t / 3) : 0) },
};

/**
 * Returns what each new pixel along an axis reads.
 * @param {Axis} axis
 * @param {string} filter
 * @returns {Tap[]}
 */
function tapsFor({ length, from, to, count }, filter) {
  const scale = (to - from) / count;
  const stretch = Math.max(1, scale); // in shrinking, the filter widens
  return Array.from({ length: count }, (_, index) => {
    const centre = from + (index + 0.5) * scale;
    if (filter === "nearest") return { first: Math.floor(centre), weights: Float64Array.of(1) };
    const { reach, weight } = FILTERS[filter];
    const first = Math.max(0, Math.trunc(centre - reach * stretch + 0.5));
    const end = Math.min(length, Math.trunc(centre + reach * stretch + 0.5));
    const weights = Float64Array.from({ length: end - first }, (_, offset) =>
      weight(Math.abs(first + offset + 0.5 - centre) / stretch),
    );
    const total = sum(weights);
    return { first, weights: weights.map((value) => value / total) };
  });
}

/**
 * Filters the rows from `top` to `bottom`, and returns them as columns.
 * @param {ImageData} image
 * @param {Tap[]} taps
 * @param {number} top
 * @param {number} bottom
 */
function filterAndTranspose({ data, width }, taps, top, bottom) {
  const result = new ImageData(bottom - top, taps.length);
  const out = result.data;
  for (let y = top; y < bottom; y++) {
    for (let x = 0; x < taps.length; x++) {
      const { first, weights } = taps[x];
      let red = 0;
      let green = 0;
      let blue = 0;
      for (let k = 0; k < weights.length; k++) {
        const from = 4 * (y * width + first + k);
        red += weights[k] * data[from];
        green += weights[k] * data[from + 1];
        blue += weights[k] * data[from + 2];
      }
      const to = 4 * (x * (bottom - top) + y - top);
      out[to] = red + HALF_UP;
      out[to + 1] = green + HALF_UP;
      out[to + 2] = blue + HALF_UP;
      out[to + 3] = 255;
    }
  }
  return result;
}

/**
 * Filters an image along both axes. The horizontal pass skips the rows that the vertical pass will
 * not read.
 * @param {ImageData} image
 * @param {Tap[]} across
 * @param {Tap[]} down
 */
function applyTaps(image, across, down) {
  const last = down[down.length - 1];
  const top = down[0].first;
  const columns = filterAndTranspose(image, across, top, last.first + last.weights.length);
  const fromTop = down.map(({ first, weights }) => ({ first: first - top, weights }));
  return filterAndTranspose(columns, fromTop, 0, across.length);
}

/**
 * Returns the taps that average blocks of `factor` pixels, and the axis's `from` and `to` in units
 * of those blocks.
 * @param {Axis} axis
 * @param {number} factor
 * @param {string} filter The filter that runs after the averaging. It reads a little beyond `from`
 *   and `to`, so the blocks must cover a margin there.
 */
function blockMeans({ length, from, to, count }, factor, filter) {
  const margin = ((FILTERS[filter].reach - 0.5) * (to - from)) / count;
  const start = Math.max(0, Math.trunc(from - margin));
  const end = Math.min(length, Math.ceil(to + margin));
  const taps = [];
  for (let first = start; first < end; first += factor) {
    const size = Math.min(factor, end - first);
    taps.push({ first, weights: new Float64Array(size).fill(1 / size) });
  }
  return { taps, from: (from - start) / factor, to: (to - start) / factor };
}

/**
 * Returns an image, or a box of it, at another size.
 * @param {ImageData} image
 * @param {Size} size
 * @param {string} filter
 * @param {{box?: Box, gap?: number}} options `box` is the part to resize. `gap` is Pillow's
 *   `reducing_gap`, which saves time: whole blocks of pixels are averaged first, until the filter
 *   has to shrink the image by only about the factor `gap`.
 * @returns {ImageData}
 */
export function resizeImage(image, size, filter = "lanczos", { box, gap = Infinity } = {}) {
  const [left, top, right, bottom] = box ?? [0, 0, image.width, image.height];
  const across = { length: image.width, from: left, to: right, count: size[1] };
  const down = { length: image.height, from: top, to: bottom, count: size[0] };
  const [factorAcross, factorDown] = [across, down].map(
    ({ from, to, count }) => Math.trunc((to - from) / count / gap) || 1,
  );
  if (factorAcross === 1 && factorDown === 1) {
    return applyTaps(image, tapsFor(across, filter), tapsFor(down, filter));
  }
  const x = blockMeans(across, factorAcross, filter);
  const y = blockMeans(down, factorDown, filter);
  const reduced = applyTaps(image, x.taps, y.taps);
  return resizeImage(reduced, size, filter, { box: [x.from, y.from, x.to, y.to] });
}

/**
 * Returns a size times `scale`, in whole pixels.
 * @param {{width: number, height: number}} image
 * @param {number} scale
 * @returns {Size}
 */
export function scaledSize({ width, height }, scale) {
  return [height, width].map((side) => Math.max(1, round(side * scale)));
}

/**
 * Returns the image with a longer side of this length.
 * @param {ImageData} image
 * @param {number} side
 */
export function resizeLongerSide(image, side) {
  const scale = side / Math.max(image.width, image.height);
  return resizeImage(image, scaledSize(image, scale), "bicubic", { gap: 3 });
}

/**
 * PyTorch's bicubic `grid_sample`.
 * @param {ImageData} image
 * @param {Size} size Of the result.
 * @param {(column: number, row: number) => Point} placeOf A new pixel's place in the image.
 */
export function sampleBicubic({ data, width, height }, [rows, columns], placeOf) {
  const result = new ImageData(columns, rows);
  const out = result.data.fill(255);
  const weight = cubic(-0.75);
  for (let i = 0; i < columns * rows; i++) {
    const place = placeOf(i % columns, Math.floor(i / columns));
    const x = place[0] - 0.5;
    const y = place[1] - 0.5;
    let red = 0;
    let green = 0;
    let blue = 0;
    for (let row = Math.floor(y) - 1; row <= Math.floor(y) + 2; row++) {
      for (let column = Math.floor(x) - 1; column <= Math.floor(x) + 2; column++) {
        const share = weight(Math.abs(row - y)) * weight(Math.abs(column - x));
        const from = 4 * (clamp(row, 0, height - 1) * width + clamp(column, 0, width - 1));
        red += share * data[from];
        green += share * data[from + 1];
        blue += share * data[from + 2];
      }
    }
    out[4 * i] = red;
    out[4 * i + 1] = green;
    out[4 * i + 2] = blue;
  }
  return result;
}
