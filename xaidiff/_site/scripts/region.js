// `_images/region.py`. A point is [x, y], and multiplies like x + iy.
import { C } from "./runtime.js";
import { clamp, resized, round, sampled } from "./pixels.js";

export const plus = (a, b, times = 1) => [a[0] + times * b[0], a[1] + times * b[1]];
export const times = (a, b) => [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]];
export const length = (a) => Math.hypot(...a);
export const apart = (a, b) => length(plus(a, b, -1));
export const mean = (points) => points.reduce((total, each) => plus(total, each, 1 / points.length), [0, 0]);

export const square = (centre, right) => ({ corner: plus(centre, times(right, [0.5, 0.5]), -1), right, down: times(right, [0, 1]) });
export const upright = ([left, top, right, bottom]) => ({ corner: [left, top], right: [right - left, 0], down: [0, bottom - top] });
export const point = ({ corner, right, down }, [u, v]) => [corner[0] + u * right[0] + v * down[0], corner[1] + u * right[1] + v * down[1]];

export function bounds(region, { width, height }, margin = 0) {
  const corners = [[0, 0], [1, 0], [0, 1], [1, 1]].map((each) => point(region, each));
  const [[left, right], [top, bottom]] = [width, height].map((side, axis) => {
    const places = corners.map((each) => each[axis]), low = clamp(Math.floor(Math.min(...places) - margin), 0, side - 1);
    return [low, Math.max(Math.min(Math.ceil(Math.max(...places) + margin), side), low + 1)];
  });
  return [left, top, right, bottom];
}

export function cut(photo, region, [height, width], quickly = false) {
  const side = Math.max(height, width), fine = quickly ? side : side * C.region.OVERSAMPLING;
  const box = bounds(region, photo, 2 + length(region.right) / side), [left, top, right, bottom] = box;
  const scale = Math.min(1, fine / length(region.right));
  const part = resized(photo, ...[right - left, bottom - top].map((n) => Math.max(1, round(n * scale))), "lanczos", box, 3);
  const turned = sampled(part, fine, fine, (column, row) => {
    const [x, y] = point(region, [(column + 0.5) / fine, (row + 0.5) / fine]);
    return [((x - left) * part.width) / (right - left), ((y - top) * part.height) / (bottom - top)];
  });
  return fine === width && fine === height ? turned : resized(turned, width, height);
}

// A quick, bilinear cut. A worker's canvas would keep every frame that it has drawn.
export function quickCut({ data, width, height }, { corner, right, down }, [rows, columns]) {
  const result = new ImageData(columns, rows), out = result.data.fill(255);
  for (let i = 0; i < rows * columns; i++) {
    const u = ((i % columns) + 0.5) / columns, v = (Math.floor(i / columns) + 0.5) / rows;
    const x = clamp(corner[0] + u * right[0] + v * down[0] - 0.5, 0, width - 1.001), across = x - (x | 0);
    const y = clamp(corner[1] + u * right[1] + v * down[1] - 0.5, 0, height - 1.001);
    for (let c = 0, at = 4 * ((y | 0) * width + (x | 0)); c < 3; c++, at++) {
      const upper = data[at] + across * (data[at + 4] - data[at]), below = at + 4 * width;
      out[4 * i + c] = upper + (y - (y | 0)) * (data[below] + across * (data[below + 4] - data[below]) - upper);
    }
  }
  return result;
}
