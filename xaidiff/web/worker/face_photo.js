// Finds the face that a classifier looks at, and draws an edit of that face on the whole photo at
// its full resolution. It is the JavaScript version of `xaidiff/faces/photo.py`.
//
// An edit is an amount for each "feature", a named change such as a smile, and a `style`, a number
// that picks the look of what is drawn, such as the shape of eyeglasses. A `FaceRenderer` draws the
// edit with ONNX graphs. `model` is the classifier with those graphs, and `model.step` runs one of
// them. `model.size` is the [height, width] of the classifier's input, also called its picture. A
// face is given as a `Region`: the square of the photo, perhaps rotated, that has the eyes and the
// mouth at standard positions. Its fields are its top left `corner` and the vectors `right` and
// `down` along its sides. The graphs take positions in "the face's frame", in which that square
// runs from -1 to 1.
//
// A `Framed` is a `photo` together with the `region` of it that the classifier sees, and the
// `faces` that were detected. Its `kind` is "face" if the region was cropped to a face, and
// "resize" if no face was looked for.
import { config } from "./config.js";
import { fail } from "./errors.js";
import { FaceRenderer } from "./face_renderer.js";
import { findFaces } from "./face_detector.js";
import { copyOf, cropImage, toImage, toTensor } from "./pixels.js";
import {
  boundingBox,
  centreOf,
  cutRegion,
  length,
  minus,
  pointIn,
  scalePoint,
  squareRegion,
  times,
  regionFromBox,
} from "./region.js";
import { sampleBicubic } from "./resizing.js";

/** @import { Model } from "./model.js" */

/**
 * Resolves to the face that the photo was cropped to. If no face was looked for, it resolves to the
 * largest face within the classifier's picture. It resolves to undefined if there is none.
 * @param {Model} model
 * @param {Framed} framed
 */
export async function findClassifiedFace(model, { kind, photo, region, faces }) {
  if (!region) return undefined;
  if (kind !== "resize") return faces.length ? region : undefined;
  // `min_face_side` is in pixels of the classifier's input, and `smallest` in pixels of the photo.
  const smallest = (config.face_photo.min_face_side * length(region.right)) / model.size[1];
  const [left, top, right, bottom] = boundingBox(region, photo);
  return (await findFaces(model.graphs.detect, photo)).find((face) => {
    const [x, y] = pointIn(face, [0.5, 0.6]);
    return length(face.right) >= smallest && left < x && x < right && top < y && y < bottom;
  });
}

/**
 * Returns the region of the photo that runs from -span to span in the face's frame.
 * @param {Region} face
 * @param {number} span
 */
export const regionAround = (face, span) =>
  squareRegion(centreOf(face), scalePoint(face.right, span));

/**
 * Returns where a region of the photo (`view`) lies on the face. `to_frame` is the affine map from
 * the view, whose sides run from -1 to 1, to the face's frame. `photo_pixel` is the size of one of
 * the photo's pixels in that frame.
 * @param {Region} view
 * @param {Region} face
 * @returns {Placement}
 */
export function placementIn(view, face) {
  const side = length(face.right);
  const inverse = [face.right[0] / side ** 2, -face.right[1] / side ** 2];
  const shift = minus(centreOf(view), centreOf(face));
  const rows = [view.right, view.down, scalePoint(shift, 2)];
  return { to_frame: rows.flatMap((row) => times(row, inverse)), photo_pixel: 2 / side };
}

/**
 * Resolves to a renderer for a face, or to null if no landmarks of a face are found there.
 * @param {Model} model
 * @param {ImageData} photo
 * @param {Region} face
 */
export function rendererOf(model, photo, face) {
  /** @param {number} span @param {number} side */
  const cutAround = (span, side) =>
    toTensor(cutRegion(photo, regionAround(face, span), [side, side], true));
  // The renderer analyses a close crop of the face, and a wide crop that includes the hair. Each
  // crop has a span in the face's frame, and a side in pixels.
  const { field_span, portrait_side, wide_span, wide_side } = config.geometry;
  const portrait = cutAround(field_span, portrait_side);
  const wide = cutAround(wide_span, wide_side);
  return FaceRenderer.of(model, portrait, wide);
}

/**
 * Converts the user's mask, which is 1 where a pixel may change, to the form that the drawing
 * graphs take: `lock` is the mask, and `is_locked` tells whether to apply it. With no mask,
 * everything may change.
 * @param {Model} model
 * @param {Tensor | null} mask
 * @param {number[]} to_frame The affine map from the classifier's picture to the face's frame.
 * @returns {Promise<Locking>}
 */
export async function lockOf(model, mask, to_frame) {
  const [height, width] = model.size;
  const inputs = { mask: mask ?? new Float32Array(height * width), to_frame };
  return { lock: await model.step("lock", inputs), is_locked: Boolean(mask) };
}

/**
 * Copies a tile into the photo at a box's top left corner, as far as it fits.
 * @param {ImageData} photo
 * @param {ImageData} tile
 * @param {Box} box
 */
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
 * Resolves to a copy of the photo with the edit. A graph takes pictures of only one size
 * (`model.largeSize`), so the photo is drawn in tiles of that size. "large" selects the graphs for
 * that size.
 * @param {FaceRenderer} renderer
 * @param {ImageData} photo
 * @param {Region} face
 * @param {Edit} edit
 * @param {Locking} locking
 */
async function drawInTiles(renderer, photo, face, edit, locking) {
  const { model } = renderer;
  const [height, width] = model.largeSize;
  // The plan has the edit's warp, the colours to lay over the face, and the names of the drawing
  // steps that the edit needs (`stages`).
  const plan = await renderer.plan(edit);
  // A change of light covers the whole photo, and all others stay near the face.
  const [left, top, right, bottom] = plan.stages.has("light")
    ? [0, 0, photo.width, photo.height]
    : boundingBox(regionAround(face, config.geometry.wide_span), photo);

  /** @param {(scene: Scene, box: Box) => Promise<Tensor>} drawTile */
  async function withEachTile(drawTile) {
    const result = copyOf(photo);
    for (let y = top; y < bottom; y += height) {
      for (let x = left; x < right; x += width) {
        const box = [x, y, x + width, y + height];
        const picture = toTensor(cropImage(photo, box));
        const placement = placementIn(regionFromBox(box), face);
        // The canvas is the tile with each pixel's position in the face's frame. The maps are the
        // face's masks and textures at those pixels. With the plan, they form a `Scene`.
        const canvas = await model.step("large.canvas", { picture, ...placement, ...locking });
        const maps = await renderer.maps("large", canvas, edit.style);
        const tile = await drawTile({ ...plan, canvas, maps }, box);
        pasteTile(result, toImage(tile, model.largeSize), box);
      }
    }
    return result;
  }

  if (!plan.warp) return withEachTile((scene) => renderer.draw("large", scene));
  // The warp reads across tiles, so all of them are coloured before any is warped.
  const coloured = await withEachTile((scene) => renderer.drawColours("large", scene));
  return withEachTile(async (scene, [x, y]) => {
    const sources = await model.step("sources", scene);
    const warped = sampleBicubic(coloured, model.largeSize, (column, row) => {
      // For each pixel, `sources` has the (x, y) from which the warp reads its colour. These
      // coordinates run from -1 to 1 across this tile.
      const at = 2 * (row * width + column);
      return [x + ((sources[at] + 1) * width) / 2, y + ((sources[at + 1] + 1) * height) / 2];
    });
    return renderer.drawAfterWarp("large", scene, toTensor(warped));
  });
}

/**
 * Resolves to a copy of `canvasPhoto` with an edit of the face that the classifier looks at.
 * @param {Model} model
 * @param {Framed} framed
 * @param {ImageData} canvasPhoto The framed photo, or a smaller copy of it.
 * @param {Edit} edit
 * @param {Tensor | null} mask
 */
export async function photoWithEdit(model, framed, canvasPhoto, edit, mask) {
  const face = await findClassifiedFace(model, framed);
  const renderer = face && (await rendererOf(model, framed.photo, face));
  if (!renderer || !framed.region) return fail("No face was found in this picture.");
  const { to_frame } = placementIn(framed.region, face);
  const locking = await lockOf(model, mask, to_frame);
  const scale = canvasPhoto.width / framed.photo.width;
  const scaledFace = {
    corner: scalePoint(face.corner, scale),
    right: scalePoint(face.right, scale),
    down: scalePoint(face.down, scale),
  };
  return drawInTiles(renderer, canvasPhoto, scaledFace, edit, locking);
}
