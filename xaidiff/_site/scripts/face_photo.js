// `faces/photo.py`: finding the face that a classifier looks at, and drawing on the whole photo.
import { C } from "./runtime.js";
import { FaceRenderer } from "./face_renderer.js";
import { findFaces } from "./faces.js";
import { cropped, sampled, toImage, toTensor } from "./pixels.js";
import { bounds, cut, length, plus, point, square, times, upright } from "./region.js";

/** Returns the face that was aligned, or else the largest in the classifier's picture. */
export async function faceIn(model, { kind, photo, region, faces }) {
  if (kind !== "resize") return faces.length ? region : null;
  const smallest = (C.photo.SMALLEST_FACE * length(region.right)) / model.size[1];
  const [left, top, right, bottom] = bounds(region, photo);
  photo.faces ??= await findFaces(model.graphs.detect, photo);
  return photo.faces.find((face) => {
    const [x, y] = point(face, [0.5, 0.6]);
    return length(face.right) >= smallest && left < x && x < right && top < y && y < bottom;
  });
}

/** Returns the face's frame from -span to span, as a region of the photo. */
export const regionAround = (face, span) =>
  square(point(face, [0.5, 0.5]), times(face.right, [span, 0]));

/** Returns where a view lies in the face's frame, as `placement` and `photo_pixel` do. */
export function placed(view, face) {
  const side = length(face.right);
  const inverse = [face.right[0] / side ** 2, -face.right[1] / side ** 2];
  const shift = plus(point(view, [0.5, 0.5]), point(face, [0.5, 0.5]), -1);
  const rows = [view.right, view.down, times(shift, [2, 0])];
  return { to_frame: rows.flatMap((row) => times(row, inverse)), photo_pixel: 2 / side };
}

/** Resolves to null if the mesh finds no face there. `cutter` is like `cut`. */
export function rendererOf(model, photo, face, cutter = cut) {
  const { PORTRAIT_SIDE, WIDE_SIDE, WIDE_SPAN } = C.mesh;
  const around = (span, side) =>
    toTensor(cutter(photo, regionAround(face, span), [side, side], true));
  return FaceRenderer.of(model, around(C.fields.SPAN, PORTRAIT_SIDE), around(WIDE_SPAN, WIDE_SIDE));
}

/** Returns the inputs of the step `canvas` that say where a picture may change. */
export async function lockOf(model, mask, to_frame) {
  const [height, width] = model.size;
  const lock = await model.step("lock", {
    mask: mask ?? new Float32Array(height * width),
    to_frame,
  });
  return { lock, is_locked: Boolean(mask) };
}

function paste(photo, tile, [left, top]) {
  const width = Math.min(tile.width, photo.width - left);
  for (let row = 0; row < Math.min(tile.height, photo.height - top); row++) {
    const start = 4 * row * tile.width;
    photo.data.set(
      tile.data.subarray(start, start + 4 * width),
      4 * ((top + row) * photo.width + left),
    );
  }
}

/** Returns a copy of the photo with the edit. A graph has one size, so it is drawn in tiles. */
export async function drawnOnPhoto(renderer, photo, face, edit, locking) {
  const { model } = renderer;
  const [height, width] = model.large;
  const plan = await renderer.plan(edit);
  const reach = bounds(regionAround(face, C.mesh.WIDE_SPAN), photo);
  const [left, top, right, bottom] = plan.stages.has("light")
    ? [0, 0, photo.width, photo.height]
    : reach;
  const copy = () => new ImageData(photo.data.slice(), photo.width, photo.height);

  async function eachTile(result, draw) {
    for (let y = top; y < bottom; y += height) {
      for (let x = left; x < right; x += width) {
        const box = [x, y, x + width, y + height];
        const picture = toTensor(cropped(photo, box));
        const canvas = await model.step("large.canvas", {
          picture,
          ...placed(upright(box), face),
          ...locking,
        });
        const maps = await renderer.maps("large", canvas, edit.style);
        paste(result, toImage(await draw({ ...plan, canvas, maps }, box), model.large), box);
      }
    }
    return result;
  }

  if (!plan.warp) return eachTile(copy(), (scene) => renderer.draw("large", scene));
  // The warp reads across tiles, so all of them are coloured before any is warped.
  const coloured = await eachTile(copy(), (scene) => renderer.coloured("large", scene));
  return eachTile(copy(), async (scene, [x, y]) => {
    const sources = await model.step("sources", scene);
    const warped = sampled(coloured, width, height, (column, row) => {
      const at = 2 * (row * width + column);
      return [x + ((sources[at] + 1) * width) / 2, y + ((sources[at + 1] + 1) * height) / 2];
    });
    return renderer.completed("large", scene, toTensor(warped));
  });
}
