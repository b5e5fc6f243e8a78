// The page's source of results when it is exported as static files, with no server.
//
// A `Source` (see `types.d.ts`) is all that the page needs to classify a picture and to explain the
// classifier on it. This one first tries what was stored for the example pictures, in `results.js`:
// - `looks`, the classifier's answers for each example;
// - `runs`, the recorded messages of whole explanations, each for one target: the answer that an
//   edit of the picture should get, such as "smiling=yes";
// - `paperResults`, the edits by the slow diffusion sampler of Vaeth et al. (2024), "Generative
//   Example-Based Explanations", the paper that xaidiff builds on.
//
// Anything else is computed by the models (the classifiers and the networks that edit pictures), if
// the export has them and they can run. They run in a Web Worker, the worker, which is called
// through `local`. Downloads are made in the browser too, with the libraries that `encoders` names.
// The source that asks a server is in `server.js`.
//
// A request is the visitor's settings. The catalogue is the page's configuration, and
// `catalogue.site` lists the models that the export holds.

import { animation } from "./animation.js";
import { archive } from "./archive.js";
import { fetchBlob, useEncoders } from "./encoders.js";
import { figure } from "./figure.js";
import { localModels } from "./local.js";

// `hold` keeps the labels outside the target as they are, `painted` is a region that limits the
// edit, and `compare` explains a second classifier too.
/** @type {(keyof SentRequest)[]} The options that the visitor can change in an export. */
const OPTIONS = ["seed", "hold", "painted", "compare"];

/**
 * Returns a test of whether a stored entry is about the request's picture. All entries are of the
 * default crop, so none fits a request that turns off cropping to a face (`align`), or picks one of
 * several faces (`face`).
 * @param {Pick<PageRequest, "model" | "example" | "align" | "face">} request
 * @returns {(entry: {model: string, example: string}) => boolean}
 */
const isAbout = (request) => (entry) =>
  entry.model === request.model &&
  entry.example === request.example &&
  request.align &&
  !request.face;

/**
 * Returns the source that uses this stored content.
 * @param {Stored} stored
 * @returns {Source}
 */
export function storedSource({ catalogue, looks, runs, paperResults, encoders }) {
  const isFile = location.protocol === "file:";
  const address = () => location.href.split(/[?#]/)[0];
  const local = catalogue.site && !isFile ? localModels(address(), catalogue) : null;
  /** @type {Map<string, File>} The visitor's pictures. They never leave this page. */
  const files = new Map();
  useEncoders(encoders ?? {});

  /** @param {string} model */
  const canRun = (model) => Boolean(local && catalogue.site?.models[model]);

  /**
   * Runs one of the worker's actions on the request's picture.
   * @param {string} action
   * @param {SentRequest & Record<string, unknown>} request
   * @param {AbortSignal} signal
   * @param {(message: RunMessage) => void} [onMessage]
   */
  async function compute(action, request, signal, onMessage) {
    if (!local || !canRun(request.model)) throw new Error("This page has no such result stored.");
    return local.call(action, { ...request, file: files.get(request.photo) }, signal, onMessage);
  }

  /**
   * Returns the stored explanation of a request, or undefined. If the model cannot run here, an
   * explanation that was stored with other options is returned instead.
   * @param {SentRequest} request
   */
  function storedRun(request) {
    const sameTarget = runs
      .filter(isAbout(request))
      .filter((run) => `${run.target}` === `${request.target}`);
    const exact = sameTarget.find((run) => OPTIONS.every((key) => run[key] === request[key]));
    return exact ?? (canRun(request.model) ? undefined : sameTarget[0]);
  }

  /** @type {Source["download"]} */
  async function download(request, shown, kind, signal) {
    const model = catalogue.models.find(({ name }) => name === request.model);
    // `shown` is the displayed result. "figure" is a PNG of all its images, "archive" is a ZIP of
    // its files, and "animation" is a GIF in which the edit grows. `locked` says that the painted
    // region had to stay as it was.
    if (kind === "figure") return figure(shown, request.locked);
    if (kind === "archive") return archive(shown, request.locked, model?.channels ?? 3);
    if (kind === "animation") return animation(shown.frames);
    // The other kinds, "photo" and "preview", paste the edited crop (the counterfactual) back into
    // the uncropped photo, by the worker's action "lay". `why` says how the edit was made.
    const { record, pictures } = shown.frame;
    const edited = await fetchBlob(pictures.counterfactual.image);
    const why = record.why?.counterfactual;
    return compute("lay", { ...request, edited, why, whole: kind === "photo" }, signal);
  }

  const downloadKinds = encoders ? ["figure", "archive", "animation"] : ["figure"];
  return {
    isApp: false, // whether a server computes the results
    isEmbedded: false, // whether the page is inside another site's page
    local,
    // A page that was opened from disk may not read its own pictures, so it has no downloads.
    downloads: isFile ? [] : downloadKinds,
    address,
    canRun,
    hasExample: (model, example) =>
      canRun(model) || runs.some(isAbout({ model, example, align: true, face: 0 })),
    hasUpload: (path) => files.has(path),
    storedTargets(request) {
      const targets = runs.filter(isAbout(request)).map((run) => run.target[0]);
      return [...new Set(targets)];
    },
    // Nothing is sent anywhere. The file only gets a random name, which stands in for its path.
    async upload(file) {
      const known = [...files.keys()].find((path) => files.get(path) === file);
      const path = known ?? `${Math.random()}`;
      files.set(path, file);
      return path;
    },
    look: async (request, signal) =>
      looks.find(isAbout(request))?.answer ?? compute("look", { ...request }, signal),
    async explain(request, signal, onMessage) {
      const run = storedRun(request);
      if (run) run.messages.forEach((message) => onMessage(message));
      else await compute("explain", { ...request }, signal, onMessage);
    },
    async paperResult(request) {
      const entries = paperResults.filter(isAbout(request));
      return entries.find(({ target }) => `${target}` === `${request.target}`)?.frame ?? null;
    },
    // Gets the range of each named edit of this face, such as a smile. `draw` draws such edits.
    async limits(request, signal) {
      const { limits } = await compute("limits", { ...request }, signal);
      return limits;
    },
    draw: (request, drawn, signal) => compute("draw", { ...request, ...drawn }, signal),
    download,
  };
}
