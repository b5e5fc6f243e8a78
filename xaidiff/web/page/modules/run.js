// The results of one question, as they arrive. Moving λ only picks among them.

/** @param {Frame} frame */
export const lamOf = (frame) => frame.record.settings.lam;

export class Run {
  /** @type {Map<number, Frame>} */
  frames = new Map();
  /** @type {Frame[]} They all have the same λ. */
  alternatives = [];
  /** @type {Map<number, Frame>} The second classifier's results. */
  comparisons = new Map();
  /** @type {Partial<Record<Kind, string>>} Pictures that have not been measured yet. */
  forming = {};
  /** @type {Record<string, string> | null} The saliency maps. */
  maps = null;
  status = "Starting…";
  fraction = 0;
  /** The server keeps the results under this name, for downloads. */
  token = "";

  /** @param {RunMessage} message */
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
    return this.alternatives.filter((each) => lamOf(each) === lam);
  }

  /**
   * Returns the result that is nearest to a λ, or null if none has arrived.
   * @param {{lam: number, choice: number}} request `choice` counts the alternatives from 1.
   * @returns {Shown | null}
   */
  shown({ lam, choice }) {
    const chosen = this.alternativesAt(lam)[choice - 1];
    const byLam = new Map(this.frames);
    if (chosen) byLam.set(lam, chosen);
    const frames = [...byLam.values()].sort((a, b) => lamOf(a) - lamOf(b));
    const [frame] = frames.toSorted((a, b) => Math.abs(lamOf(a) - lam) - Math.abs(lamOf(b) - lam));
    if (!frame) return null;
    return {
      frame,
      frames,
      others: chosen ? [] : this.alternativesAt(lamOf(frame)),
      lam: lamOf(frame),
      choice: chosen ? choice : 0,
      token: this.token,
    };
  }
}
