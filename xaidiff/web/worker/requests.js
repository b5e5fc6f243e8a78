// Turns a request of the page into what it names: the model, the photo cropped as the classifier
// sees it (`Framed`), and the mask that the visitor has painted. It follows
// `xaidiff/app/request.py`.
//
// It also holds `site`: the description of the static web page's models, which the page sends in
// its first message.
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

// Only the latest are kept, since the next request is mostly about the same picture.
const latestPhoto = memoiser(1);
const latestFramed = memoiser(1);

/**
 * Takes the site's description. It must be called before any other request.
 * @param {Site} description
 * @param {(progress: Progress) => void} onProgress
 */
export function useSite(description, onProgress) {
  site = description;
  words.use(site.words);
  configure(site.config, onProgress);
}

/**
 * Returns a model by its name, and begins to download ONNX Runtime if that is still to do.
 * @param {string} name
 * @param {AbortSignal} [signal] Give none to a model that outlives its request.
 */
export function modelOf(name, signal) {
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
  const asStored = framing.as_stored;
  if (file)
    return latestPhoto(`${asStored} ${photo}`, () => decodeImage(file, file.name, asStored));
  // An example brings the faces that Python found in it.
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
 * Resolves to 1 for each pixel that may change and 0 for the others, or to null if all may.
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
