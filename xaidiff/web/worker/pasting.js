// Pastes an edited crop back into the photo that it was cut from. xaidiff explains a classifier by
// editing `x`, the small crop that the classifier sees, until the prediction changes. An
// image-to-image network makes that edit. This file follows `xaidiff/images/pasting.py`.
//
// 1. The edit is enlarged by a super-resolution network. That network is an ONNX graph with a fixed
//    output size, `model.largeSize`, which may be less than the photo's resolution. The photo keeps
//    its finer detail wherever the edit kept the texture.
// 2. The edit fades out toward the crop's edges.
// 3. The edit's tint, a change of colour such as dyed hair, is continued beyond the crop over
//    pixels of a similar colour. The tint is a gain: new + black_offset = gain * (old +
//    black_offset). The offset is a little over 1, so that black can be lightened too.
//
// A `Region` is a rectangle of the photo, and (u, v) runs from 0 to 1 across it. `pointIn` converts
// (u, v) to a point of the photo, and `shareAlong` gives a pixel's u or v. Tensors have values from
// -1 to 1. A region's `corner` is its top left, and `right` and `down` are its sides as vectors.
//
// `model` is the classifier with its ONNX graphs, and `model.run` runs one graph by its name. A
// `Framed` has the `photo`, the `region` that the classifier sees, and that region as a tensor at
// the classifier's input size (`x`) and at `model.largeSize` (`large`).
import { config } from "./config.js";
import { fail } from "./errors.js";
import { clamp, mix, smoothstep } from "./numbers.js";
import { copyOf, toImage, toTensor } from "./pixels.js";
import { boundingBox, cutRegion, pointIn, scalePoint, shareAlong } from "./region.js";

/** @import { Model } from "./model.js" */

/**
 * A weight from 0 to 1, at a place in shares of a region's sides.
 * @typedef {(u: number, v: number) => number} Weight
 */

/**
 * Returns a function that reads a channel bilinearly, at a place in shares of the sides.
 * @param {Tensor} values
 * @param {Size} size
 * @returns {(channel: number, u: number, v: number) => number}
 */
function readerOf(values, [height, width]) {
  return (channel, u, v) => {
    const x = clamp(u * width - 0.5, 0, width - 1.001);
    const y = clamp(v * height - 0.5, 0, height - 1.001);
    const column = Math.floor(x);
    const row = Math.floor(y);
    const above = ((channel * height * width) % values.length) + row * width + column;
    const below = above + width;
    const upper = mix(values[above], values[above + 1], x - column);
    const lower = mix(values[below], values[below + 1], x - column);
    return mix(upper, lower, y - row);
  };
}

/**
 * Resolves to the edited crop at `model.largeSize`, like `Zoom.enlarge_final` in the Python code.
 * @param {Model} model
 * @param {Framed} framed
 * @param {Tensor} edited
 */
export async function enlargeEdit(model, framed, edited) {
  const { large, x } = framed;
  if (edited === x) return large;
  // The detail that super-resolution adds to the unedited crop is computed once for each photo.
  framed.guessedDetail ??= await model.run("guessDetail", large, x);
  return model.run("enlarge", large, x, framed.guessedDetail, edited);
}

/**
 * Returns the wider region over which an edit's tint can spread, since hair goes on beyond a crop.
 * `reach` is its margin, as a fraction of the region's side.
 * @param {Region} region
 * @returns {Region}
 */
export function surroundingsOf(region) {
  const { reach } = config.pasting;
  const span = 1 + 2 * reach;
  return {
    corner: pointIn(region, [-reach, -reach]),
    right: scalePoint(region.right, span),
    down: scalePoint(region.down, span),
  };
}

/** Returns the size of the grid over those surroundings, on which a tint is spread. */
export function spreadGridSize() {
  const side = config.geometry.pasting_grid_side;
  return [side, side];
}

/**
 * Returns the weight of an edit. It fades to 0 toward each side of the region, unless that side
 * lies at the photo's edge. `feather` is the width of the fade, as a fraction of the region's side.
 * @param {ImageData} photo
 * @param {Region} region
 * @returns {Weight}
 */
export function featherWeight(photo, region) {
  /**
   * @param {Point} middle Of a side.
   * @returns {(depth: number) => number}
   */
  function fadeAt(middle) {
    const [x, y] = pointIn(region, middle);
    const photoGoesOn = x > 1 && x < photo.width - 1 && y > 1 && y < photo.height - 1;
    return (depth) => (photoGoesOn ? smoothstep(depth / config.pasting.feather) : 1);
  }
  const left = fadeAt([0, 0.5]);
  const top = fadeAt([0.5, 0]);
  const right = fadeAt([1, 0.5]);
  const bottom = fadeAt([0.5, 1]);
  return (u, v) => left(u) * top(v) * right(1 - u) * bottom(1 - v);
}

/**
 * The weight of an edit's tint. It fades over the outer half of the region's surroundings.
 * @type {Weight}
 */
export function tintWeight(u, v) {
  /** @param {number} depth */
  const fade = (depth) => smoothstep(2 + (2 * depth) / config.pasting.reach);
  return fade(u) * fade(v) * fade(1 - u) * fade(1 - v);
}

/**
 * Resolves to the logarithm of the edit's gain, continued over the region's surroundings.
 * @param {Model} model
 * @param {Tensor} around The surroundings.
 * @param {Tensor} x
 * @param {Tensor} edited
 */
async function spreadTint(model, around, x, edited) {
  // The graph "spread" is an iterative solver. A sweep is one of its iterations.
  const { sweeps, sweeps_per_run } = config.pasting;
  const before = toTensor(toImage(x, model.size));
  const after = toTensor(toImage(edited, model.size));
  let spread = new Float32Array(around.length);
  for (let done = 0; done < sweeps; done += sweeps_per_run) {
    spread = await model.run("spread", around, before, after, spread);
  }
  return spread;
}

/**
 * Resolves to a copy of the framed photo with the change from its `x` to `edited`.
 * @param {Model} model
 * @param {Framed} framed
 * @param {Tensor} edited
 */
export async function pasteEdit(model, framed, edited) {
  const { photo, x, large } = framed;
  const region = framed.region ?? fail("This picture's edit cannot be laid on its photo.");
  const wide = surroundingsOf(region);
  const { reach, black_offset } = config.pasting;
  const span = 1 + 2 * reach;
  const around = toTensor(cutRegion(photo, wide, spreadGridSize()));
  const spread = await spreadTint(model, around, x, edited);

  const gainAt = readerOf(spread.map(Math.expm1), spreadGridSize());
  const beforeAt = readerOf(large, model.largeSize);
  const afterAt = readerOf(await enlargeEdit(model, framed, edited), model.largeSize);
  // How much of the photo's fine texture the edit has kept at each pixel, from 0 to 1.
  const textureKeptAt = readerOf(await model.run("textureKept", x, edited), model.size);
  const editWeight = featherWeight(photo, region);

  const result = copyOf(photo);
  const [left, top, right, bottom] = boundingBox(wide, photo);
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < right; column++) {
      const u = shareAlong(region, region.right, column, row);
      const v = shareAlong(region, region.down, column, row);
      const inside = editWeight(u, v);
      const near = tintWeight(u, v);
      const textureLost = inside ? 1 - textureKeptAt(0, u, v) : 0;
      for (let channel = 0; channel < 3; channel++) {
        const at = 4 * (row * photo.width + column) + channel;
        const value = photo.data[at] / 127.5 - 1;
        const gain = gainAt(channel, (u + reach) / span, (v + reach) / span);
        let change = (value + black_offset) * near * gain;
        if (inside) {
          const before = beforeAt(channel, u, v);
          const edit = afterAt(channel, u, v) - before - textureLost * (value - before);
          change = mix(change, edit, inside);
        }
        result.data[at] += 127.5 * change;
      }
    }
  }
  return result;
}
