// The entry of the Web Worker that explains a classifier's decisions in the visitor's browser, with
// no server. It does what `xaidiff/app/actions.py` does on a server, and `page/modules/local.js`
// starts it.
//
// An explanation shows a counterfactual (a realistic edit of the photo that gets the target label,
// which the user chooses), an affirmative (an edit of the counterfactual that gets the original
// label again) and an adversarial example (noise that gets the target label). λ (`lam`) runs from
// 0, stay close to the photo, to 1, convince the classifier.
//
// The page sends { id, action, value }, or { id } alone to cancel that call. The worker answers
// with any number of { id, message }, and then with { id, result } or { id, error }. While files
// are downloaded, it also sends { loading: { done, total } }. `actions` lists what can be asked. A
// `PageRequest` holds the page's settings, such as the photo, the target and the model. A model is
// a classifier with the networks that explain it.
//
// The tensor arithmetic is in ONNX files, "graphs", which `xaidiff/web/graphs.py` exports. The
// worker's scripts only add the control flow around the graphs, which is ported from xaidiff's
// Python package. The tests in `tests/golden/` check that both versions agree on fixed inputs. The
// scripts, by their file names, are:
//
// - Requests: requests, explaining, result_builder, playground, priority.
// - Finding an edit: search, goal, problem, editor, pruning, features, feature_search, adversarial.
// - Measuring it: scorer, verdict, heat_maps, face_changes.
// - Drawing on a face: face_view, face_renderer, face_photo.
// - Pictures: loading, framing, face_detector, region, resizing, pasting, pixels.
// - The live camera view: mirror, and mirror_*.
// - Running graphs: model, runtime, sessions, helper, downloading.
// - Shared: config, numbers, noise, memoiser, errors, and the types in types.d.ts.
import { messageOf } from "./errors.js";
import { explain, slide } from "./explaining.js";
import { photoWithEdit } from "./face_photo.js";
import { editFromChanges } from "./face_renderer.js";
import { decodeImage } from "./loading.js";
import { probabilities } from "./scorer.js";
import { Mirror } from "./mirror.js";
import { pasteEdit } from "./pasting.js";
import { toDataUrl, encodeImage, toImage, toTensor } from "./pixels.js";
import { draw, limits } from "./playground.js";
import { urgently } from "./priority.js";
import { centreOf, cutRegion } from "./region.js";
import { framedFor, maskFor, modelOf, useSite } from "./requests.js";
import { resizeLongerSide } from "./resizing.js";
import { load } from "./runtime.js";

// The longer side of a picture, in pixels.
const FACE_THUMBNAIL = 64;
const PHOTO_THUMBNAIL = 440;
const LARGEST_PREVIEW = 1200;

// The graphs that `prepare` leaves for their first use. A model with `usesFeatures` edits a face by
// drawing "features", which are named changes such as a smile. It needs its editor (an
// image-to-image network) only for a picture with no face. The rarely used graphs are for Grad-CAM,
// and for pasting an edit into the uncropped photo.
const RARE_GRAPHS = ["gradCam", "spread", "textureKept", "face.sources"];
const EDITOR_GRAPHS = [
  "edit",
  "changeMap",
  "trials",
  "prune",
  "pruneQuickly",
  "guessDetail",
  "enlarge",
];

/** The calls under way, by id. @type {Map<number, AbortController>} */
const running = new Map();

/** @type {Mirror | undefined} */
let openMirror;

/**
 * Downloads the graphs that a model will need, ahead of the first request.
 * @param {string} name
 */
async function prepare(name) {
  const { graphs, usesFeatures } = modelOf(name);
  const later = usesFeatures ? [...RARE_GRAPHS, ...EDITOR_GRAPHS] : RARE_GRAPHS;
  const needed = Object.keys(graphs).filter((graph) => !later.includes(graph));
  await Promise.all(needed.map((graph) => load(graphs[graph])));
}

/**
 * Resolves to a photo's thumbnail, the crop that the classifier sees, its probabilities for that
 * crop, and the faces to choose from. The pictures are data URLs.
 * @param {PageRequest} request
 * @param {AbortSignal} signal
 */
async function look(request, signal) {
  const model = modelOf(request.model, signal);
  // `x` is the classifier's input, `region` is where that lies in the photo, and `notes` are
  // remarks for the visitor, such as that no face was found.
  const { photo, x, region, faces, notes } = await framedFor(request);
  const thumbnails = faces.map((face) => cutRegion(photo, face, [FACE_THUMBNAIL, FACE_THUMBNAIL]));
  return {
    photo: await toDataUrl(resizeLongerSide(photo, PHOTO_THUMBNAIL), "image/jpeg"),
    image: await toDataUrl(toImage(x, model.size)),
    probabilities: probabilities(model, await model.logOdds(x)),
    faces: await Promise.all(thumbnails.map((thumbnail) => toDataUrl(thumbnail))),
    centres: faces.map(centreOf),
    size: model.size.toReversed(),
    // Whether an edit can be pasted back into the photo. That is not so for a handwritten digit,
    // which is redrawn in the style of MNIST and not cropped.
    isPhoto: Boolean(region),
    notes,
  };
}

/**
 * Returns the photo, shrunk if it is larger than a preview.
 * @param {ImageData} photo
 */
function previewOf(photo) {
  const isLarge = Math.max(photo.width, photo.height) > LARGEST_PREVIEW;
  return isLarge ? resizeLongerSide(photo, LARGEST_PREVIEW) : photo;
}

/**
 * Pastes a counterfactual's edit into the uncropped photo. Resolves to a full-size PNG file if
 * `whole`, and else to the data URLs of two previews, before and after.
 * @param {PageRequest & {edited: Blob, why?: Why, whole: boolean}} request
 *   `edited` is the file of the counterfactual, and `why` says how it was found. For an edit by
 *   features, `why` has the changed features (`changes`), and a number that picks among the ways
 *   to draw them, such as the shapes of eyeglasses (`style`).
 * @param {AbortSignal} signal
 */
async function lay({ edited, why, whole, ...request }, signal) {
  const model = modelOf(request.model, signal);
  // The photo, with the crop of it that the classifier sees.
  const framed = await framedFor(request);
  const before = whole ? framed.photo : previewOf(framed.photo);
  let after;
  if (why?.changes) {
    const edit = editFromChanges(why.changes, why.style);
    // `maskFor` gives the pixels that the visitor allows to change.
    after = await photoWithEdit(model, framed, before, edit, await maskFor(request));
  } else {
    const counterfactual = toTensor(
      await decodeImage(edited, "The counterfactual"),
      model.channels,
    );
    after = await pasteEdit(model, framed, counterfactual);
  }
  if (whole) return encodeImage(after, "image/png");
  const previews = [before, previewOf(after)];
  return Promise.all(previews.map((preview) => toDataUrl(preview, "image/jpeg")));
}

/**
 * Edits one frame of the live camera view, the "mirror". Its state lasts from frame to frame.
 * @param {MirrorRequest & {photo: ImageData, isFirst: boolean}} request
 */
function mirror({ photo, isFirst, ...request }) {
  if (isFirst || openMirror?.model.name !== request.model) {
    openMirror = new Mirror(modelOf(request.model));
  }
  return openMirror.frame(photo, request);
}

/** @type {Record<string, Action>} */
const actions = {
  // Takes a description of the models that the page offers. This must be the first call.
  start: (site) => useSite(site, (loading) => postMessage({ loading })),
  prepare,
  look,
  // Computes an explanation for every λ, and sends the results as messages.
  explain,
  // Tells a running explanation which λ the page's slider shows, so that it comes next.
  slide,
  // The visitor can edit a face with sliders. `limits` gives their ranges, and `draw` gives the
  // edited picture. Drawing goes ahead of a running explanation.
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
    const result = await actions[action](value, controller.signal, send);
    postMessage({ id, result });
  } catch (error) {
    postMessage({ id, error: messageOf(error) });
  }
  running.delete(id);
};
