// The loops of `images/face_detector.py`: finding the faces of a photo with the detector's graph.
import { config } from "./constants.js";
import { round, sum } from "./numbers.js";
import { cropped, imageFrom, toTensor } from "./pixels.js";
import {
  cut,
  distance,
  length,
  mean,
  minus,
  plus,
  point,
  scaled,
  square,
  times,
} from "./region.js";
import { resized, scaledSize } from "./resizing.js";
import { outputs } from "./runtime.js";

/**
 * A face in a view. Its points are in shares of the view's side.
 * @typedef {{score: number, centre: Point, landmarks: Point[]}} Detection
 */

/**
 * A face in a photo, with the crop that aligns it.
 * @typedef {{score: number, region: Region}} Sighting
 */

// The indices of the first two points that the detector gives for each anchor.
const CENTRE = 0;
const EXTENT = 1;

const SAME_FACE = 0.3; // of a face's width: anchors whose centres are nearer see the same face
const WINDOW_STEP = 0.7; // of a window's side, at most
const SMALLEST_CROP = 8; // pixels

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
    const reach = SAME_FACE * Math.abs(pointOf(best, EXTENT)[0]);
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
  const middle = mean(config.geometry.detector_template);
  const centred = config.geometry.detector_template.map((each) => minus(each, middle));
  const spread = sum(centred.map((each) => length(each) ** 2));
  let side = [0, 0];
  for (const [index, [x, y]] of centred.entries()) {
    side = plus(side, times([x, -y], landmarks[index]), 1 / spread);
  }
  const corner = point(window, minus(mean(landmarks), times(side, middle)));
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
    const gaps = Math.ceil((whole - side) / (WINDOW_STEP * side));
    if (gaps < 1) return [whole / 2];
    return Array.from({ length: gaps + 1 }, (_, i) => side / 2 + ((whole - side) * i) / gaps);
  });
  return ys.flatMap((y) => xs.map((x) => square([x, y], [side, 0])));
}

/**
 * Returns one crop for each face, best first.
 * @param {Sighting[]} sightings
 */
function distinct(sightings) {
  /** @param {Region} a @param {Region} b */
  function areApart(a, b) {
    const gap = distance(point(a, [0.5, 0.6]), point(b, [0.5, 0.6]));
    return gap > 0.25 * Math.max(sideOf(a), sideOf(b));
  }

  /** @type {Region[]} */
  const kept = [];
  for (const { region } of sightings.toSorted((a, b) => b.score - a.score)) {
    if (kept.every((other) => areApart(region, other))) kept.push(region);
  }
  return kept;
}

/**
 * Whether the search can end before it looks through windows of this side.
 * @param {number} level
 * @param {number} side
 * @param {Sighting[]} found
 */
function isFineEnough(level, side, found) {
  if (level > 0 && side < config.detector.smallest_window) return true;
  const sure = found.filter(({ score }) => score >= config.detector.confirmed_score);
  const hasOnlyLargeFaces =
    sure.length > 0 && sure.every(({ region }) => sideOf(region) > side / 2);
  return (
    level >= config.detector.usual_levels &&
    (side < config.detector.finest_window || hasOnlyLargeFaces)
  );
}

/**
 * Resolves to the crops of what may be faces. Each level looks through windows half as large.
 * @param {Graph} graph
 * @param {ImageData} photo
 */
export async function candidates(graph, photo, levels = config.detector.max_levels) {
  const longer = Math.max(photo.width, photo.height);
  /** @type {Sighting[]} */
  const found = [];
  /** @type {Record<number, ImageData>} */
  const copies = {};
  for (let level = 0; level < levels; level++) {
    const side = longer / 2 ** level;
    if (isFineEnough(level, side, found)) break;
    const scale = Math.min(
      1,
      Math.max(config.detector.search_side, config.geometry.detector_side * 2 ** level) / longer,
    );
    copies[scale] ??= resized(photo, scaledSize(photo, scale), "bilinear", { gap: 2 });
    for (const window of windows(photo, side)) {
      const box = [...window.corner, ...point(window, [1, 1])].map((each) => round(each * scale));
      const view = resized(
        cropped(copies[scale], box),
        [config.geometry.detector_side, config.geometry.detector_side],
        "bilinear",
      );
      for (const { score, landmarks } of await detect(graph, view)) {
        found.push({ score, region: cropFor(landmarks, window) });
      }
    }
  }
  return distinct(found).slice(0, 2 * config.detector.max_faces);
}

/**
 * Returns the window in which the detector sees a known face best.
 * @param {Region} crop
 */
export function closeWindow(crop) {
  return square(point(crop, [0.5, 0.55]), scaled(crop.right, config.detector.refine_scale));
}

/** @param {Graph} graph @param {ImageData} view */
export async function centralFace(graph, view) {
  return (await detect(graph, view)).find(({ centre }) => distance(centre, [0.5, 0.5]) < 0.25);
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
async function lookClosely(graph, photo, region) {
  let score = 0;
  for (let look = 0; look < config.detector.refine_passes; look++) {
    if (sideOf(region) < SMALLEST_CROP) return { score: 0, region };
    const window = closeWindow(region);
    const view = cut(photo, window, [config.geometry.detector_side, config.geometry.detector_side]);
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
 * Looks closely at a candidate, and also upside down if it is doubtful.
 * @param {Graph} graph
 * @param {ImageData} photo
 * @param {Region} crop
 */
async function confirm(graph, photo, crop) {
  const look = await lookClosely(graph, photo, crop);
  if (look.score === 0 || look.score >= config.detector.upright_score) return look;
  const upsideDown = square(point(look.region, [0.5, 0.7]), scaled(look.region.right, -1));
  const turned = await lookClosely(graph, photo, upsideDown);
  return turned.score > config.detector.upright_score ? turned : look;
}

/**
 * Resolves to the aligned crop of each face, largest first. The photo keeps them.
 * @param {Graph} graph
 * @param {Photo} photo
 */
export async function findFaces(graph, photo) {
  if (photo.faces) return photo.faces;
  const sure = [];
  for (const crop of await candidates(graph, photo)) {
    const look = await confirm(graph, photo, crop);
    if (look.score >= config.detector.confirmed_score) sure.push(look);
  }
  const faces = distinct(sure).slice(0, config.detector.max_faces);
  photo.faces = faces.toSorted((a, b) => sideOf(b) - sideOf(a));
  return photo.faces;
}
