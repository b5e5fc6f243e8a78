// One face whose features the visitor drags: its amounts, its picture, and each feature's effect.
import { messageOf } from "./dom.js";
/** @import { Session } from "./session.js" */

const FEATURES_A_CALL = 2; // a drag waits for the call before it, so calls are kept short
const REST_MILLISECONDS = 150; // after which a slider's quick answer gives way to the exact one

export class FaceSketch {
  /** @type {Amounts} */
  amounts = {};
  /** @type {Limits | null} */
  limits = null;
  /** @type {{picture: Drawing["picture"], logOdds: number[]} | null} The latest that was drawn. */
  drawing = null;
  /** @type {number[]} The log-odds of the unchanged face. */
  baseline = [];
  /** @type {Map<string, number[][]>} The log-odds at each feature's lowest and highest amount. */
  effects = new Map();
  error = "";

  #stop = new AbortController();
  #isStale = true;
  #isResting = false;
  #restTimer = 0;
  #isWorking = false;
  #session;
  #onUpdate;

  /** @param {Session} session @param {() => void} onUpdate */
  constructor(session, onUpdate) {
    this.#session = session;
    this.#onUpdate = onUpdate;
    this.style = session.request.seed % session.catalogue.styles || 0;
    this.#work();
  }

  /** The features that this face leaves room for. */
  get names() {
    const entries = Object.entries(this.limits ?? {});
    return entries.filter(([, [lowest, highest]]) => lowest < highest).map(([name]) => name);
  }

  /** Whether every feature's effect is known. */
  get isMeasured() {
    return this.limits !== null && this.effects.size === this.names.length;
  }

  close() {
    this.#stop.abort();
  }

  /** @param {Amounts} amounts */
  set(amounts, style = this.style) {
    this.amounts = Object.fromEntries(Object.entries(amounts).filter(([, amount]) => amount));
    this.style = style;
    this.#redraw(false);
  }

  /** @param {boolean} isResting */
  #redraw(isResting) {
    clearTimeout(this.#restTimer);
    this.#isResting = isResting;
    this.#isStale = true;
    this.#work();
  }

  /**
   * @param {SentRequest} request
   * @param {Amounts[]} edits
   * @param {AbortSignal} signal
   */
  #drawn(request, edits, signal, isQuick = true) {
    return this.#session.source.draw(request, { edits, style: this.style, isQuick }, signal);
  }

  /** Makes one call at a time. The latest amounts come first, and earlier ones are never drawn. */
  async #work() {
    if (this.#isWorking) return;
    this.#isWorking = true;
    this.error = "";
    const { signal } = this.#stop;
    try {
      while (this.#isStale || !this.isMeasured) {
        const request = await this.#session.sent(signal);
        if (!this.limits) await this.#begin(request, signal);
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

  /** @param {SentRequest} request @param {AbortSignal} signal */
  async #begin(request, signal) {
    const limits = await this.#session.source.limits(request, signal);
    const { logOdds, picture } = await this.#drawn(request, [{}], signal);
    this.baseline = logOdds[0];
    this.drawing = { picture, logOdds: logOdds[0] };
    this.#isStale = Object.keys(this.amounts).length > 0;
    this.limits = limits;
  }

  /** @param {SentRequest} request @param {AbortSignal} signal */
  async #draw(request, signal) {
    this.#isStale = false;
    const isQuick = !this.#isResting;
    const drawn = await this.#drawn(request, [this.amounts], signal, isQuick);
    this.drawing = { picture: drawn.picture, logOdds: drawn.logOdds[0] };
    if (isQuick && !this.#isStale) {
      this.#restTimer = setTimeout(() => this.#redraw(true), REST_MILLISECONDS);
    }
  }

  /** @param {SentRequest} request @param {Limits} limits @param {AbortSignal} signal */
  async #measure(request, limits, signal) {
    const next = this.names.filter((name) => !this.effects.has(name)).slice(0, FEATURES_A_CALL);
    const edits = next.flatMap((name) => limits[name].map((end) => ({ [name]: end })));
    const { logOdds } = await this.#drawn(request, edits, signal);
    next.forEach((name, index) => this.effects.set(name, logOdds.slice(2 * index, 2 * index + 2)));
  }
}
