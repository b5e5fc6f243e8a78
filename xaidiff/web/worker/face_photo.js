// `faces/photo.py`: finding the face that a classifier looks at, and drawing on the whole photo.
import { config } from "./constants.js";
import { fail } from "./errors.js";
import { FaceRenderer } from "./face_renderer.js";
import { findFaces } from "./faces.js";
import { copyOf, cropped, toImage, toTensor } from "./pixels.js";
import {
  bounds,
  centreOf,
  cut,
  length,
  minus,
  point,
  scaled,
  square,
  times,
  upright,
} from "./region.js";
import { sampled } from "./resizing.js";

/** @import { Model } from "./model.js" */

/**
 * Resolves to the face that was aligned, or else to the largest in the classifier's picture.
 * @param {Model} model
 * @param {Framed} framed
 */
export async function faceIn(model, { kind, photo, region, faces }) {
  if (!region) return undefined;
  if (kind !== "resize") return faces.length ? region : undefined;
  const smallest = (config.face_photo.min_face_side * length(region.right)) / model.size[1];
  const [left, top, right, bottom] = bounds(region, photo);
  return (await findFaces(model.graphs.detect, photo)).find((face) => {
    const [x, y] = point(face, [0.5, 0.6]);
    return length(face.right) >= smallest && left < x && x < right && top < y && y < bottom;
  });
}

/**
 * Returns the face's frame from -span to span, as a region of the photo. Its crop has a span of 1.
 * @param {Region} face
 * @param {number} span
 */
export const regionAround = (face, span) => square(centreOf(face), scaled(face.right, span));

/**
 * Returns where a view lies in the face's frame.
 * @param {Region} view
 * @param {Region} face
 * @returns {Placement}
 */
export function placed(view, face) {
  const side = length(face.right);
  const inverse = [face.right[0] / side ** 2, -face.right[1] / side ** 2];
  const shift = minus(centreOf(view), centreOf(face));
  const rows = [view.right, view.down, scaled(shift, 2)];
  return { to_frame: rows.flatMap((row) => times(row, inverse)), photo_pixel: 2 / side };
}

/**
 * Resolves to null if the mesh finds no face there.
 * @param {Model} model
 * @param {ImageData} photo
 * @param {Region} face
 */
export function rendererOf(model, photo, face) {
  /** @param {number} span @param {number} side */
  const around = (span, side) => toTensor(cut(photo, regionAround(face, span), [side, side], true));
  return FaceRenderer.of(
    model,
    around(config.geometry.field_span, config.geometry.portrait_side),
    around(config.geometry.wide_span, config.geometry.wide_side),
  );
}

/**
 * Resolves to the inputs of the step `canvas` that say where a picture may change.
 * @param {Model} model
 * @param {Tensor | null} mask
 * @param {number[]} to_frame Of the classifier's picture.
 * @returns {Promise<Locking>}
 */
export async function lockOf(model, mask, to_frame) {
  const [height, width] = model.size;
  const inputs = { mask: mask ?? new Float32Array(height * width), to_frame };
  return { lock: await model.step("lock", inputs), is_locked: Boolean(mask) };
}

/** @param {ImageData} photo @param {ImageData} tile @param {Box} box */
function pasteTile(photo, tile, [left, top]) {
  const width = Math.min(tile.width, photo.width - left);
  const height = Math.min(tile.height, photo.height - top);
  for (let row = 0; row < height; row++) {
    const start = 4 * row * tile.width;
    const pixels = tile.data.subarray(start, start + 4 * width);
    photo.data.set(pixels, 4 * ((top + row) * photo.width + left));
  }
}

/**
 * Resolves to a copy of the photo with the edit. A graph has one size, so it is drawn in tiles.
 * @param {FaceRenderer} renderer
 * @param {ImageData} photo
 * @param {Region} face
 * @param {Edit} edit
 * @param {Locking} locking
 */
async function drawnInTiles(renderer, photo, face, edit, locking) {
  const { model } = renderer;
  const [height, width] = model.large;
  const plan = await renderer.plan(edit);
  const [left, top, right, bottom] = plan.stages.has("light")
    ? [0, 0, photo.width, photo.height]
    : bounds(regionAround(face, config.geometry.wide_span), photo);

  /** @param {(scene: Scene, box: Box) => Promise<Tensor>} drawTile */
  async function withEachTile(drawTile) {
    const result = copyOf(photo);
    for (let y = top; y < bottom; y += height) {
      for (let x = left; x < right; x += width) {
        const box = [x, y, x + width, y + height];
        const picture = toTensor(cropped(photo, box));
        const placement = placed(upright(box), face);
        const canvas = await model.step("large.canvas", { picture, ...placement, ...locking });
        const maps = await renderer.maps("large", canvas, edit.style);
        const tile = await drawTile({ ...plan, canvas, maps }, box);
        pasteTile(result, toImage(tile, model.large), box);
      }
    }
    return result;
  }

  if (!plan.warp) return withEachTile((scene) => renderer.draw("large", scene));
  // The warp reads across tiles, so all of them are coloured before any is warped.
  const coloured = await withEachTile((scene) => renderer.coloured("large", scene));
  return withEachTile(async (scene, [x, y]) => {
    const sources = await model.step("sources", scene);
    const warped = sampled(coloured, model.large, (column, row) => {
      const at = 2 * (row * width + column);
      return [x + ((sources[at] + 1) * width) / 2, y + ((sources[at + 1] + 1) * height) / 2];
    });
    return renderer.completed("large", scene, toTensor(warped));
  });
}

/**
 * Resolves to `shown` with an edit of the framed face.
 * @param {Model} model
 * @param {Framed} framed
 * @param {ImageData} shown The framed photo, or a smaller copy of it.
 * @param {Edit} edit
 * @param {Tensor | null} mask
 */
export async function photoWithEdit(model, framed, shown, edit, mask) {
  const face = await faceIn(model, framed);
  const renderer = face && (await rendererOf(model, framed.photo, face));
  if (!renderer || !framed.region) return fail("No face was found in this picture.");
  const locking = await lockOf(model, mask, placed(framed.region, face).to_frame);
  const scale = shown.width / framed.photo.width;
  const shownFace = {
    corner: scaled(face.corner, scale),
    right: scaled(face.right, scale),
    down: scaled(face.down, scale),
  };
  return drawnInTiles(renderer, shown, shownFace, edit, locking);
}
