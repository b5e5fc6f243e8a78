// Computes the "Try it yourself" panel of xaidiff's web page. There the visitor drags a slider for
// each "feature" of a face (a named change, such as a smile) and sees an image classifier's answer.
// A slider sets the feature's amount, where 0 is no change and 1 is a clear change. An "edit" is an
// amount for each feature and a "style": the index of one of three designs of what is drawn, such
// as the eyeglasses.
//
// This is a port of `xaidiff/app/playground.py`. It runs in a Web Worker, called by `worker.js`.
// `config` holds constants from xaidiff's Python code.
//
// A `PageRequest` holds the page's settings: the name of the `model` (a classifier with its ONNX
// graphs), the photo, and the region that the visitor has `painted`. That region is the only one
// that may change, or with `locked` the one that must stay. A `FaceView` draws edits of the photo's
// face, and its `pictures.large` is the unedited crop at the size that the page shows.
import { config } from "./config.js";
import { fail } from "./errors.js";
import { FaceView } from "./face_view.js";
import { memoiser } from "./memoiser.js";
import { toImage } from "./pixels.js";
import { framedFor, maskFor, modelOf, pictureKey } from "./requests.js";

// The latest view is cached, since analysing a face takes longer than drawing on it.
const latestView = memoiser(1);

/**
 * Resolves to the `FaceView` that draws edits of a request's face.
 * @param {PageRequest} request
 */
function viewFor(request) {
  const key = JSON.stringify([pictureKey(request), request.painted, request.locked]);
  return latestView(key, async () => {
    const model = modelOf(request.model);
    // The photo, cropped as the classifier sees it.
    const framed = await framedFor(request);
    const view = await FaceView.of(model, framed, await maskFor(request));
    return view ?? fail("No face was found in this picture, so it has no features to drag.");
  });
}

/**
 * Resolves to each feature's lowest and highest amount, for this face.
 * @param {PageRequest} request
 */
export async function limits(request) {
  const view = await viewFor(request);
  const ranges = await view.limits();
  const entries = config.features.names.map((name, feature) => [name, ranges[feature]]);
  return { limits: Object.fromEntries(entries) };
}

/**
 * Returns the edit for amounts that are given by name, or fails if one is not valid.
 * @param {Amounts} amounts
 * @param {number} style
 * @returns {Edit}
 */
function checkedEdit(amounts, style) {
  const { names } = config.features;
  for (const [name, amount] of Object.entries(amounts)) {
    if (!names.includes(name)) {
      fail(`Unknown feature '${name}'. The features are: ${names.join(", ")}.`);
    }
    if (!Number.isFinite(amount)) fail(`${name} takes a number, not ${amount}.`);
  }
  return { amounts: names.map((name) => amounts[name] ?? 0), style };
}

/**
 * Resolves to the classifier's log-odds for each of the edits, and to the last one's picture.
 * `isQuick` skips super-resolution and denoising, so the log-odds then differ a little from those
 * of the full-quality picture.
 * @param {PageRequest & {edits: Amounts[], style: number, isQuick: boolean}} request
 * @param {AbortSignal} signal
 */
export async function draw({ edits, style, isQuick, ...request }, signal) {
  if (!Array.isArray(edits) || !edits.length) fail("Send at least one edit.");
  if (!Number.isInteger(style) || style < 0 || style >= config.general.face_styles) {
    fail(`There is no style ${style}.`);
  }
  const checked = edits.map((amounts) => checkedEdit(amounts, style));
  const view = await viewFor(request);
  const { model } = view;
  const allLogOdds = [];
  let lastPicture = view.pictures.large;
  for (const edit of checked) {
    signal.throwIfAborted();
    // `sharp` has the size that the page shows, and `picture` is the classifier's input.
    const { sharp, picture } = await view.render(edit, isQuick);
    allLogOdds.push([...(await model.logOdds(picture))]);
    lastPicture = sharp;
  }
  return { logOdds: allLogOdds, picture: toImage(lastPicture, model.largeSize) };
}
