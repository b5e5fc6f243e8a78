// Finds the faces in a photo, and for each the square crop that "aligns" it: the crop has the eyes
// and the mouth at the standard positions that a face classifier expects. It is a port of
// `xaidiff/images/face_detector.py`, and `config` holds the constants of that Python code.
//
// The detector is BlazeFace, as an ONNX graph. For each of its fixed anchor boxes, it gives a score
// and some points. It takes only a small square image, a "view", so:
//
// 1. `findCandidates` shows it views of the entire photo, and then of ever smaller overlapping
//    squares of the photo, the "windows".
// 2. `confirm` looks closely at each candidate, and fits the crop that puts the eyes and the mouth
//    at those standard positions, the "template" (`detector_template`).
//
// A crop is a `Region` of the photo, in pixels: its top left `corner`, and the vectors `right` and
// `down` along its sides. `pointIn(region, [u, v])` is the point at those fractions of the two
// sides. Points multiply like complex numbers (`times`). A `Graph` identifies an ONNX file, and
// `outputs` runs it.
import { config } from "./config.js";
import { round, sum } from "./numbers.js";
import { cropImage, imageFrom, toTensor } from "./pixels.js";
import {
  cutRegion,
  distance,
  length,
  mean,
  minus,
  plus,
  pointIn,
  scalePoint,
  squareRegion,
  times,
} from "./region.js";
import { resizeImage, scaledSize } from "./resizing.js";
import { outputs } from "./runtime.js";

/**
 * A face in a view. Its points are fractions of the view's side, and its score is the probability
 * that it is a face.
 * @typedef {{score: number, centre: Point, landmarks: Point[]}} Detection
 */

/**
 * A face in a photo, with the crop that aligns it.
 * @typedef {{score: number, region: Region}} Sighting
 */

// The indices of the first two points that the detector gives for each anchor: the centre of the
// face's box, and the box's width and height.
const CENTRE = 0;
const EXTENT = 1;

/** Returns the size of the view that the detector takes. */
export const detectorSize = () => [config.geometry.detector_side, config.geometry.detector_side];

/** @param {Region} region */
const sideOf = (region) => length(region.right);

/**
 * Resolves to the faces in one view, best first. The anchors that see one face are merged.
 * @param {Graph} graph
 * @param {ImageData} view
 * @returns {Promise<Detection[]>}
 */
async function detect(graph, view) {
  const all = await outputs(graph, [toTensor(view)]);
  const [scores, points] = Object.values(all).map(({ data }) => data);
  const perAnchor = points.length / scores.length;

  /** @param {number} anchor @param {number} index */
  function pointOf(anchor, index) {
    const at = anchor * perAnchor + 2 * index;
    return [points[at], points[at + 1]];
  }

  const detections = [];
  let anchors = [...scores.keys()].filter(
    (anchor) => scores[anchor] > config.detector.candidate_score,
  );
  anchors.sort((a, b) => scores[b] - scores[a]);
  while (anchors.length) {
    const [best] = anchors;
    const reach = config.detector.same_anchor_distance * Math.abs(pointOf(best, EXTENT)[0]);
    const group = anchors.filter(
      (anchor) => distance(pointOf(anchor, CENTRE), pointOf(best, CENTRE)) <= reach,
    );
    const total = sum(group.map((anchor) => scores[anchor]));
    /** @param {number} index */
    const merged = (index) =>
      group.reduce(
        (at, anchor) => plus(at, pointOf(anchor, index), scores[anchor] / total),
        [0, 0],
      );
    // `detector_landmarks` are the indices of the points for the two eyes and the mouth.
    const landmarks = config.geometry.detector_landmarks.map(merged);
    detections.push({ score: scores[best], centre: merged(CENTRE), landmarks });
    anchors = anchors.filter((anchor) => !group.includes(anchor));
  }
  return detections;
}

/**
 * Returns the crop that puts the landmarks nearest to the template's, by least squares.
 * @param {Point[]} landmarks
 * @param {Region} window The view in which they were seen.
 * @returns {Region}
 */
export function cropFor(landmarks, window) {
  // As complex numbers: side = Σ conj(tᵢ) lᵢ / Σ |tᵢ|², for landmarks l and the centred template t.
  const template = config.geometry.detector_template;
  const middle = mean(template);
  const centred = template.map((landmark) => minus(landmark, middle));
  const spread = sum(centred.map((offset) => length(offset) ** 2));
  let side = [0, 0];
  for (const [index, [x, y]] of centred.entries()) {
    side = plus(side, times([x, -y], landmarks[index]), 1 / spread);
  }
  const corner = pointIn(window, minus(mean(landmarks), times(side, middle)));
  const right = times(side, window.right);
  return { corner, right, down: times(right, [0, 1]) };
}

/**
 * Returns overlapping squares that cover the photo.
 * @param {ImageData} photo
 * @param {number} side
 */
function windows({ width, height }, side) {
  const [xs, ys] = [width, height].map((whole) => {
    const gaps = Math.ceil((whole - side) / (config.detector.window_stride * side));
    if (gaps < 1) return [whole / 2];
    return Array.from({ length: gaps + 1 }, (_, i) => side / 2 + ((whole - side) * i) / gaps);
  });
  return ys.flatMap((y) => xs.map((x) => squareRegion([x, y], [side, 0])));
}

/**
 * Returns one crop for each face, best first.
 * @param {Sighting[]} sightings
 */
function dropDuplicates(sightings) {
  /** @param {Region} a @param {Region} b */
  function areApart(a, b) {
    // [0.5, 0.6] is the middle of the face within its crop.
    const gap = distance(pointIn(a, [0.5, 0.6]), pointIn(b, [0.5, 0.6]));
    return gap > config.detector.same_face_distance * Math.max(sideOf(a), sideOf(b));
  }

  /** @type {Region[]} */
  const kept = [];
  for (const { region } of sightings.toSorted((a, b) => b.score - a.score)) {
    if (kept.every((other) => areApart(region, other))) kept.push(region);
  }
  return kept;
}

/**
 * Returns whether `findCandidates` can end its search before it looks through windows of this side.
 * Each level halves the side. The search normally has `usual_levels` levels, and goes on while it
 * has found no face or a small one, down to windows of `finest_window` pixels. No level after the
 * first has windows under `smallest_window` pixels.
 * @param {number} level
 * @param {number} side
 * @param {Sighting[]} sightings
 */
function isFineEnough(level, side, sightings) {
  const { smallest_window, finest_window, usual_levels, confirmed_score } = config.detector;
  if (level > 0 && side < smallest_window) return true;
  const confirmed = sightings.filter(({ score }) => score >= confirmed_score);
  const hasOnlyLargeFaces =
    confirmed.length > 0 && confirmed.every(({ region }) => sideOf(region) > side / 2);
  return level >= usual_levels && (side < finest_window || hasOnlyLargeFaces);
}

/**
 * Resolves to the crops of what may be faces. Each level looks through windows half as large.
 * @param {Graph} graph
 * @param {ImageData} photo
 */
export async function findCandidates(graph, photo, levels = config.detector.max_levels) {
  const longer = Math.max(photo.width, photo.height);
  /** @type {Sighting[]} */
  const sightings = [];
  /** @type {Record<number, ImageData>} */
  const copies = {};
  for (let level = 0; level < levels; level++) {
    const side = longer / 2 ** level;
    if (isFineEnough(level, side, sightings)) break;
    // The windows are cut from a copy that is no larger than they need. In resizing, `gap` is
    // Pillow's `reducing_gap`, which saves time.
    const neededSide = Math.max(
      config.detector.search_side,
      config.geometry.detector_side * 2 ** level,
    );
    const scale = Math.min(1, neededSide / longer);
    copies[scale] ??= resizeImage(photo, scaledSize(photo, scale), "bilinear", { gap: 2 });
    for (const window of windows(photo, side)) {
      const edges = [...window.corner, ...pointIn(window, [1, 1])];
      const box = edges.map((edge) => round(edge * scale));
      const view = resizeImage(cropImage(copies[scale], box), detectorSize(), "bilinear");
      for (const { score, landmarks } of await detect(graph, view)) {
        sightings.push({ score, region: cropFor(landmarks, window) });
      }
    }
  }
  return dropDuplicates(sightings).slice(0, 2 * config.detector.max_faces);
}

/**
 * Returns the close-up window around a known face, in which the detector sees that face best. Its
 * side is `refine_scale` times the crop's side.
 * @param {Region} crop
 */
export function closeWindow(crop) {
  return squareRegion(
    pointIn(crop, [0.5, 0.55]),
    scalePoint(crop.right, config.detector.refine_scale),
  );
}

/**
 * Resolves to the best face near the middle of a view, if there is one.
 * @param {Graph} graph
 * @param {ImageData} view
 */
export async function centralFace(graph, view) {
  const detections = await detect(graph, view);
  return detections.find(
    ({ centre }) => distance(centre, [0.5, 0.5]) < config.detector.max_off_centre,
  );
}

/**
 * Like `centralFace`, on the horizontal flip of the view. The landmarks are flipped back.
 * @param {Graph} graph
 * @param {ImageData} view
 */
async function centralFaceInFlip(graph, { data, width, height }) {
  const flipped = imageFrom(width, height, (pixel, channel) => {
    const opposite = pixel + width - 1 - 2 * (pixel % width);
    return data[4 * opposite + channel];
  });
  const face = await centralFace(graph, flipped);
  if (!face) return undefined;
  const [oneEye, otherEye, mouth] = face.landmarks.map(([x, y]) => [1 - x, y]);
  return { ...face, landmarks: [otherEye, oneEye, mouth] };
}

/**
 * Refines a crop. The score is 0 if there is no face in it.
 * @param {Graph} graph
 * @param {ImageData} photo
 * @param {Region} region
 * @returns {Promise<Sighting>}
 */
async function refineCrop(graph, photo, region) {
  let score = 0;
  for (let look = 0; look < config.detector.refine_passes; look++) {
    if (sideOf(region) < config.detector.smallest_crop) return { score: 0, region };
    const window = closeWindow(region);
    const view = cutRegion(photo, window, detectorSize());
    const both = [await centralFace(graph, view), await centralFaceInFlip(graph, view)];
    const seen = both.filter((face) => face !== undefined);
    if (!seen.length) return { score: 0, region };
    score = sum(seen.map((face) => face.score)) / 2;
    const landmarks = [0, 1, 2].map((index) => mean(seen.map((face) => face.landmarks[index])));
    region = cropFor(landmarks, window);
  }
  return { score, region };
}

/**
 * Refines a candidate's crop and scores it. If the score is below `upright_score`, the face may be
 * upside down, so the crop is also tried turned by 180°.
 * @param {Graph} graph
 * @param {ImageData} photo
 * @param {Region} crop
 */
async function confirm(graph, photo, crop) {
  const look = await refineCrop(graph, photo, crop);
  if (look.score === 0 || look.score >= config.detector.upright_score) return look;
  const upsideDown = squareRegion(
    pointIn(look.region, [0.5, 0.7]),
    scalePoint(look.region.right, -1),
  );
  const turned = await refineCrop(graph, photo, upsideDown);
  return turned.score > config.detector.upright_score ? turned : look;
}

/**
 * Resolves to the aligned crop of each face, largest first. They are cached in `photo.faces`.
 * @param {Graph} graph
 * @param {Photo} photo
 */
export async function findFaces(graph, photo) {
  if (photo.faces) return photo.faces;
  const confirmed = [];
  for (const crop of await findCandidates(graph, photo)) {
    const look = await confirm(graph, photo, crop);
    if (look.score >= config.detector.confirmed_score) confirmed.push(look);
  }
  const faces = dropDuplicates(confirmed).slice(0, config.detector.max_faces);
  photo.faces = faces.toSorted((a, b) => sideOf(b) - sideOf(a));
  return photo.faces;
}
