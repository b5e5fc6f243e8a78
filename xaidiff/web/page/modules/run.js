// Collects the results of one explanation, as they arrive in messages from the server or the
// worker.
//
// An explanation edits one picture so that the classifier gives a wanted answer. It is computed at
// several values of λ. λ (`lam`) runs from 0 (stay close to the picture) to 1 (convince the
// classifier). A `Frame` is the result for one λ, with its pictures and measurements. An
// alternative is a different edit that reaches the same answer.
//
// The page's state, in `session.js`, starts a new `Run` for each request. Moving the slider for λ
// only picks among the run's results, so it needs no new work.

/**
 * Returns the λ of a result.
 * @param {Frame} frame
 */
export const lamOf = (frame) => frame.record.settings.lam;

export class Run {
  /** @type {Map<number, Frame>} By λ. */
  frames = new Map();
  /** @type {Frame[]} They all have the same λ. */
  alternatives = [];
  /** @type {Map<number, Frame>} By λ, the results of a second classifier that is compared. */
  comparisons = new Map();
  /** @type {Partial<Record<Kind, string>>} The addresses of drafts, by kind of image. */
  forming = {};
  /** @type {Record<string, string> | null} The addresses of saliency maps, such as Grad-CAM. */
  maps = null;
  /** The progress, in words and from 0 to 1. */
  status = "Starting…";
  fraction = 0;
  /** The server keeps the results under this name, for downloads. */
  token = "";

  /**
   * Takes in a message, which may hold any of these parts.
   * @param {RunMessage} message
   */
  receive({ frame, alternative, comparison, forming, maps, status, fraction, token }) {
    if (frame) this.frames.set(lamOf(frame), frame);
    if (alternative) this.alternatives.push(alternative);
    if (comparison) this.comparisons.set(lamOf(comparison), comparison);
    Object.assign(this.forming, forming);
    this.maps = maps ?? this.maps;
    this.status = status ?? this.status;
    this.fraction = fraction ?? this.fraction;
    this.token = token ?? this.token;
  }

  /** @param {number} lam */
  alternativesAt(lam) {
    return this.alternatives.filter((frame) => lamOf(frame) === lam);
  }

  /**
   * Returns the result that is nearest to a λ, or null if none has arrived.
   * @param {{lam: number, choice: number}} request `choice` is 0 for the main result, and counts
   *   the alternatives from 1.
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
