// A static site as a source of answers: what `results.js` holds, and for the rest the models in
// this browser. A gallery is a site with no models.
import { animation } from "./animation.js";
import { archive } from "./archive.js";
import { fetchBlob, useEncoders } from "./encoders.js";
import { figure } from "./figure.js";
import { localModels } from "./local.js";

/** @type {(keyof SentRequest)[]} The options that a site lets the visitor change. */
const OPTIONS = ["seed", "hold", "painted", "compare"];

/**
 * Returns a test of whether a stored entry is about the request's picture.
 * @param {Pick<PageRequest, "model" | "example" | "align" | "face">} request
 * @returns {(entry: {model: string, example: string}) => boolean}
 */
const about = (request) => (entry) =>
  entry.model === request.model &&
  entry.example === request.example &&
  request.align &&
  !request.face;

/** @param {Stored} stored @returns {Source} */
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

  /** @param {SentRequest} request */
  function storedRun(request) {
    const sameTarget = runs
      .filter(about(request))
      .filter((run) => `${run.target}` === `${request.target}`);
    const exact = sameTarget.find((run) => OPTIONS.every((key) => run[key] === request[key]));
    return exact ?? (canRun(request.model) ? undefined : sameTarget[0]);
  }

  /** @type {Source["download"]} */
  async function download(request, shown, kind, signal) {
    const model = catalogue.models.find(({ name }) => name === request.model);
    if (kind === "figure") return figure(shown, request.locked);
    if (kind === "archive") return archive(shown, request.locked, model?.channels ?? 3);
    if (kind === "animation") return animation(shown.frames);
    const { record, pictures } = shown.frame;
    const edited = await fetchBlob(pictures.counterfactual.image);
    const why = record.why?.counterfactual;
    return compute("lay", { ...request, edited, why, whole: kind === "photo" }, signal);
  }

  return {
    isApp: false,
    isEmbedded: false,
    local,
    // A page that was opened from a file may not read its own pictures.
    downloads: isFile ? [] : ["figure", ...(encoders ? ["archive", "animation"] : [])],
    address,
    canRun,
    hasExample: (model, example) =>
      canRun(model) || runs.some(about({ model, example, align: true, face: 0 })),
    hasUpload: (path) => files.has(path),
    storedTargets: (request) => [...new Set(runs.filter(about(request)).map((r) => r.target[0]))],
    async upload(file) {
      const known = [...files.keys()].find((path) => files.get(path) === file);
      const path = known ?? `${Math.random()}`;
      files.set(path, file);
      return path;
    },
    look: async (request, signal) =>
      looks.find(about(request))?.answer ?? compute("look", { ...request }, signal),
    async explain(request, signal, onMessage) {
      const run = storedRun(request);
      if (run) run.messages.forEach((message) => onMessage(message));
      else await compute("explain", { ...request }, signal, onMessage);
    },
    async paperResult(request) {
      const entries = paperResults.filter(about(request));
      return entries.find(({ target }) => `${target}` === `${request.target}`)?.frame ?? null;
    },
    limits: async (request, signal) => (await compute("limits", { ...request }, signal)).limits,
    draw: (request, drawn, signal) => compute("draw", { ...request, ...drawn }, signal),
    download,
  };
}
