// The page's state. It has one request, and every control changes that through `change`.
//
// A change cancels all work on the request before, and clears what that showed. So an answer on
// screen is always an answer to this request. The parts of the page subscribe, and draw the state.
import { messageOf } from "./dom.js";
import { Run } from "./run.js";
import { labelOf, lacking, refusal, textOf } from "./targets.js";

/** @type {(keyof PageRequest)[]} These decide which picture the classifier gets. */
export const PICTURE = ["model", "example", "upload", "align", "face"];
/** @type {(keyof PageRequest)[]} These only choose what is shown, and need no new work. */
const VIEW = ["lam", "choice", "lesson", "guess"];
/** @type {("lam" | "ablations" | "compare")[]} A step's values of these end with the step. */
const STEP_OPTIONS = ["lam", "ablations", "compare"];
const UPLOAD_MILLISECONDS = 5 * 60_000; // the server deletes uploads, so an older one is sent again

export class Session {
  /** @type {Seen | null} What the classifier makes of the picture, once the source has said. */
  seen = null;
  /** @type {string[]} The targets on offer, with the default first. */
  offers = [];
  /** @type {Run | null} */
  run = null;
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
  /** How many changes the visitor has made since the address was read. */
  changes = 0;
  /** @type {Map<string, Upload>} By path, for the Back button. */
  uploads = new Map();

  /** @type {(() => void)[]} */
  #listeners = [];
  #work = new AbortController();

  /** @param {Catalogue} catalogue @param {Source} source */
  constructor(catalogue, source) {
    this.catalogue = catalogue;
    this.source = source;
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

  get isSlow() {
    return this.source.isApp && this.catalogue.slowMethods.includes(this.request.method);
  }

  get shown() {
    return this.run?.shown(this.request) ?? null;
  }

  /** It aborts when the question changes. */
  get signal() {
    return this.#work.signal;
  }

  /** @param {string | undefined} name */
  modelNamed(name) {
    return this.catalogue.models.find((model) => model.name === name);
  }

  /** @param {ModelEntry} model */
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

  /** @param {string} text */
  tell(text) {
    this.notice = text;
    this.notify();
  }

  /**
   * Changes the request, and explains the new one unless its method is slow.
   *
   * A chosen label stays chosen on another picture, and turns to the side that the picture lacks.
   * With `keepsTarget` it never turns: a target that is not on offer is refused instead.
   * @param {Partial<PageRequest>} patch
   * @param {{keepsTarget?: boolean}} options
   */
  change(patch, { keepsTarget = false } = {}) {
    this.changes++;
    this.#adopt({ ...this.#afterStep(), choice: 0, ...patch }, patch, keepsTarget);
  }

  /** Takes the request that an address holds. @param {PageRequest} request */
  visit(request) {
    this.changes = 0;
    this.#adopt(request, request, request.target.length > 0);
  }

  /**
   * Shows another result of this run. An alternative has one λ, so any other λ ends the choice.
   * @param {number} lam
   * @param {number} choice
   */
  slide(lam, choice = lam === this.request.lam ? this.request.choice : 0) {
    this.request = { ...this.request, lam, choice };
    if (!this.source.isApp && this.isLive) this.source.local?.call("slide", lam);
    this.notify();
  }

  /** Runs the request, however slow its method is. */
  explain() {
    this.notice = "";
    this.#restart({ keepsTarget: false, isAskedFor: true });
  }

  /** Cancels the work, and keeps the state. */
  suspend() {
    this.#work.abort();
  }

  /** Stops explaining the picture, while the mirror is open. */
  startMirroring() {
    this.isMirroring = true;
    this.request = this.#afterStep(false);
    this.explain();
  }

  /**
   * Resolves to the request as a source takes it. It uploads the picture first, if need be.
   * @param {AbortSignal} signal
   * @returns {Promise<SentRequest>}
   */
  async sent(signal) {
    const { upload, ...request } = this.request;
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
   * Returns the targets that can be explained here, for a picture with these probabilities.
   * @param {Probabilities} p
   */
  offersFor(p) {
    const { model, source } = this;
    if (!this.isLive) return source.storedTargets(this.request);
    const runsInBrowser = !source.isApp || this.isMirroring;
    const all = lacking(model, p);
    return all.filter((value) => !runsInBrowser || model.learned.includes(labelOf(model, value)));
  }

  /**
   * Offers the targets that a picture lacks, and chooses among them.
   * @param {Probabilities} p
   */
  settleTarget(p) {
    const { model, request } = this;
    this.offers = this.offersFor(p);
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
    const takesSeveral = model.several && this.isLive;
    this.request = { ...request, target: takesSeveral ? target : target.slice(0, 1) };
  }

  /** Returns the request without the tour's step, unless that step lets the visitor choose. */
  #afterStep(mayStay = true) {
    const { step, defaults } = this;
    if (mayStay && step?.takes_a_photo) return this.request;
    const ended = STEP_OPTIONS.filter((key) => this.request[key] === step?.request[key]);
    const restored = Object.fromEntries(ended.map((key) => [key, defaults[key]]));
    return { ...this.request, ...restored, lesson: "", guess: false };
  }

  /**
   * @param {PageRequest} request
   * @param {Partial<PageRequest>} given The fields that were set on purpose.
   * @param {boolean} keepsTarget
   */
  #adopt(request, given, keepsTarget) {
    const before = this.request;
    const keys = /** @type {(keyof PageRequest)[]} */ (Object.keys(this.defaults));
    const changed = keys.filter((key) =>
      key === "target" ? `${request.target}` !== `${before.target}` : request[key] !== before[key],
    );
    this.request = { ...request };
    if (changed.includes("example") || changed.includes("upload")) {
      this.request.face = given.face ?? 0;
    }
    if (changed.some((key) => PICTURE.includes(key))) {
      this.request.painted = given.painted ?? "";
      this.seen = null;
    }
    if (PICTURE.some((key) => key in given)) this.isMirroring = false;
    this.notice = "";
    this.isCombining ||= request.target.length > 1;
    if (this.run && changed.every((key) => VIEW.includes(key))) this.notify();
    else this.#restart({ keepsTarget, isAskedFor: keepsTarget });
  }

  /** @param {{keepsTarget: boolean, isAskedFor: boolean}} options */
  async #restart({ keepsTarget, isAskedFor }) {
    this.#work.abort();
    this.#work = new AbortController();
    const { signal } = this;
    this.run = null;
    this.error = this.hint = "";
    this.isWorking = !this.isMirroring;
    try {
      const hasTarget = this.isWorking && (await this.#prepare(keepsTarget, signal));
      signal.throwIfAborted();
      if (hasTarget && (isAskedFor || !this.isSlow)) await this.#compute(signal);
    } catch (error) {
      if (signal.aborted) return;
      if (this.request.upload) this.request.upload.freshUntil = 0;
      this.error = messageOf(error);
    }
    if (signal.aborted) return;
    this.isWorking = false;
    this.notify();
  }

  /**
   * Looks at the picture, and settles the target. Resolves to whether there is one.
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
      const seen = await this.source.look(await this.sent(signal), signal);
      signal.throwIfAborted();
      this.seen = seen;
    }
    const p = this.seen.probabilities;
    this.offers = this.offersFor(p);
    const refused = this.request.target.find((value) => !this.offers.includes(value));
    if (keepsTarget && refused !== undefined) {
      this.hint = `${refusal(this.model, refused, p)} Choose another target.`;
      this.request = { ...this.request, target: [] };
      return false;
    }
    const wasUnticked = !isNewPicture && !this.request.target.length && !this.request.compare;
    if (!wasUnticked) this.settleTarget(p);
    if (!this.request.target.length) this.hint = "Choose what the classifier should say.";
    return !this.hint;
  }

  /** @param {AbortSignal} signal */
  async #compute(signal) {
    const run = (this.run = new Run());
    this.notify();
    await this.source.explain(await this.sent(signal), signal, (message) => {
      if (signal.aborted) return;
      run.receive(message);
      this.error = message.error ?? this.error;
      this.notify();
    });
  }
}
