// Collects the results of one explanation, as they arrive in messages from the server, or from the
// Web Worker that runs the networks in the browser.
//
// An explanation edits one picture so that the classifier gives a wanted answer. It is computed at
// several values of λ. λ (`lam`) runs from 0 (stay close to the picture) to 1 (convince the
// classifier). A `Frame` is the result for one λ, with its pictures and its measurements
// (`record`). Its edit is the main edit. An alternative is a different edit that reaches the same
// answer.
//
// The page's state, in `session.js`, starts a new `Run` whenever the visitor changes the picture or
// a setting, such as the wanted answer. Moving the slider for λ only picks among the run's results,
// so it needs no new run.

/**
 * Returns the λ of a result.
 * @param {Frame} frame
 */
export const lamOf = (frame) => frame.record.settings.lam;

export class Run {
  /** @type {Map<number, Frame>} By λ. */
  frames = new Map();
  /** @type {Frame[]} The alternatives. They all have the same λ. */
  alternatives = [];
  /** @type {Map<number, Frame>} By λ, the results of a second classifier that is compared. */
  comparisons = new Map();
  /**
   * The URLs of previews of the images that are still being computed. A key (`Kind`) says which of
   * a result's images it is: "counterfactual", for instance, is the main edit.
   * @type {Partial<Record<Kind, string>>}
   */
  forming = {};
  /** @type {Record<string, string> | null} The URLs of saliency maps, such as Grad-CAM. */
  maps = null;
  /** The progress, in words and from 0 to 1. */
  status = "Starting…";
  fraction = 0;
  /** For a slow classifier, how many images it has been given for the present work. */
  images = 0;
  /** The server keeps the results under this name, for downloads. */
  token = "";
  /** Whether the server sends only the first result unasked: see `on_demand.js`. */
  isOnDemand = false;
  /** @type {Frame | null} For such a run, the original and the main edit, ahead of their result. */
  early = null;
  /** @type {{part: Part, resolve(): void, reject(error: Error): void}[]} What downloads await. */
  demands = [];

  /**
   * Takes in a message, which may hold any of these parts.
   * @param {RunMessage} message
   */
  receive(message) {
    const { frame, alternative, comparison, forming, maps, status, fraction, token } = message;
    this.isOnDemand ||= Boolean(message.isOnDemand);
    this.images = message.images ?? this.images;
    this.early = message.early ?? this.early;
    if (frame) this.frames.set(lamOf(frame), frame);
    if (alternative) this.#addAlternative(alternative);
    if (comparison) this.comparisons.set(lamOf(comparison), comparison);
    Object.assign(this.forming, forming);
    this.maps = maps ?? this.maps;
    this.status = status ?? this.status;
    this.fraction = fraction ?? this.fraction;
    this.token = token ?? this.token;
  }

  /**
   * Adds an alternative. One that has come again, with its heat maps, takes its old place.
   * @param {Frame} frame
   */
  #addAlternative(frame) {
    const { image } = frame.pictures.counterfactual;
    const known = this.alternatives.map(({ pictures }) => pictures.counterfactual.image);
    this.alternatives[known.includes(image) ? known.indexOf(image) : known.length] = frame;
  }

  /** @param {number} lam */
  alternativesAt(lam) {
    return this.alternatives.filter((frame) => lamOf(frame) === lam);
  }

  /**
   * Returns what the page should display (`Shown`), or null if no result has arrived. Its `frame`
   * is the result nearest to `lam`, and `frames` has the results by rising λ. `others` lists the
   * alternatives that a download includes beside the main edit. That list is empty if the visitor
   * has chosen to see an alternative in place of the main edit.
   * @param {{lam: number, choice: number}} request `choice` is 0 for the main result, and n for the
   *   nth alternative.
   * @returns {Shown | null}
   */
  shown({ lam, choice }) {
    const alternative = this.alternativesAt(lam)[choice - 1];
    const byLam = new Map(this.frames);
    if (alternative) byLam.set(lam, alternative);
    const frames = [...byLam.values()].sort((a, b) => lamOf(a) - lamOf(b));
    /** @param {Frame} other */
    const distance = (other) => Math.abs(lamOf(other) - lam);
    const [frame] = frames.toSorted((a, b) => distance(a) - distance(b));
    if (!frame) return null;
    return {
      frame,
      frames,
      others: alternative ? [] : this.alternativesAt(lamOf(frame)),
      lam: lamOf(frame),
      choice: alternative ? choice : 0,
      token: this.token,
    };
  }
}
