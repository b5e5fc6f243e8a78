// Arithmetic on numbers, and on lists or tensors (Float32Arrays) of them: the small part of Python,
// NumPy and PyTorch that this folder's scripts need. Those scripts are a port of xaidiff's Python
// package to the browser. Where JavaScript's rounding differs from Python's, these functions follow
// Python, so that the port gives the same results as the package.

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/** @param {number} value */
export const sigmoid = (value) => 1 / (1 + Math.exp(-value));

/**
 * Rises smoothly from 0 at 0 to 1 at 1.
 * @param {number} value
 */
export function smoothstep(value) {
  const t = clamp(value, 0, 1);
  return t * t * (3 - 2 * t);
}

/**
 * Rounds as Python does: a half goes to the even neighbour.
 * @param {number} value
 */
export function round(value) {
  return Math.abs(value % 1) === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}

/**
 * Formats a number as Python's `f"{value:.2f}"` does. `toFixed` alone rounds an exact half up.
 * @param {number} value
 * @param {number} digits After the point.
 */
export function formatFixed(value, digits) {
  // Only an odd multiple of 2^-(digits + 1) lies exactly between two results.
  const isHalfway = Math.abs((value * 2 ** (digits + 1)) % 2) === 1;
  const rounded = isHalfway ? round(value * 10 ** digits) / 10 ** digits : value;
  return rounded.toFixed(digits);
}

/** @param {Iterable<number>} values */
export function sum(values) {
  let total = 0;
  for (const value of values) total += value;
  return total;
}

/**
 * Returns the index of the largest value, or of the first among equals.
 * @param {Numbers} values
 */
export function argmax(values) {
  let best = 0;
  for (let index = 1; index < values.length; index++) {
    if (values[index] > values[best]) best = index;
  }
  return best;
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} score
 */
export const maxBy = (items, score) => items[argmax(items.map(score))];

/** @param {Tensor} a @param {Tensor} b */
export const areEqual = (a, b) => a === b || a.every((value, index) => value === b[index]);

/**
 * Returns a + factor * b.
 * @param {Tensor} a
 * @param {Tensor} b
 */
export const add = (a, b, factor = 1) => a.map((value, index) => value + factor * b[index]);

/** @param {Tensor} a @param {Tensor} b */
export const subtract = (a, b) => add(a, b, -1);

/**
 * Returns the number that lies `share` of the way from `a` to `b`.
 * @param {number} a
 * @param {number} b
 * @param {number} share
 */
export const mix = (a, b, share) => a + share * (b - a);

/**
 * Like `mix`, for each value. A share of 1 returns `b` itself and not a copy, so caches that are
 * keyed by that array still find it.
 * @template {Numbers} T
 * @param {T} a
 * @param {T} b
 * @param {number} share
 */
export function lerp(a, b, share) {
  if (share === 1) return b;
  return /** @type {T} */ (a.map((value, index) => value + share * (b[index] - value)));
}
