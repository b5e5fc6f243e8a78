// The worker that runs the models in the browser. It does what `app/actions.py` does on a server.
//
// The page sends { id, action, value }, or { id } alone to cancel that call. The worker answers
// with any number of { id, message }, and then with { id, result } or { id, error }. While files
// are downloaded, it also sends { loading: { done, total } }.
import { messageOf } from "./errors.js";
import { explain, slide } from "./explaining.js";
import { photoWithEdit } from "./face_photo.js";
import { editOf } from "./face_renderer.js";
import { decoded } from "./loading.js";
import { probabilities } from "./meter.js";
import { Mirror } from "./mirror.js";
import { pasted } from "./pasting.js";
import { address, encoded, toImage, toTensor } from "./pixels.js";
import { draw, limits } from "./playground.js";
import { urgently } from "./priority.js";
import { centreOf, cut } from "./region.js";
import { framedFor, maskFor, modelOf, useSite } from "./requests.js";
import { contained } from "./resizing.js";
import { load } from "./runtime.js";

// The longer side of a picture, in pixels.
const FACE_THUMBNAIL = 64;
const PHOTO_THUMBNAIL = 440;
const LARGEST_PREVIEW = 1200;

// The graphs that `prepare` leaves for their first use. A model that draws features needs its
// editor only for a picture with no face.
const RARE_GRAPHS = ["gradCam", "spread", "texture", "face.sources"];
const EDITOR_GRAPHS = ["edit", "changeMap", "trials", "prune", "pruneQuickly", "guess", "sharpen"];

/** The calls under way, by id. @type {Map<number, AbortController>} */
const running = new Map();

/** @type {Mirror | undefined} */
let openMirror;

/**
 * Downloads what a model will need.
 * @param {string} name
 */
async function prepare(name) {
  const { graphs, usesFeatures } = modelOf(name);
  const later = usesFeatures ? [...RARE_GRAPHS, ...EDITOR_GRAPHS] : RARE_GRAPHS;
  const names = Object.keys(graphs).filter((each) => !later.includes(each));
  await Promise.all(names.map((each) => load(graphs[each])));
}

/**
 * Resolves to what the classifier makes of a picture.
 * @param {PageRequest} request
 * @param {AbortSignal} signal
 */
async function look(request, signal) {
  const model = modelOf(request.model, signal);
  const { photo, x, region, faces, notes } = await framedFor(request);
  const thumbnails = faces.map((face) => cut(photo, face, [FACE_THUMBNAIL, FACE_THUMBNAIL]));
  return {
    photo: await address(contained(photo, PHOTO_THUMBNAIL), "image/jpeg"),
    image: await address(toImage(x, model.size)),
    probabilities: probabilities(model, await model.margins(x)),
    faces: await Promise.all(thumbnails.map((thumbnail) => address(thumbnail))),
    centres: faces.map(centreOf),
    size: model.size.toReversed(),
    isPhoto: Boolean(region),
    notes,
  };
}

/** @param {ImageData} photo */
function previewOf(photo) {
  const isLarge = Math.max(photo.width, photo.height) > LARGEST_PREVIEW;
  return isLarge ? contained(photo, LARGEST_PREVIEW) : photo;
}

/**
 * Lays a counterfactual on the whole photo. Resolves to a PNG file if `whole`, and else to the
 * addresses of two previews, before and after.
 * @param {PageRequest & {edited: Blob, why?: Why, whole: boolean}} request
 *   `edited` is the file of the counterfactual, and `why` says how it was found.
 * @param {AbortSignal} signal
 */
async function lay({ edited, why, whole, ...request }, signal) {
  const model = modelOf(request.model, signal);
  const framed = await framedFor(request);
  const before = whole ? framed.photo : previewOf(framed.photo);
  let after;
  if (why?.changes) {
    const edit = editOf(why.changes, why.style);
    after = await photoWithEdit(model, framed, before, edit, await maskFor(request));
  } else {
    const z = toTensor(await decoded(edited, "The counterfactual"), model.channels);
    after = await pasted(model, framed, z);
  }
  if (whole) return encoded(after, "image/png");
  return Promise.all([before, previewOf(after)].map((each) => address(each, "image/jpeg")));
}

/** @param {MirrorRequest & {photo: ImageData, isFirst: boolean}} request */
function mirror({ photo, isFirst, ...request }) {
  if (isFirst || openMirror?.model.name !== request.model) {
    openMirror = new Mirror(modelOf(request.model));
  }
  return openMirror.frame(photo, request);
}

/** @type {Record<string, Action>} */
const actions = {
  start: (site) => useSite(site, (loading) => postMessage({ loading })),
  prepare,
  look,
  explain,
  slide,
  limits,
  draw: (request, signal) => urgently(draw(request, signal)),
  lay,
  mirror,
};

onmessage = async ({ data: { id, action, value } }) => {
  if (!action) {
    running.get(id)?.abort();
    return;
  }
  const controller = new AbortController();
  running.set(id, controller);
  /** @param {object} message */
  const send = (message) => postMessage({ id, message });
  try {
    postMessage({ id, result: await actions[action](value, controller.signal, send) });
  } catch (error) {
    postMessage({ id, error: messageOf(error) });
  }
  running.delete(id);
};
