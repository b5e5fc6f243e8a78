// `_images/framing.py`: from a photo to the picture that a classifier sees.
import { C, fail } from "./runtime.js";
import { findFaces } from "./faces.js";
import { clamp, contained, cropped, luma, painted, resized, round, sum, toTensor } from "./pixels.js";
import { cut, point, square, upright } from "./region.js";

// The part of a photo that a classifier's own resize and centre crop keep.
export function centreBox(photo, { size, crop, resize, floor }) {
  const sides = [photo.height, photo.width];
  const scale = Math.max((Array.isArray(resize) ? 0 : (resize ?? 0)) / Math.min(...sides), size[0] / sides[0], size[1] / sides[1]);
  const [[top, bottom], [left, right]] = sides.map((side, axis) => {
    const scaled = !crop ? size[axis] : Array.isArray(resize) ? Math.max(size[axis], resize[axis]) : Math.trunc(scale * side + 1e-6);
    const start = (floor ? Math.floor : round)((scaled - size[axis]) / 2);
    return [(start * side) / scaled, ((start + size[axis]) * side) / scaled];
  });
  return [left, top, right, bottom];
}

export const centreSquare = ({ width, height }) => square([width / 2, height / 2], [Math.min(width, height), 0]);

function shareOutside({ width, height }, region) {
  const { SAMPLES } = C.framing, steps = Array.from({ length: SAMPLES }, (_, index) => (index + 0.5) / SAMPLES);
  const places = steps.flatMap((v) => steps.map((u) => point(region, [u, v])));
  return places.filter(([x, y]) => x < 0 || y < 0 || x > width || y > height).length / places.length;
}

async function face(model, photo, number) {
  const faces = (photo.faces ??= await findFaces(model.graphs.detect, photo));
  const { MOST_FACES } = C.faces;
  if (number > MOST_FACES && faces.length === MOST_FACES) fail(`At most ${MOST_FACES} faces of a photo can be chosen. Crop it first.`);
  if (number > faces.length) fail(`There is no face ${number}: the photo has ${faces.length}.`);
  const which = number > 1 ? `face ${number}, counting from the largest,` : "the largest";
  const note = faces.length ? `${faces.length} faces were found, and ${which} is used.` : "No face was found, so the centre of the photo is used.";
  const region = faces[(number || 1) - 1] ?? centreSquare(photo);
  const notes = faces.length === 1 ? [] : [note], share = shareOutside(photo, region);
  if (share > C.framing.MOST_OUTSIDE) notes.push(xdWords.note("cut_off", { share: `${Math.round(100 * share)}%` }));
  return { image: cut(photo, region, model.framing.size), region, faces, notes };
}

function digit(photo, size) {
  const { data, width, height } = contained(photo, 224), places = [...Array(width * height).keys()];
  const grey = places.map((i) => luma(data, 4 * i)), sorted = grey.toSorted((a, b) => a - b);
  const rim = grey.filter((_, i) => i < width || i >= grey.length - width || (i + 1) % width < 2).sort((a, b) => a - b);
  const paper = rim[rim.length >> 1], darkest = paper - sorted[0], lightest = sorted.at(-1) - paper;
  if (Math.max(darkest, lightest) < C.framing.FAINTEST_INK) fail("The image is blank: there is no digit in it.");
  const ink = grey.map((value) => clamp((1.25 * (value - paper)) / (darkest > lightest ? -darkest : lightest) - 0.25, 0, 1));
  const inked = places.filter((i) => ink[i] > 0.2), axes = [inked.map((i) => i % width), inked.map((i) => Math.floor(i / width))];
  const side = (Math.max(...axes.map((all) => Math.max(...all) - Math.min(...all))) + 1) / C.framing.DIGIT_BOX;
  const mass = axes.map((all) => sum(all.map((at, index) => at * ink[inked[index]])) / sum(inked.map((i) => ink[i])) + 2.5);
  const padded = cropped(painted(width, height, (i) => Math.trunc(255 * ink[i])), [-2, -2, width + 2, height + 2]);
  return { image: cut(padded, square(mass, [side, 0]), size) };
}

// In the prior's channels, and grey for a classifier that sees no colour.
export function inputOf(model, image) {
  if (model.seesColour) return toTensor(image, model.channels);
  return toTensor(painted(image.width, image.height, (i) => luma(image.data, 4 * i)), model.channels);
}

function hasColour({ data }) {
  let total = 0;
  for (let i = 0; i < data.length; i += 4) total += Math.max(data[i], data[i + 1], data[i + 2]) - Math.min(data[i], data[i + 1], data[i + 2]);
  return total > data.length / 4;
}

// Returns { photo, x, large, region, faces, notes, kind, filter }. There is a region if an edit can be laid back.
export async function frame(model, photo, align, number) {
  let { framing } = model, kind = align ? framing.kind : "resize", framed;
  const [height, width] = framing.size;
  if (photo.width === width && photo.height === height && !(align && (number || kind === "resize"))) {
    [kind, framing] = ["resize", { size: framing.size }];
  }
  if (kind === "face") framed = await face(model, photo, number);
  else if (kind === "digit") framed = digit(photo, framing.size);
  else {
    const box = centreBox(photo, framing);
    framed = { image: resized(photo, width, height, framing.interpolation, box), region: upright(box) };
  }
  if (model.channels === 1 && model.seesColour && hasColour(framed.image)) fail("This model explains only grey pictures.");
  const large = framed.region ? cut(photo, framed.region, model.large) : resized(framed.image, ...model.large.toReversed());
  const filter = kind === "face" ? "lanczos" : framing.interpolation;
  return { photo, faces: [], notes: [], kind, filter, ...framed, x: inputOf(model, framed.image), large: inputOf(model, large) };
}
