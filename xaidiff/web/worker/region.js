// Points and regions of a photo, and cutting a region out as a picture. This file is a port of
// `xaidiff/images/region.py`.
//
// A point is [x, y] in pixels, from the photo's top left corner. `region.py` uses complex numbers
// for points, and `times` is their complex product. A `Region` is a rectangle that may be turned:
// its top left `corner`, and the two sides that start there, `right` and `down`. A size is [height,
// width], and a `Box` is [left, top, right, bottom].
import { config } from "./config.js";
import { clamp } from "./numbers.js";
import { resizeImage, sampleBicubic, scaledSize } from "./resizing.js";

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
export const scalePoint = (a, factor) => [factor * a[0], factor * a[1]];

/** @param {Point} a */
export const length = (a) => Math.hypot(a[0], a[1]);

/** @param {Point} a @param {Point} b */
export const distance = (a, b) => length(minus(a, b));

/** @param {Point[]} points */
export function mean(points) {
  return points.reduce((total, point) => plus(total, point, 1 / points.length), [0, 0]);
}

/**
 * Returns the square around a centre, given the vector along its top side.
 * @param {Point} centre
 * @param {Point} right The top side.
 * @returns {Region}
 */
export function squareRegion(centre, right) {
  return { corner: minus(centre, times(right, [0.5, 0.5])), right, down: times(right, [0, 1]) };
}

/**
 * @param {Box} box
 * @returns {Region}
 */
export function regionFromBox([left, top, right, bottom]) {
  return { corner: [left, top], right: [right - left, 0], down: [0, bottom - top] };
}

/**
 * Returns a region's point in the photo.
 * @param {Region} region
 * @param {Point} shares From [0, 0] at its top left to [1, 1] at its bottom right.
 */
export function pointIn({ corner, right, down }, [u, v]) {
  return [corner[0] + u * right[0] + v * down[0], corner[1] + u * right[1] + v * down[1]];
}

/** @param {Region} region */
export const centreOf = (region) => pointIn(region, [0.5, 0.5]);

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
export function boundingBox(region, { width, height }, margin = 0) {
  const corners = [0, 1].flatMap((v) => [0, 1].map((u) => pointIn(region, [u, v])));
  const [[left, right], [top, bottom]] = [width, height].map((side, axis) => {
    const places = corners.map((corner) => corner[axis]);
    const low = clamp(Math.floor(Math.min(...places) - margin), 0, side - 1);
    const high = Math.min(Math.ceil(Math.max(...places) + margin), side);
    return [low, Math.max(high, low + 1)];
  });
  return [left, top, right, bottom];
}

/**
 * Cuts a region out at a size, with the same pixels as `region.py` gives. The region is rotated
 * upright at `config.cropping.oversampling` times the wanted size and then shrunk, which gives a
 * sharper picture. Where the region lies outside the photo, the photo's edge pixels are repeated.
 * @param {ImageData} photo
 * @param {Region} region
 * @param {Size} size
 * @param {boolean} skipsOversampling
 */
export function cutRegion(photo, region, [height, width], skipsOversampling = false) {
  const side = Math.max(height, width);
  const fine = skipsOversampling ? side : side * config.cropping.oversampling;
  const box = boundingBox(region, photo, 2 + length(region.right) / side);
  const [left, top, right, bottom] = box;
  const boxSize = { width: right - left, height: bottom - top };

  // A large region is shrunk before it is rotated, since the rotation's sampling would alias. `gap`
  // is Pillow's `reducing_gap`, which saves time.
  const scale = Math.min(1, fine / length(region.right));
  const part = resizeImage(photo, scaledSize(boxSize, scale), "lanczos", { box, gap: 3 });
  const turned = sampleBicubic(part, [fine, fine], (column, row) => {
    const [x, y] = pointIn(region, [(column + 0.5) / fine, (row + 0.5) / fine]);
    return [((x - left) * part.width) / boxSize.width, ((y - top) * part.height) / boxSize.height];
  });
  return fine === width && fine === height ? turned : resizeImage(turned, [height, width]);
}

/**
 * Cuts a region out by bilinear sampling, which is quick enough for the web page's live camera
 * view. It uses no canvas, since a canvas in a Web Worker would keep every frame that it drew in
 * memory.
 * @param {ImageData} photo
 * @param {Region} region
 * @param {Size} size
 */
export function cutRegionQuickly(
  { data, width, height },
  { corner, right, down },
  [rows, columns],
) {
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
