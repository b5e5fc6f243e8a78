// From a request of the page to its model, its picture and its mask: `app/request.py`.
import * as words from "./words.js";
import { download } from "./downloading.js";
import { fail } from "./errors.js";
import { frame } from "./framing.js";
import { decoded } from "./loading.js";
import { memory } from "./memory.js";
import { Model } from "./model.js";
import { configure, startRuntime } from "./runtime.js";

/** @type {Site} */
export let site;

// Only the latest are kept, since the next request is mostly about the same picture.
const latestPhoto = memory(1);
const latestFramed = memory(1);

/**
 * @param {Site} given
 * @param {(progress: Progress) => void} onProgress
 */
export function useSite(given, onProgress) {
  site = given;
  words.use(site.words);
  configure(site.constants, onProgress);
}

/**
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

/** @param {PageRequest} request @returns {Promise<Photo>} */
function photoFor({ model, example, photo, file }) {
  const { examples, framing } = site.models[model];
  const asStored = framing.as_stored;
  if (file) return latestPhoto(`${asStored} ${photo}`, () => decoded(file, file.name, asStored));
  // An example brings the faces that Python found in it.
  const { path, faces } = examples[example] ?? fail(`This model has no example ${example}.`);
  return latestPhoto(`${asStored} ${path}`, async () => {
    const image = await decoded(await download(path), example, asStored);
    return faces?.length ? Object.assign(image, { faces }) : image;
  });
}

/** @param {PageRequest} request */
export function framedFor(request) {
  const { model, align, face } = request;
  return latestFramed(pictureKey(request), async () =>
    frame(modelOf(model), await photoFor(request), align, align ? face : 0),
  );
}

/**
 * Resolves to 1 for each pixel that may change and 0 for the others, or to null if all may.
 * @param {PageRequest} request
 */
export async function maskFor({ painted, locked }) {
  if (!painted) return null;
  const bytes = Uint8Array.from(atob(painted.split(",")[1]), (letter) => letter.charCodeAt(0));
  const { data } = await decoded(new Blob([bytes]), "The painted region");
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
