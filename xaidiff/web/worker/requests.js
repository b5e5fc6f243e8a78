// A request (`PageRequest`) holds the settings that the web page sends to this Web Worker, to have
// an image classifier explained. This file loads what a request names: the model (a classifier with
// its ONNX graphs), the photo cropped as the classifier sees it (`Framed`), and the mask that the
// visitor has painted. This file follows `xaidiff/app/request.py`.
//
// It also holds `site`: the description of the static web page's models, which the page sends in
// its first message.
//
// A request's photo is either `example`, the name of a sample photo that comes with the model, or
// an uploaded `file`, which the string `photo` identifies. `align` tells whether to crop the photo
// to a face or a digit, if the model expects one. `face` is the number of the face to use, where 1
// is the largest and 0 is no choice.
import * as words from "./words.js";
import { download } from "./downloading.js";
import { fail } from "./errors.js";
import { framePhoto } from "./framing.js";
import { decodeImage } from "./loading.js";
import { memoiser } from "./memoiser.js";
import { Model } from "./model.js";
import { configure, startRuntime } from "./runtime.js";

/** @type {Site} */
export let site;

// These cache only the latest photo and its crop, since the next request is usually about the same
// picture.
const latestPhoto = memoiser(1);
const latestFramed = memoiser(1);

/**
 * Takes the site's description. It must be called before any other request.
 * @param {Site} description
 * @param {(progress: Progress) => void} onProgress
 */
export function useSite(description, onProgress) {
  site = description;
  // The templates of the texts that the visitor reads, and the algorithms' constants. Both come
  // from the project's Python code.
  words.use(site.words);
  configure(site.config, onProgress);
}

/**
 * Returns a model by its name, and begins to download ONNX Runtime if that is still to do.
 * @param {string} name
 * @param {AbortSignal} [signal] Cancels the model's work. Leave it out if the model outlives its
 *   request.
 */
export function modelOf(name, signal) {
  // `site.runtime` is the size of that download in bytes.
  startRuntime(site.runtime);
  return new Model(site.models[name] ?? fail(`This site has no model ${name}.`), signal);
}

/**
 * Returns a text that is the same for all requests about the same framed picture.
 * @param {PageRequest} request
 */
export function pictureKey({ model, example, photo, file, align, face }) {
  return JSON.stringify([model, file ? { photo } : { example }, align, face]);
}

/**
 * Resolves to a request's photo: an upload, or one of the model's examples.
 * @param {PageRequest} request
 * @returns {Promise<Photo>}
 */
function photoFor({ model, example, photo, file }) {
  const { examples, framing } = site.models[model];
  // Whether this classifier's preprocessing ignores transparency and colour profiles.
  const asStored = framing.as_stored;
  if (file)
    return latestPhoto(`${asStored} ${photo}`, () => decodeImage(file, file.name, asStored));
  // An example photo comes with the faces that the project's Python code detected in it while
  // exporting the site.
  const { path, faces } = examples[example] ?? fail(`This model has no example ${example}.`);
  return latestPhoto(`${asStored} ${path}`, async () => {
    const image = await decodeImage(await download(path), example, asStored);
    return faces?.length ? Object.assign(image, { faces }) : image;
  });
}

/**
 * Resolves to a request's photo, cropped and resized for its classifier.
 * @param {PageRequest} request
 */
export function framedFor(request) {
  const { model, align, face } = request;
  return latestFramed(pictureKey(request), async () => {
    const faceNumber = align ? face : 0;
    return framePhoto(modelOf(model), await photoFor(request), align, faceNumber);
  });
}

/**
 * Resolves to 1 for each pixel that may change and 0 for the others, or to null if all may. The
 * painted region is the only one that may change. If `locked` is set, it is instead the region that
 * must stay as it is.
 * @param {PageRequest} request
 */
export async function maskFor({ painted, locked }) {
  if (!painted) return null;
  // `painted` is a data URL of a picture whose green channel is dark where the visitor has painted.
  const [, base64] = painted.split(",");
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const { data } = await decodeImage(new Blob([bytes]), "The painted region");
  const mask = Float32Array.from({ length: data.length / 4 }, (_, pixel) => {
    const isPainted = data[4 * pixel + 1] <= 127;
    return Number(locked ? !isPainted : isPainted);
  });
  if (mask.includes(1)) return mask;
  return fail(
    locked
      ? "The whole picture is locked. Clear the painted region."
      : "The painted region is empty.",
  );
}
