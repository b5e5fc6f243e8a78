// `images/framing.py`: from a photo to the picture that a classifier sees.
import * as words from "./words.js";
import { config } from "./constants.js";
import { fail } from "./errors.js";
import { findFaces } from "./faces.js";
import { clamp, round, sum } from "./numbers.js";
import { cropped, imageFrom, luma, toTensor } from "./pixels.js";
import { cut, point, square, upright } from "./region.js";
import { contained, resized } from "./resizing.js";

/** @import { Model } from "./model.js" */
/** @typedef {{image: ImageData, region?: Region, faces?: Region[], notes?: string[]}} View */

const DIGIT_SEARCH_SIDE = 224; // pixels of the copy in which a digit is looked for
const DIGIT_PADDING = 2; // pixels of black around that copy

/**
 * Returns the part of a photo that a classifier's own resize and centre crop keep.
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

/** @param {ImageData} photo */
export function centreSquare({ width, height }) {
  return square([width / 2, height / 2], [Math.min(width, height), 0]);
}

/** @param {ImageData} photo @param {Region} region */
function shareOutside({ width, height }, region) {
  const steps = Array.from(
    { length: config.framing.outside_samples },
    (_, index) => (index + 0.5) / config.framing.outside_samples,
  );
  const places = steps.flatMap((v) => steps.map((u) => point(region, [u, v])));
  const outside = places.filter(([x, y]) => x < 0 || y < 0 || x > width || y > height);
  return outside.length / places.length;
}

/**
 * @param {Model} model
 * @param {Photo} photo
 * @param {number} number Of the face, from 1 for the largest. 0 leaves it open.
 * @returns {Promise<View>}
 */
async function faceView(model, photo, number) {
  const faces = await findFaces(model.graphs.detect, photo);
  if (number > config.detector.max_faces && faces.length === config.detector.max_faces) {
    fail(`At most ${config.detector.max_faces} faces of a photo can be chosen. Crop it first.`);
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
    notes.push(words.note("cut_off", { share: `${round(100 * share)}%` }));
  }
  return { image: cut(photo, region, model.size), region, faces, notes };
}

/**
 * Returns how much ink each pixel has, from 0 to 1. The paper has the median grey of the edge.
 * @param {ImageData} image
 */
function inkOf({ data, width, height }) {
  const grey = Array.from({ length: width * height }, (_, pixel) => luma(data, 4 * pixel));
  const edge = grey.filter((_, i) => i < width || i >= grey.length - width || (i + 1) % width < 2);
  const paper = edge.toSorted((a, b) => a - b)[Math.floor(edge.length / 2)];
  const darker = paper - grey.reduce((a, b) => Math.min(a, b));
  const lighter = grey.reduce((a, b) => Math.max(a, b)) - paper;
  if (Math.max(darker, lighter) < config.framing.faintest_ink) {
    fail("The image is blank: there is no digit in it.");
  }
  const fullInk = darker > lighter ? -darker : lighter;
  return grey.map((value) => clamp((1.25 * (value - paper)) / fullInk - 0.25, 0, 1));
}

/**
 * Frames a digit as MNIST does: white on black, and centred on its mass.
 * @param {ImageData} photo
 * @param {Size} size
 * @returns {View}
 */
function digitView(photo, size) {
  const small = contained(photo, DIGIT_SEARCH_SIDE);
  const { width, height } = small;
  const ink = inkOf(small);
  const inked = [...ink.keys()].filter((pixel) => ink[pixel] > 0.2);
  const columns = inked.map((pixel) => pixel % width);
  const rows = inked.map((pixel) => Math.floor(pixel / width));

  const extents = [columns, rows].map((places) => Math.max(...places) - Math.min(...places) + 1);
  const side = Math.max(...extents) / config.framing.digit_box;
  const mass = sum(inked.map((pixel) => ink[pixel]));
  const centre = [columns, rows].map((places) => {
    const moment = sum(places.map((place, index) => place * ink[inked[index]]));
    return moment / mass + (DIGIT_PADDING + 0.5);
  });

  const white = imageFrom(width, height, (pixel) => Math.trunc(255 * ink[pixel]));
  const box = [-DIGIT_PADDING, -DIGIT_PADDING, width + DIGIT_PADDING, height + DIGIT_PADDING];
  return { image: cut(cropped(white, box), square(centre, [side, 0]), size) };
}

/**
 * @param {ImageData} photo
 * @param {Framing} framing
 * @returns {View}
 */
function centreView(photo, framing) {
  const box = centreBox(photo, framing);
  const image = resized(photo, framing.size, framing.interpolation, { box });
  return { image, region: upright(box) };
}

/**
 * Returns an image as a tensor in the prior's channels: grey, if the classifier sees no colour.
 * @param {Model} model
 * @param {ImageData} image
 */
export function inputOf(model, image) {
  if (model.seesColour) return toTensor(image, model.channels);
  const grey = imageFrom(image.width, image.height, (pixel) => luma(image.data, 4 * pixel));
  return toTensor(grey, model.channels);
}

/**
 * Whether a pixel's channels are more than a level apart, on average.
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
 * @param {Model} model
 * @param {Photo} photo
 * @param {boolean} align Whether a face or a digit is looked for, if the model expects one.
 * @param {number} faceNumber From 1 for the largest. 0 leaves it open.
 * @returns {Promise<Framed>}
 */
export async function frame(model, photo, align, faceNumber) {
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
  const large = region ? cut(photo, region, model.large) : resized(image, model.large);
  return {
    photo,
    kind,
    filter: kind === "face" ? "lanczos" : framing.interpolation,
    region,
    faces,
    notes,
    image,
    x: inputOf(model, image),
    large: inputOf(model, large),
  };
}
