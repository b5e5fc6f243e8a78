// The state behind "Try it yourself", a section of the web page that explains an image classifier.
// There the visitor edits a face by sliders, and watches the classifier's answers. `playground.js`
// displays it.
//
// Each slider sets the amount of a feature: a named edit, such as a smile or a beard, where 0 is no
// change. A sketch is one face with its present amounts. `session.source`, which is the server or
// the networks in this browser, draws and classifies the edited face. The sketch makes one call to
// it at a time:
// 1. It gets each feature's limits (its lowest and highest amount on this face), and the log-odds
//    of the unchanged face.
// 2. Whenever the amounts change, it asks for a drawing of the face with those amounts. During a
//    drag it asks for a quick drawing, which skips the slowest steps and is a little less precise.
//    Once the slider rests, it asks for an exact drawing.
// 3. In between, it measures each feature's effect: the log-odds at both of the feature's limits.
//
// Eyeglasses, bangs and beards each come in a few designs, and `style` is the index of the one to
// draw.
//
// The `Session` holds the page's state, and `session.sent` gives the request: the visitor's
// settings, which name the classifier and the photo. Log-odds come as a list, with one number for
// each of the classifier's labels.

import { messageOf } from "./dom.js";
/** @import { Session } from "./session.js" */

const FEATURES_A_CALL = 2; // a drag waits for the call before it, so calls are kept short
const REST_MILLISECONDS = 150; // after which a slider's quick answer gives way to the exact one

export class FaceSketch {
  /** @type {Amounts} */
  amounts = {};
  /** @type {Limits | null} */
  limits = null;
  /** @type {{picture: Drawing["picture"], logOdds: number[]} | null} The latest drawing. */
  drawing = null;
  /** @type {number[]} The log-odds of the unchanged face. */
  baseline = [];
  /** @type {Map<string, number[][]>} The log-odds at each feature's lowest and highest amount. */
  effects = new Map();
  error = "";

  #stop = new AbortController();
  /** Whether the drawing lags behind the amounts. */
  #isStale = true;
  /** Whether the slider has stopped moving, so that the next drawing is an exact one. */
  #isResting = false;
  #restTimer = 0;
  /** Whether the loop in `#work` is running. */
  #isWorking = false;
  #session;
  #onUpdate;

  /**
   * Starts the work at once. `onUpdate` is called after each step, and after a failure.
   * @param {Session} session
   * @param {() => void} onUpdate
   */
  constructor(session, onUpdate) {
    this.#session = session;
    this.#onUpdate = onUpdate;
    // `catalogue.styles` is the number of styles.
    this.style = session.request.seed % session.catalogue.styles || 0;
    this.#work();
  }

  /** The features that can be changed on this face. */
  get names() {
    const limits = this.limits ?? {};
    return Object.keys(limits).filter((name) => {
      const [lowest, highest] = limits[name];
      return lowest < highest;
    });
  }

  /** Whether every feature's effect is known. */
  get isMeasured() {
    return this.limits !== null && this.effects.size === this.names.length;
  }

  /** Cancels all work for good. */
  close() {
    this.#stop.abort();
  }

  /**
   * Sets all the amounts, and has them drawn. A feature that is left out returns to 0.
   * @param {Amounts} amounts
   */
  set(amounts, style = this.style) {
    const nonZero = Object.entries(amounts).filter(([, amount]) => amount);
    this.amounts = Object.fromEntries(nonZero);
    this.style = style;
    this.#redraw(false);
  }

  /**
   * Asks for a new drawing: an exact one if the slider rests, and otherwise a quick one.
   * @param {boolean} isResting
   */
  #redraw(isResting) {
    clearTimeout(this.#restTimer);
    this.#isResting = isResting;
    this.#isStale = true;
    this.#work();
  }

  /**
   * Resolves to the log-odds of each edit, and the picture of the last.
   * @param {SentRequest} request
   * @param {Amounts[]} edits
   * @param {AbortSignal} signal
   */
  #requestDrawings(request, edits, signal, isQuick = true) {
    return this.#session.source.draw(request, { edits, style: this.style, isQuick }, signal);
  }

  /**
   * Makes calls until nothing is left to do. Only the latest amounts are drawn. Any that the slider
   * passed through while a call was under way are skipped.
   */
  async #work() {
    if (this.#isWorking) return;
    this.#isWorking = true;
    this.error = "";
    const { signal } = this.#stop;
    try {
      while (this.#isStale || !this.isMeasured) {
        const request = await this.#session.sent(signal);
        if (!this.limits) await this.#readFace(request, signal);
        else if (this.#isStale) await this.#draw(request, signal);
        else await this.#measure(request, this.limits, signal);
        signal.throwIfAborted();
        this.#onUpdate();
      }
    } catch (error) {
      if (signal.aborted) return;
      this.error = messageOf(error);
      this.#onUpdate();
    }
    this.#isWorking = false;
  }

  /**
   * Gets the features' limits, and the picture and log-odds of the unchanged face.
   * @param {SentRequest} request
   * @param {AbortSignal} signal
   */
  async #readFace(request, signal) {
    const limits = await this.#session.source.limits(request, signal);
    const { logOdds, picture } = await this.#requestDrawings(request, [{}], signal);
    this.baseline = logOdds[0];
    this.drawing = { picture, logOdds: logOdds[0] };
    this.#isStale = Object.keys(this.amounts).length > 0;
    this.limits = limits;
  }

  /**
   * Draws the present amounts. An exact drawing follows a quick one, unless the drag goes on.
   * @param {SentRequest} request
   * @param {AbortSignal} signal
   */
  async #draw(request, signal) {
    this.#isStale = false;
    const isQuick = !this.#isResting;
    const drawn = await this.#requestDrawings(request, [this.amounts], signal, isQuick);
    this.drawing = { picture: drawn.picture, logOdds: drawn.logOdds[0] };
    if (isQuick && !this.#isStale) {
      this.#restTimer = setTimeout(() => this.#redraw(true), REST_MILLISECONDS);
    }
  }

  /**
   * Measures the effects of the next few features.
   * @param {SentRequest} request
   * @param {Limits} limits
   * @param {AbortSignal} signal
   */
  async #measure(request, limits, signal) {
    const next = this.names.filter((name) => !this.effects.has(name)).slice(0, FEATURES_A_CALL);
    const edits = next.flatMap((name) => limits[name].map((end) => ({ [name]: end })));
    const { logOdds } = await this.#requestDrawings(request, edits, signal);
    for (const [index, name] of next.entries()) {
      const atBothLimits = logOdds.slice(2 * index, 2 * index + 2);
      this.effects.set(name, atBothLimits);
    }
  }
}
