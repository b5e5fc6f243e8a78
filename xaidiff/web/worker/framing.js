// Framing: cropping and resizing a photo into the picture that a classifier sees, as its own
// preprocessing would. It follows `xaidiff/images/framing.py`, and `requests.js` calls it.
//
// A classifier's `Framing` is of one of three kinds:
//
// - "resize": torchvision's `Resize`, perhaps followed by `CenterCrop`.
// - "face": the square around a detected face that has the eyes and the mouth at standard
//   positions. Such a crop is called "aligned".
// - "digit": white ink on black, scaled and centred as in MNIST.
//
// A `Region` says where the picture lies in the photo, in pixels, so that an edited copy of the
// picture can be pasted back. `pointIn(region, [u, v])` is the point at those fractions of the
// region's sides. `squareRegion` takes a centre, and the vector along the top side. A `View` is the
// picture with its region, all the detected faces, and remarks for the page's visitor. A size is
// [height, width].
//
// `model` is the classifier with the ONNX graphs that xaidiff's web page runs to explain it.
// `model.size` is the classifier's input size, and `model.largeSize` is the larger size that the
// page shows. `model.channels` is the number of channels that the graphs take, and
// `model.seesColour` tells whether the classifier itself takes three.
import * as words from "./words.js";
import { config } from "./config.js";
import { fail } from "./errors.js";
import { findFaces } from "./face_detector.js";
import { clamp, round, sum } from "./numbers.js";
import { cropImage, imageFrom, luma, toTensor } from "./pixels.js";
import { cutRegion, pointIn, squareRegion, regionFromBox } from "./region.js";
import { resizeLongerSide, resizeImage } from "./resizing.js";

/** @import { Model } from "./model.js" */
/** @typedef {{image: ImageData, region?: Region, faces?: Region[], notes?: string[]}} View */

const DIGIT_PADDING = 2; // pixels of black around the copy in which a digit is looked for

/**
 * Returns the part of a photo that a classifier's own resize and centre crop keep. Without `crop`,
 * that is the whole photo. `resize` is the photo's size before the crop: its shorter side, or both
 * sides. With `floor`, half of an odd margin is rounded down, as in the library transformers.
 * @param {ImageData} photo
 * @param {Framing} framing
 * @returns {Box}
 */
export function centreBox({ width, height }, { size, crop, resize, floor }) {
  const shorterSide = typeof resize === "number" ? resize : 0;
  const scale = Math.max(shorterSide / Math.min(width, height), size[0] / height, size[1] / width);

  /** @param {number} side @param {number} axis */
  function resizedSide(side, axis) {
    if (!crop) return size[axis];
    if (Array.isArray(resize)) return Math.max(size[axis], resize[axis]);
    return Math.trunc(scale * side + 1e-6);
  }

  const [[top, bottom], [left, right]] = [height, width].map((side, axis) => {
    const scaledSide = resizedSide(side, axis);
    const margin = (scaledSide - size[axis]) / 2;
    const start = floor ? Math.floor(margin) : round(margin);
    return [(start * side) / scaledSide, ((start + size[axis]) * side) / scaledSide];
  });
  return [left, top, right, bottom];
}

/**
 * Returns the largest square in the middle of a photo.
 * @param {ImageData} photo
 */
export function centreSquare({ width, height }) {
  return squareRegion([width / 2, height / 2], [Math.min(width, height), 0]);
}

/**
 * Returns the share of a region that lies beyond the photo's edges, sampled on a grid.
 * @param {ImageData} photo
 * @param {Region} region
 */
function shareOutside({ width, height }, region) {
  const count = config.framing.outside_samples;
  const steps = Array.from({ length: count }, (_, index) => (index + 0.5) / count);
  const places = steps.flatMap((v) => steps.map((u) => pointIn(region, [u, v])));
  const outside = places.filter(([x, y]) => x < 0 || y < 0 || x > width || y > height);
  return outside.length / places.length;
}

/**
 * Resolves to the aligned crop of one face, or to the photo's middle if it has none.
 * @param {Model} model
 * @param {Photo} photo
 * @param {number} number Which face, where 1 is the largest. 0 (no choice) also takes the largest.
 * @returns {Promise<View>}
 */
async function faceView(model, photo, number) {
  const faces = await findFaces(model.graphs.detect, photo);
  const { max_faces } = config.detector;
  if (number > max_faces && faces.length === max_faces) {
    fail(`At most ${max_faces} faces of a photo can be chosen. Crop it first.`);
  }
  if (number > faces.length) fail(`There is no face ${number}: the photo has ${faces.length}.`);
  const region = faces[(number || 1) - 1] ?? centreSquare(photo);

  const notes = [];
  if (!faces.length) notes.push("No face was found, so the centre of the photo is used.");
  if (faces.length > 1) {
    const which = number > 1 ? `face ${number}, counting from the largest,` : "the largest";
    notes.push(`${faces.length} faces were found, and ${which} is used.`);
  }
  const share = shareOutside(photo, region);
  if (share > config.framing.max_outside) {
    // A remark for the visitor that this much of the crop lies outside the photo.
    notes.push(words.note("cut_off", { share: `${round(100 * share)}%` }));
  }
  return { image: cutRegion(photo, region, model.size), region, faces, notes };
}

/**
 * Returns how much ink each pixel has, from 0 to 1. The background (`paper`) is taken to have the
 * median grey of the image's border.
 * @param {ImageData} image
 */
function inkOf({ data, width, height }) {
  const grey = Array.from({ length: width * height }, (_, pixel) => luma(data, 4 * pixel));
  const edge = [
    ...grey.slice(0, width),
    ...grey.slice(-width),
    ...grey.filter((_, pixel) => pixel % width === 0),
    ...grey.filter((_, pixel) => pixel % width === width - 1),
  ].sort((a, b) => a - b);
  const paper = (edge[edge.length / 2 - 1] + edge[edge.length / 2]) / 2;
  const darker = paper - grey.reduce((a, b) => Math.min(a, b));
  const lighter = grey.reduce((a, b) => Math.max(a, b)) - paper;
  if (Math.max(darker, lighter) < config.framing.faintest_ink) {
    fail("The image is blank: there is no digit in it.");
  }

  const fullInk = darker > lighter ? -darker : lighter;
  // The contrast is raised, so that shadows and the paper's grain become 0.
  const contrast = config.framing.ink_contrast;
  return grey.map((value) => clamp(((1 + contrast) * (value - paper)) / fullInk - contrast, 0, 1));
}

/**
 * Frames a digit as MNIST does: white on black, and centred on its mass.
 * @param {ImageData} photo
 * @param {Size} size
 * @returns {View}
 */
function digitView(photo, size) {
  const { digit_search_side, ink_threshold, digit_box } = config.framing;
  const small = resizeLongerSide(photo, digit_search_side);
  const { width, height } = small;
  const ink = inkOf(small);
  const inked = [...ink.keys()].filter((pixel) => ink[pixel] > ink_threshold);
  const columns = inked.map((pixel) => pixel % width);
  const rows = inked.map((pixel) => Math.floor(pixel / width));

  const extents = [columns, rows].map((places) => Math.max(...places) - Math.min(...places) + 1);
  // `digit_box` is the fraction of the picture's side that the digit should fill.
  const side = Math.max(...extents) / digit_box;
  const mass = sum(inked.map((pixel) => ink[pixel]));
  const centre = [columns, rows].map((places) => {
    const moment = sum(places.map((place, index) => place * ink[inked[index]]));
    return moment / mass + (DIGIT_PADDING + 0.5);
  });

  const white = imageFrom(width, height, (pixel) => Math.trunc(255 * ink[pixel]));
  const box = [-DIGIT_PADDING, -DIGIT_PADDING, width + DIGIT_PADDING, height + DIGIT_PADDING];
  return { image: cutRegion(cropImage(white, box), squareRegion(centre, [side, 0]), size) };
}

/**
 * Resizes the photo, or the centre crop of it, to the classifier's size.
 * @param {ImageData} photo
 * @param {Framing} framing
 * @returns {View}
 */
function centreView(photo, framing) {
  const box = centreBox(photo, framing);
  const image = resizeImage(photo, framing.size, framing.interpolation, { box });
  return { image, region: regionFromBox(box) };
}

/**
 * Returns an image as the tensor that the model's graphs take. It is made grey if the classifier
 * sees no colour, even where those graphs take three channels.
 * @param {Model} model
 * @param {ImageData} image
 */
export function toModelInput(model, image) {
  if (model.seesColour) return toTensor(image, model.channels);
  const grey = imageFrom(image.width, image.height, (pixel) => luma(image.data, 4 * pixel));
  return toTensor(grey, model.channels);
}

/**
 * Returns whether a pixel's channels are, on average, more than one grey level (of 255) apart.
 * @param {ImageData} image
 */
function hasColour({ data }) {
  let total = 0;
  for (let at = 0; at < data.length; at += 4) {
    const channels = data.subarray(at, at + 3);
    total += Math.max(...channels) - Math.min(...channels);
  }
  return total > data.length / 4;
}

/**
 * Resolves to a photo's picture for the classifier, and to the same crop at the larger size that
 * the page shows. In the result, the classifier's picture is `image`, and `x` is the same as a
 * tensor. `large` is the larger tensor, and `notes` are remarks for the visitor.
 * @param {Model} model
 * @param {Photo} photo
 * @param {boolean} align Whether a face or a digit is looked for, if the model expects one.
 * @param {number} faceNumber Which face, where 1 is the largest. 0 means that none was chosen.
 * @returns {Promise<Framed>}
 */
export async function framePhoto(model, photo, align, faceNumber) {
  let { framing } = model;
  let kind = align ? framing.kind : "resize";
  // A photo of the classifier's own size is taken to be aligned already.
  const hasOwnSize = photo.height === model.size[0] && photo.width === model.size[1];
  const isFramingAsked = align && (faceNumber > 0 || kind === "resize");
  if (hasOwnSize && !isFramingAsked) {
    kind = "resize";
    framing = { size: model.size };
  }

  let view;
  if (kind === "face") view = await faceView(model, photo, faceNumber);
  else if (kind === "digit") view = digitView(photo, model.size);
  else view = centreView(photo, framing);

  const { image, region, faces = [], notes = [] } = view;
  if (model.channels === 1 && model.seesColour && hasColour(image)) {
    fail("This model explains only grey pictures.");
  }
  const large = region
    ? cutRegion(photo, region, model.largeSize)
    : resizeImage(image, model.largeSize);
  return {
    photo,
    kind,
    filter: kind === "face" ? "lanczos" : framing.interpolation,
    region,
    faces,
    notes,
    image,
    x: toModelInput(model, image),
    large: toModelInput(model, large),
  };
}
