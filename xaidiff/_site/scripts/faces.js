// The loops of `_images/faces.py`. A face that was seen is { score, region }.
import { C, outputs } from "./runtime.js";
import { cropped, painted, resized, round, sum, toTensor } from "./pixels.js";
import { apart, cut, length, mean, plus, point, square, times } from "./region.js";

// The faces in one view, best first. The anchors that see one face are merged.
async function detected(graph, view) {
  const [scores, points] = Object.values(await outputs(graph, toTensor(view))).map(({ data }) => data);
  const count = points.length / scores.length / 2, groups = [];
  const pointOf = (anchor, index) => points.subarray(2 * (anchor * count + index), 2 * (anchor * count + index + 1));
  let left = [...scores.keys()].filter((anchor) => scores[anchor] > C.faces.CANDIDATE).sort((a, b) => scores[b] - scores[a]);
  while (left.length) {
    const [best] = left, same = left.filter((anchor) => apart(pointOf(anchor, 0), pointOf(best, 0)) <= 0.3 * Math.abs(pointOf(best, 1)[0]));
    const total = sum(same.map((anchor) => scores[anchor]));
    const merged = (index) => same.reduce((at, anchor) => plus(at, pointOf(anchor, index), scores[anchor] / total), [0, 0]);
    groups.push({ score: scores[best], centre: merged(0), landmarks: C.faces.LANDMARKS.map(merged) });
    left = left.filter((anchor) => !same.includes(anchor));
  }
  return groups;
}

export function cropFor(landmarks, window) {
  const middle = mean(C.faces.TEMPLATE), centred = C.faces.TEMPLATE.map((each) => plus(each, middle, -1));
  const spread = sum(centred.map((each) => length(each) ** 2));
  const side = centred.reduce((total, [x, y], index) => plus(total, times([x, -y], landmarks[index]), 1 / spread), [0, 0]);
  const right = times(side, window.right);
  return { corner: point(window, plus(mean(landmarks), times(side, middle), -1)), right, down: times(right, [0, 1]) };
}

function windows({ width, height }, side) {
  const [xs, ys] = [width, height].map((whole) => {
    const gaps = Math.ceil((whole - side) / (0.7 * side));
    return gaps < 1 ? [whole / 2] : Array.from({ length: gaps + 1 }, (_, index) => side / 2 + ((whole - side) * index) / gaps);
  });
  return ys.flatMap((y) => xs.map((x) => square([x, y], [side, 0])));
}

function distinct(found) {
  const kept = [], mouth = (region) => point(region, [0.5, 0.6]);
  for (const { region } of found.sort((a, b) => b.score - a.score)) {
    const far = (other) => apart(mouth(region), mouth(other)) > 0.25 * Math.max(length(region.right), length(other.right));
    if (kept.every(far)) kept.push(region);
  }
  return kept;
}

export async function candidates(graph, photo, levels = C.faces.MOST_LEVELS) {
  const { SIZE } = C.blazeface, { SEARCH_SIDE, SMALLEST_WINDOW, FINEST_WINDOW, USUAL_LEVELS, CONFIRMED } = C.faces;
  const longer = Math.max(photo.width, photo.height), found = [], copies = {};
  for (let level = 0; level < levels; level++) {
    const side = longer / 2 ** level;
    if (level && side < SMALLEST_WINDOW) break;
    const sizes = found.filter(({ score }) => score >= CONFIRMED).map(({ region }) => length(region.right));
    const hasOnlyLargeFaces = sizes.length > 0 && Math.min(...sizes) > side / 2;
    if (level >= USUAL_LEVELS && (side < FINEST_WINDOW || hasOnlyLargeFaces)) break;
    const scale = Math.min(1, Math.max(SEARCH_SIDE, SIZE * 2 ** level) / longer);
    copies[scale] ??= resized(photo, ...[photo.width, photo.height].map((n) => Math.max(1, round(n * scale))), "bilinear", undefined, 2);
    for (const window of windows(photo, side)) {
      const box = [...window.corner, ...point(window, [1, 1])].map((each) => round(each * scale));
      const groups = await detected(graph, resized(cropped(copies[scale], box), SIZE, SIZE, "bilinear"));
      found.push(...groups.map(({ score, landmarks }) => ({ score, region: cropFor(landmarks, window) })));
    }
  }
  return distinct(found).slice(0, 2 * C.faces.MOST_FACES);
}

export const closeWindow = (crop) => square(point(crop, [0.5, 0.55]), times(crop.right, [C.faces.CLOSE_LOOK, 0]));
export const centralFace = async (graph, view) => (await detected(graph, view)).find(({ centre }) => apart(centre, [0.5, 0.5]) < 0.25);

async function lookClosely(graph, photo, region) {
  const { SIZE } = C.blazeface;
  let score = 0;
  for (let look = 0; look < C.faces.LOOKS; look++) {
    if (length(region.right) < 8) return { score: 0 };
    const window = closeWindow(region), view = cut(photo, window, [SIZE, SIZE]);
    const mirrored = await centralFace(graph, painted(SIZE, SIZE, (i, c) => view.data[4 * (i + SIZE - 1 - 2 * (i % SIZE)) + c]));
    if (mirrored) mirrored.landmarks = [1, 0, 2].map((index) => mirrored.landmarks[index]).map(([x, y]) => [1 - x, y]);
    const seen = [await centralFace(graph, view), mirrored].filter(Boolean);
    if (!seen.length) return { score: 0 };
    score = sum(seen.map((each) => each.score)) / 2;
    region = cropFor([0, 1, 2].map((index) => mean(seen.map((each) => each.landmarks[index]))), window);
  }
  return { score, region };
}

async function confirmed(graph, photo, crop) {
  const look = await lookClosely(graph, photo, crop), { SURELY_UPRIGHT } = C.faces;
  if (look.score === 0 || look.score >= SURELY_UPRIGHT) return look;
  const turned = await lookClosely(graph, photo, square(point(look.region, [0.5, 0.7]), times(look.region.right, [-1, 0])));
  return turned.score > SURELY_UPRIGHT ? turned : look;
}

export async function findFaces(graph, photo) {
  const looks = [];
  for (const crop of await candidates(graph, photo)) looks.push(await confirmed(graph, photo, crop));
  return distinct(looks.filter(({ score }) => score >= C.faces.CONFIRMED)).slice(0, C.faces.MOST_FACES).sort((a, b) => length(b.right) - length(a.right));
}
