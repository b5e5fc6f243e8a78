// `images/pasting.py`: laying the editor's change on the whole photo. A graph has one size, so the
// change is drawn at the model's large size. The photo's finer detail stays where its texture does.
import { config } from "./constants.js";
import { fail } from "./errors.js";
import { clamp, mix, smoothstep } from "./numbers.js";
import { copyOf, toImage, toTensor } from "./pixels.js";
import { bounds, cut, point, scaled, shareAlong } from "./region.js";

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
 * Resolves to an edited picture at the model's large size: `Zoom.fine` in Python.
 * @param {Model} model
 * @param {Framed} framed
 * @param {Tensor} z
 */
export async function sharpened(model, framed, z) {
  const { large, x } = framed;
  if (z === x) return large;
  framed.guessed ??= await model.run("guess", large, x);
  return model.run("sharpen", large, x, framed.guessed, z);
}

/**
 * Returns the wider region over which an edit's tint can spread, as hair goes on beyond a crop.
 * @param {Region} region
 * @returns {Region}
 */
export function surroundingsOf(region) {
  const span = 1 + 2 * config.pasting.reach;
  return {
    corner: point(region, [-config.pasting.reach, -config.pasting.reach]),
    right: scaled(region.right, span),
    down: scaled(region.down, span),
  };
}

/**
 * Returns the weight of an edit. It fades toward each side of the region where the photo goes on.
 * @param {ImageData} photo
 * @param {Region} region
 * @returns {Weight}
 */
export function feathered(photo, region) {
  /**
   * @param {Point} middle Of a side.
   * @returns {(depth: number) => number}
   */
  function fadeAt(middle) {
    const [x, y] = point(region, middle);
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
 * @param {Tensor} z
 */
async function spreadTint(model, around, x, z) {
  const [before, after] = [x, z].map((each) => toTensor(toImage(each, model.size)));
  let spread = new Float32Array(around.length);
  for (let done = 0; done < config.pasting.sweeps; done += config.pasting.sweeps_per_run) {
    spread = await model.run("spread", around, before, after, spread);
  }
  return spread;
}

/**
 * Resolves to a copy of the framed photo with the change from its `x` to `z`.
 * @param {Model} model
 * @param {Framed} framed
 * @param {Tensor} z
 */
export async function pasted(model, framed, z) {
  const { photo, x, large } = framed;
  const region = framed.region ?? fail("This picture's edit cannot be laid on its photo.");
  const wide = surroundingsOf(region);
  const span = 1 + 2 * config.pasting.reach;
  const spread = await spreadTint(
    model,
    toTensor(
      cut(photo, wide, [config.geometry.pasting_grid_side, config.geometry.pasting_grid_side]),
    ),
    x,
    z,
  );

  const gainAt = readerOf(spread.map(Math.expm1), [
    config.geometry.pasting_grid_side,
    config.geometry.pasting_grid_side,
  ]);
  const beforeAt = readerOf(large, model.large);
  const afterAt = readerOf(await sharpened(model, framed, z), model.large);
  const textureKeptAt = readerOf(await model.run("texture", x, z), model.size);
  const editWeight = feathered(photo, region);

  const result = copyOf(photo);
  const [left, top, right, bottom] = bounds(wide, photo);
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
        const gain = gainAt(
          channel,
          (u + config.pasting.reach) / span,
          (v + config.pasting.reach) / span,
        );
        let change = (value + config.pasting.black_offset) * near * gain;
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
