// Applies an edit, such as an added smile, to a frame of the "mirror", the page's live camera view.
// `pasting.js` and `xaidiff/images/pasting.py` do the same for a still photo, more slowly.
//
// The ONNX graphs that draw the edit take pictures of only one size. So the edit is drawn on a
// tile: a copy of a region of the frame, with fewer pixels. Pasting the tile would show as a soft
// box. Instead, each of the frame's pixels becomes
//
//     after + detail * (pixel - before)
//
// where `before` and `after` are the tile's values without and with the edit, and `detail` is how
// much of the frame's finer texture stays. Where the tile has not changed, `detail` is 1, and the
// pixel is exactly as it was.
//
// A frame has values, or "levels", from 0 to 255. A `Size` is [height, width]. A tile's pictures
// are flat tensors of (channels, height, width) with values from -1 to 1, and (u, v) runs from 0 to
// 1 across the tile. A `Region` is a rectangle of the frame that may be rotated: its top left
// `corner`, and the vectors `right` and `down` along its sides. `pointIn` converts (u, v) to a
// point of the frame, and `shareAlong` gives a pixel's u or v.
import { config } from "./config.js";
import { clamp, smoothstep } from "./numbers.js";
import { boundingBox, pointIn, scalePoint, shareAlong } from "./region.js";

/** @import { Weight } from "./pasting.js" */

/**
 * @typedef {object} Tile
 * @property {Region} region Where it lies in the frame.
 * @property {Size} size
 * @property {Tensor} before
 * @property {Tensor} after
 * @property {boolean} isRecolouring Whether the change only gives things another colour or light.
 *   Their texture then stays. Otherwise a large change draws something new, which hides the
 *   texture.
 */

const LEVELS = 127.5; // the frame's levels in one unit of a tile's values
const INVISIBLE = 0.25 / LEVELS; // a smaller change would be rounded away
const HIDING = 40 / LEVELS; // a change of this size hides all of the texture under it
const MAX_DETAIL = 1.6; // more would show the camera's noise in dark hair that is dyed blond

/**
 * Returns four `terms` for each of the tile's pixels. A pixel of the frame is updated by
 * pixel[channel] += terms[3] * pixel[channel] + terms[channel]. It also returns the `box` around
 * the tile's changed pixels, outside of which all terms are 0.
 * @param {Tile} tile
 * @param {Weight} weightAt
 */
function termsOf({ size: [height, width], before, after, isRecolouring }, weightAt) {
  // Adding `black_offset` makes every value positive, so that a ratio of brightness exists even for
  // black.
  const { black_offset } = config.pasting;
  const count = width * height;
  const plane = before.length === count ? 0 : count; // a grey tile has one channel for all three
  const terms = new Float32Array(4 * count);
  const box = { left: width, top: height, right: 0, bottom: 0 };
  for (let i = 0; i < count; i++) {
    let change = 0;
    let oldSum = 0;
    let newSum = 0;
    for (let channel = 0; channel < 3; channel++) {
      const at = channel * plane + i;
      change = Math.max(change, Math.abs(after[at] - before[at]));
      oldSum += before[at] + black_offset;
      newSum += after[at] + black_offset;
    }
    if (change < INVISIBLE) continue;

    const column = i % width;
    const row = Math.floor(i / width);
    const weight = weightAt((column + 0.5) / width, (row + 0.5) / height);
    const detail = isRecolouring
      ? Math.min(newSum / oldSum, MAX_DETAIL)
      : 1 - smoothstep(change / HIDING);
    for (let channel = 0; channel < 3; channel++) {
      const at = channel * plane + i;
      terms[4 * i + channel] = weight * LEVELS * (after[at] + 1 - detail * (before[at] + 1));
    }
    terms[4 * i + 3] = weight * (detail - 1);
    box.left = Math.min(box.left, column);
    box.top = Math.min(box.top, row);
    box.right = Math.max(box.right, column + 1);
    box.bottom = row + 1;
  }
  return { terms, box };
}

/**
 * Changes the frame in place.
 * @param {ImageData} frame
 * @param {Tile} tile
 * @param {Weight} weightAt The opacity of the change at (u, v), from 0 to 1.
 */
export function overlay(frame, tile, weightAt) {
  const { region } = tile;
  const [height, width] = tile.size;
  const { terms, box } = termsOf(tile, weightAt);
  if (box.right <= box.left) return;
  // Interpolation carries a change into the next pixel of the tile.
  const changed = {
    corner: pointIn(region, [(box.left - 1) / width, (box.top - 1) / height]),
    right: scalePoint(region.right, (box.right - box.left + 2) / width),
    down: scalePoint(region.down, (box.bottom - box.top + 2) / height),
  };
  const [left, top, right, bottom] = boundingBox(changed, frame);

  // Along a row of the frame, the place in the tile moves by even steps.
  const [stepU, stepV] = [region.right, region.down].map(
    (side) => shareAlong(region, side, 1, 0) - shareAlong(region, side, 0, 0),
  );
  const { data } = frame;
  for (let row = top; row < bottom; row++) {
    const firstU = shareAlong(region, region.right, 0, row);
    const firstV = shareAlong(region, region.down, 0, row);
    for (let column = left; column < right; column++) {
      const u = firstU + column * stepU;
      const v = firstV + column * stepV;
      if (u < 0 || u > 1 || v < 0 || v > 1) continue;
      const x = clamp(u * width - 0.5, 0, width - 1.001);
      const y = clamp(v * height - 0.5, 0, height - 1.001);
      const from = 4 * ((y | 0) * width + (x | 0));
      const across = x - (x | 0);
      const down = y - (y | 0);
      const gain = interpolateTerm(terms, from + 3, 4 * width, across, down);
      const to = 4 * (row * frame.width + column);
      for (let channel = 0; channel < 3; channel++) {
        const offset = interpolateTerm(terms, from + channel, 4 * width, across, down);
        data[to + channel] += gain * data[to + channel] + offset;
      }
    }
  }
}

/**
 * Reads one of the four terms bilinearly.
 * @param {Tensor} terms
 * @param {number} at The term's index for the upper left of the four neighbouring pixels.
 * @param {number} rowLength
 * @param {number} across
 * @param {number} down
 */
function interpolateTerm(terms, at, rowLength, across, down) {
  const below = at + rowLength;
  const upper = terms[at] + across * (terms[at + 4] - terms[at]);
  const lower = terms[below] + across * (terms[below + 4] - terms[below]);
  return upper + down * (lower - upper);
}
