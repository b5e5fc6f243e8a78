// The state of xaidiff's web page, and the work that follows from it.
//
// The page explains an image classifier by editing a picture until the classifier gives the target:
// the answers that the visitor wants, as texts such as "smiling=yes", where "smiling" is the label.
// The session has one request, with all the visitor's choices: the model (a classifier with the
// networks that edit its pictures), the picture, the target and the options. Controls alter it
// through `change`, and then:
// 1. All work on the earlier request is cancelled, and its results are cleared. So a result on
//    screen always belongs to the present request.
// 2. The picture is classified (`seen`), and the answers that it does not get become the `offers`:
//    the targets that the visitor can choose.
// 3. The explanation runs, and a `Run` collects one result for each λ (`lam`), which runs from
//    0 (stay close to the picture) to 1 (convince the classifier).
//
// The other modules subscribe, and redraw their part of the page whenever the state changes.
//
// The `source` does the computing: it is either xaidiff's Python server (`isApp`), or a static
// site. A static site has results that were computed in advance, and may also run models in the
// browser. The `catalogue` describes the models and the guided tour, whose steps are fixed requests
// with a text. The mirror is the live camera view. `types.d.ts` describes the fields of all of
// these.

import { messageOf } from "./dom.js";
import { Run } from "./run.js";
// `labelOf` gives a target's label: "smiling" for "smiling=yes". `textOf` puts targets into words.
// `lacking` lists the answers that a picture does not get. `refusal` says why a target is not on
// offer.
import { labelOf, lacking, refusal, textOf } from "./targets.js";
import { typedModel } from "./typed_models.js";

// `example` names a sample picture. `align` allows the picture to be cropped to its face, or its
// handwritten digit to be centred, and `face` says which face of the photo to use.
/** @type {(keyof PageRequest)[]} These decide which picture the classifier gets. */
export const PICTURE = ["model", "example", "upload", "align", "face"];
// `choice` picks among different edits that get the same target. `lesson` names the tour's step,
// and `guess` is true until the visitor has answered that step's quiz.
/** @type {(keyof PageRequest)[]} These only choose what is shown, and need no new work. */
const VIEW_FIELDS = ["lam", "choice", "lesson", "guess"];
// `ablations` adds two edits: one ignores the target, and one need not stay close to the picture.
// `compare` explains a second classifier too: the one that `model.companion` names. `model.shared`
// lists that second classifier's labels.
/** @type {("lam" | "ablations" | "compare")[]} A tour step sets these only until it ends. */
const STEP_OPTIONS = ["lam", "ablations", "compare"];
const UPLOAD_MILLISECONDS = 5 * 60_000; // the server deletes uploads, so an older one is sent again

export class Session {
  /** @type {Seen | null} The classifier's input and answers, once the picture is classified. */
  seen = null;
  /** @type {string[]} The targets on offer, with the default first. */
  offers = [];
  /** @type {Run | null} */
  run = null;
  /** Whether the picture is being classified or explained. */
  isWorking = false;
  /** Why the work failed. */
  error = "";
  /** Why there is nothing to explain yet. */
  hint = "";
  /** A remark that does not stop the work. */
  notice = "";
  isMirroring = false;
  /** Whether several targets can be chosen at once. */
  isCombining = false;
  /** How many changes the visitor has made since the URL was read. */
  changes = 0;
  /** @type {Map<string, Upload>} The uploads by their path, kept for the Back button. */
  uploads = new Map();
  /** @type {ModelEntry[]} The catalogue's models, and then those of the labels typed in this tab. */
  models;

  /** @type {(() => void)[]} */
  #listeners = [];
  #work = new AbortController();

  /** @param {Catalogue} catalogue @param {Source} source */
  constructor(catalogue, source) {
    this.catalogue = catalogue;
    this.source = source;
    this.models = [...catalogue.models];
    /** @type {PageRequest} */
    this.defaults = { ...catalogue.defaults, upload: null, lesson: "", guess: false };
    this.request = this.defaults;
  }

  get model() {
    return this.modelNamed(this.request.model) ?? this.catalogue.models[0];
  }

  /** The tour's step, if one is on show. */
  get step() {
    return this.catalogue.steps.find(({ name }) => name === this.request.lesson);
  }

  /** Whether new results can be computed for this model. */
  get isLive() {
    return this.source.canRun(this.request.model);
  }

  /** Whether the algorithm that finds edits (`method`) is slow, and so waits for a button press. */
  get isSlow() {
    return this.source.isApp && this.catalogue.slowMethods.includes(this.request.method);
  }

  /** The result to display: the one nearest to the request's λ. It is null until one arrives. */
  get shown() {
    return this.run?.shown(this.request) ?? null;
  }

  /** The result on show or, until there is one, what a slow classifier has found so far. */
  get frameSoFar() {
    return this.shown?.frame ?? this.run?.early ?? null;
  }

  /** A signal that aborts when the present work is cancelled. New work gets a new signal. */
  get signal() {
    return this.#work.signal;
  }

  /**
   * Returns the model of this name. A name that holds typed labels adds its model to `models`.
   * @param {string | undefined} name
   */
  modelNamed(name = "") {
    const known = this.models.find((model) => model.name === name);
    const offer = this.catalogue.typedLabels;
    if (known || !offer) return known;
    const typed = typedModel(offer, name);
    if (typed) this.models.push(typed);
    return typed;
  }

  /**
   * Returns the names of the model's example pictures that the source can explain.
   * @param {ModelEntry} model
   */
  examplesOf(model) {
    return model.examples
      .map(([name]) => name)
      .filter((name) => this.source.hasExample(model.name, name));
  }

  /** @param {() => void} listener */
  subscribe(listener) {
    this.#listeners.push(listener);
  }

  notify() {
    for (const listener of this.#listeners) listener();
  }

  /**
   * Shows a notice. An empty text removes it.
   * @param {string} text
   */
  tell(text) {
    this.notice = text;
    this.notify();
  }

  /**
   * Changes the request, and explains the new one unless its method is slow.
   *
   * A chosen label stays chosen on another picture, with the answer that the new picture does not
   * get. So "smiling=yes" becomes "smiling=no" on a smiling face. With `keepsTarget` the target is
   * never altered, and one that is not on offer is refused with a hint.
   * @param {Partial<PageRequest>} patch
   * @param {{keepsTarget?: boolean}} options
   */
  change(patch, { keepsTarget = false } = {}) {
    this.changes++;
    this.#adopt({ ...this.#withoutStep(), choice: 0, ...patch }, patch, keepsTarget);
  }

  /**
   * Replaces the request with one that was read from the URL.
   * @param {PageRequest} request
   */
  visit(request) {
    this.changes = 0;
    this.#adopt(request, request, request.target.length > 0);
  }

  /**
   * Shows another result of this run. A `choice` above 0 picks an alternative edit. Alternatives
   * exist at one λ only, so by default any other λ goes back to the main result.
   * @param {number} lam
   * @param {number} choice
   */
  slide(lam, choice = lam === this.request.lam ? this.request.choice : 0) {
    this.request = { ...this.request, lam, choice };
    // The Web Worker that runs the models is told, so that it can compute this λ first.
    if (!this.source.isApp && this.isLive) this.source.local?.call("slide", lam);
    this.notify();
  }

  /** Runs the request, however slow its method is. */
  explain() {
    this.notice = "";
    this.#restart({ keepsTarget: false, evenIfSlow: true });
  }

  /** Cancels the work, and keeps the state. */
  suspend() {
    this.#work.abort();
  }

  /** Stops explaining the picture, because the mirror takes its place. */
  startMirroring() {
    this.isMirroring = true;
    this.request = this.#withoutStep({ mayStay: false });
    this.explain();
  }

  /**
   * Resolves to the request as a source takes it. It uploads the picture first, if need be.
   * @param {AbortSignal} signal
   * @returns {Promise<SentRequest>}
   */
  async sent(signal) {
    const { upload, ...request } = this.request;
    // The second classifier to compare with. A source reads its name under the key `beside`.
    const beside = this.model.companion;
    if (upload?.file && (upload.freshUntil ?? 0) < Date.now()) {
      upload.path = await this.source.upload(upload.file, signal);
      upload.freshUntil = Date.now() + UPLOAD_MILLISECONDS;
      this.uploads.set(upload.path, upload);
    }
    signal.throwIfAborted();
    return { ...request, photo: upload?.path ?? "", beside };
  }

  /**
   * Adds the source's messages for a request to the run, and notifies the subscribers of each.
   * @param {SentRequest} request
   * @param {AbortSignal} signal
   */
  async stream(request, signal) {
    await this.source.explain(request, signal, (message) => {
      if (signal.aborted) return;
      this.run?.receive(message);
      this.error = message.error ?? this.error;
      this.notify();
    });
  }

  /**
   * Returns the targets that the source can explain, for a picture with these probabilities.
   * @param {Probabilities} probabilities
   */
  offersFor(probabilities) {
    const { model, source } = this;
    if (!this.isLive) return source.storedTargets(this.request);
    const runsInBrowser = !source.isApp || this.isMirroring;
    const targets = lacking(model, probabilities);
    if (!runsInBrowser) return targets;
    // `learned` lists the labels that a browser can explain.
    return targets.filter((value) => model.learned.includes(labelOf(model, value)));
  }

  /**
   * Updates the offers for a picture, and sets the target. The target keeps the labels that were
   * chosen before, if they are on offer, and otherwise it is the first offer. If a second
   * classifier is being compared, it must know the target's labels too.
   * @param {Probabilities} probabilities
   */
  settleTarget(probabilities) {
    const { model, request } = this;
    this.offers = this.offersFor(probabilities);
    const chosenLabels = request.target.map((value) => labelOf(model, value));
    const possible = this.offers.filter(
      (value) => !request.compare || model.shared?.includes(labelOf(model, value)),
    );
    const kept = chosenLabels.flatMap((label) =>
      possible.filter((value) => labelOf(model, value) === label),
    );
    const target = kept.length ? kept : possible.slice(0, 1);
    if (request.compare && target.length && kept.length < chosenLabels.length) {
      const known = model.shared?.join(", ");
      this.notice = `The other classifier knows only ${known}, so the target is now “${textOf(model, target)}”.`;
    }
    // `several` means that the labels are independent yes/no questions, which can be combined.
    const takesSeveral = model.several && this.isLive;
    this.request = { ...request, target: takesSeveral ? target : target.slice(0, 1) };
  }

  /**
   * Returns the request with the tour's step ended. With `mayStay`, a step that asks the visitor
   * for a photo is not ended.
   */
  #withoutStep({ mayStay = true } = {}) {
    const { step, defaults } = this;
    if (mayStay && step?.takes_a_photo) return this.request;
    const ended = STEP_OPTIONS.filter((key) => this.request[key] === step?.request[key]);
    const restored = Object.fromEntries(ended.map((key) => [key, defaults[key]]));
    return { ...this.request, ...restored, lesson: "", guess: false };
  }

  /**
   * Makes a request the present one, drops what no longer holds, and restarts the work if need be.
   * @param {PageRequest} request
   * @param {Partial<PageRequest>} explicit The fields that were set on purpose.
   * @param {boolean} keepsTarget
   */
  #adopt(request, explicit, keepsTarget) {
    const before = this.request;
    const keys = /** @type {(keyof PageRequest)[]} */ (Object.keys(this.defaults));
    const changed = keys.filter((key) => {
      if (key === "target") return `${request.target}` !== `${before.target}`; // compare contents
      return request[key] !== before[key];
    });
    this.request = { ...request };
    // The chosen face, and the region that was painted to limit the edit, belong to one picture.
    if (changed.includes("example") || changed.includes("upload")) {
      this.request.face = explicit.face ?? 0;
    }
    if (changed.some((key) => PICTURE.includes(key))) {
      this.request.painted = explicit.painted ?? "";
      this.seen = null;
    }
    if (PICTURE.some((key) => key in explicit)) this.isMirroring = false;
    this.notice = "";
    this.isCombining ||= request.target.length > 1;
    if (this.run && changed.every((key) => VIEW_FIELDS.includes(key))) this.notify();
    else this.#restart({ keepsTarget, evenIfSlow: keepsTarget });
  }

  /**
   * Cancels the old work, and starts the work for the present request. A failure goes into `error`.
   * @param {{keepsTarget: boolean, evenIfSlow: boolean}} options
   */
  async #restart({ keepsTarget, evenIfSlow }) {
    this.#work.abort();
    this.#work = new AbortController();
    const { signal } = this;
    this.run = null;
    this.error = "";
    this.hint = "";
    this.isWorking = !this.isMirroring;
    try {
      const hasTarget = this.isWorking && (await this.#prepare(keepsTarget, signal));
      signal.throwIfAborted();
      if (hasTarget && (evenIfSlow || !this.isSlow)) await this.#compute(signal);
    } catch (error) {
      if (signal.aborted) return;
      // The server may have lost the upload, so the next try sends it again.
      if (this.request.upload) this.request.upload.freshUntil = 0;
      this.error = messageOf(error);
    }
    if (signal.aborted) return;
    this.isWorking = false;
    this.notify();
  }

  /**
   * Classifies the picture, and chooses the target. Resolves to whether there is a target.
   * @param {boolean} keepsTarget
   * @param {AbortSignal} signal
   */
  async #prepare(keepsTarget, signal) {
    if (!this.request.upload && !this.request.example) {
      this.offers = [];
      this.hint = "Upload a picture to begin.";
      return false;
    }
    const isNewPicture = !this.seen;
    if (!this.seen) {
      this.notify();
      const request = await this.sent(signal);
      const seen = await this.source.look(request, signal);
      signal.throwIfAborted();
      this.seen = seen;
    }
    const probabilities = this.seen.probabilities;
    this.offers = this.offersFor(probabilities);
    const refused = this.request.target.find((value) => !this.offers.includes(value));
    if (keepsTarget && refused !== undefined) {
      this.hint = `${refusal(this.model, refused, probabilities)} Choose another target.`;
      this.request = { ...this.request, target: [] };
      return false;
    }
    // If the visitor has unticked every target, none is chosen in their place.
    const wasUnticked = !isNewPicture && !this.request.target.length && !this.request.compare;
    if (!wasUnticked) this.settleTarget(probabilities);
    if (!this.request.target.length) this.hint = "Choose what the classifier should say.";
    return !this.hint;
  }

  /**
   * Starts a new run, and computes it.
   * @param {AbortSignal} signal
   */
  async #compute(signal) {
    this.run = new Run();
    this.notify();
    await this.stream(await this.sent(signal), signal);
  }
}
