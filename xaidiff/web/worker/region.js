// `images/region.py`: points and regions of a photo, and cutting a region out.
import { config } from "./constants.js";
import { clamp } from "./numbers.js";
import { resized, sampled, scaledSize } from "./resizing.js";

/**
 * Returns a + factor * b.
 * @param {Point} a
 * @param {Point} b
 */
export const plus = (a, b, factor = 1) => [a[0] + factor * b[0], a[1] + factor * b[1]];

/** @param {Point} a @param {Point} b */
export const minus = (a, b) => plus(a, b, -1);

/**
 * The complex product: `a`, turned by the angle of `b` and stretched by its length.
 * @param {Point} a
 * @param {Point} b
 */
export const times = (a, b) => [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]];

/** @param {Point} a @param {number} factor */
export const scaled = (a, factor) => [factor * a[0], factor * a[1]];

/** @param {Point} a */
export const length = (a) => Math.hypot(a[0], a[1]);

/** @param {Point} a @param {Point} b */
export const distance = (a, b) => length(minus(a, b));

/** @param {Point[]} points */
export function mean(points) {
  return points.reduce((total, each) => plus(total, each, 1 / points.length), [0, 0]);
}

/**
 * @param {Point} centre
 * @param {Point} right The top side.
 * @returns {Region}
 */
export function square(centre, right) {
  return { corner: minus(centre, times(right, [0.5, 0.5])), right, down: times(right, [0, 1]) };
}

/**
 * @param {Box} box
 * @returns {Region}
 */
export function upright([left, top, right, bottom]) {
  return { corner: [left, top], right: [right - left, 0], down: [0, bottom - top] };
}

/**
 * Returns a region's point in the photo.
 * @param {Region} region
 * @param {Point} shares From [0, 0] at its top left to [1, 1] at its bottom right.
 */
export function point({ corner, right, down }, [u, v]) {
  return [corner[0] + u * right[0] + v * down[0], corner[1] + u * right[1] + v * down[1]];
}

/** @param {Region} region */
export const centreOf = (region) => point(region, [0.5, 0.5]);

/**
 * Returns how far a pixel's centre lies along one side of a rectangular region, from 0 to 1.
 * @param {Region} region
 * @param {Point} side Its `right` or its `down`.
 * @param {number} column
 * @param {number} row
 */
export function shareAlong({ corner }, side, column, row) {
  const product = (column + 0.5 - corner[0]) * side[0] + (row + 0.5 - corner[1]) * side[1];
  return product / (side[0] ** 2 + side[1] ** 2);
}

/**
 * Returns the box of whole pixels around a region, as far as that lies in the photo.
 * @param {Region} region
 * @param {ImageData} photo
 * @returns {Box}
 */
export function bounds(region, { width, height }, margin = 0) {
  const corners = [0, 1].flatMap((v) => [0, 1].map((u) => point(region, [u, v])));
  const [[left, right], [top, bottom]] = [width, height].map((side, axis) => {
    const places = corners.map((corner) => corner[axis]);
    const low = clamp(Math.floor(Math.min(...places) - margin), 0, side - 1);
    const high = Math.min(Math.ceil(Math.max(...places) + margin), side);
    return [low, Math.max(high, low + 1)];
  });
  return [left, top, right, bottom];
}

/**
 * Cuts a region out, as Python does.
 * @param {ImageData} photo
 * @param {Region} region
 * @param {Size} size
 * @param {boolean} skipsOversampling
 */
export function cut(photo, region, [height, width], skipsOversampling = false) {
  const side = Math.max(height, width);
  const fine = skipsOversampling ? side : side * config.cropping.oversampling;
  const box = bounds(region, photo, 2 + length(region.right) / side);
  const [left, top, right, bottom] = box;
  const boxSize = { width: right - left, height: bottom - top };

  // Shrinking comes first, since turning does not filter.
  const scale = Math.min(1, fine / length(region.right));
  const part = resized(photo, scaledSize(boxSize, scale), "lanczos", { box, gap: 3 });
  const turned = sampled(part, [fine, fine], (column, row) => {
    const [x, y] = point(region, [(column + 0.5) / fine, (row + 0.5) / fine]);
    return [((x - left) * part.width) / boxSize.width, ((y - top) * part.height) / boxSize.height];
  });
  return fine === width && fine === height ? turned : resized(turned, [height, width]);
}

/**
 * A quick, bilinear cut, for the mirror. A worker's canvas would keep every frame that it drew.
 * @param {ImageData} photo
 * @param {Region} region
 * @param {Size} size
 */
export function quickCut({ data, width, height }, { corner, right, down }, [rows, columns]) {
  const result = new ImageData(columns, rows);
  const out = result.data.fill(255);
  for (let i = 0; i < rows * columns; i++) {
    const u = ((i % columns) + 0.5) / columns;
    const v = (Math.floor(i / columns) + 0.5) / rows;
    const x = clamp(corner[0] + u * right[0] + v * down[0] - 0.5, 0, width - 1.001);
    const y = clamp(corner[1] + u * right[1] + v * down[1] - 0.5, 0, height - 1.001);
    const column = x | 0;
    const row = y | 0;
    for (let channel = 0; channel < 3; channel++) {
      const above = 4 * (row * width + column) + channel;
      const below = above + 4 * width;
      const upper = data[above] + (x - column) * (data[above + 4] - data[above]);
      const lower = data[below] + (x - column) * (data[below + 4] - data[below]);
      out[4 * i + channel] = upper + (y - row) * (lower - upper);
    }
  }
  return result;
}
