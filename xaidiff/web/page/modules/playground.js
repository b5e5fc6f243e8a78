// "Try it yourself": the visitor drags a face's features, and the picture and the answers follow.
import { answerRows } from "./answers.js";
import { fill, one, paint, setText } from "./dom.js";
import { FaceSketch } from "./face_sketch.js";
import { FeatureRow } from "./feature_row.js";
import { PICTURE } from "./session.js";
import { textOf } from "./targets.js";
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

const LISTED = 9; // features, until all are asked for
const GLIDE_MILLISECONDS = 800;
/** @type {(keyof PageRequest)[]} A change of one of these needs the face to be read again. */
const FACE = [...PICTURE, "painted", "locked", "seed"];

/** @param {number} logOdds */
const sigmoid = (logOdds) => 1 / (1 + Math.exp(-logOdds));

/**
 * Returns how the counterfactual on show was made. One that misses the target gives way to the
 * first that has it.
 * @param {Shown | null} shown
 */
function counterfactualOf(shown) {
  const frames = shown ? [shown.frame, ...shown.frames] : [];
  const why = frames.find(({ record }) => record.counterfactual.valid)?.record.why?.counterfactual;
  if (!why?.changes) return null;
  const amounts = Object.fromEntries(why.changes.map(({ feature, amount }) => [feature, amount]));
  return { amounts, style: why.style ?? 0 };
}

class Playground {
  /** @type {FaceSketch | null} */
  #sketch = null;
  /** @type {FeatureRow[]} */
  #rows = [];
  /** What the rows were last ordered for. They never move while the visitor drags. */
  #orderedFor = "";
  /** @type {Drawing["picture"] | undefined} */
  #painted;
  #showsAll = false;
  #glide = 0;
  #session;

  /** @param {Session} session */
  constructor(session) {
    this.#session = session;
    one("#xd-smallest").addEventListener("click", () => {
      const found = counterfactualOf(session.shown);
      if (found) this.#glideTo(found.amounts, found.style);
    });
    one("#xd-reset").addEventListener("click", () => this.#glideTo({}, this.#sketch?.style ?? 0));
    one("#xd-all-features").addEventListener("click", () => {
      this.#showsAll = !this.#showsAll;
      this.show();
    });
  }

  open() {
    this.#sketch ??= new FaceSketch(this.#session, () => this.show());
  }

  close() {
    cancelAnimationFrame(this.#glide);
    this.#sketch?.close();
    this.#sketch = null;
    this.#rows = [];
    this.#orderedFor = "";
    one("#xd-features").replaceChildren();
  }

  show() {
    const { model, request, seen, shown } = this.#session;
    const sketch = this.#sketch;
    const { picture, logOdds } = sketch?.drawing ?? {};
    const canvas = one("#xd-sketch", { type: HTMLCanvasElement });
    canvas.hidden = !picture;
    if (picture && picture !== this.#painted) paint(canvas, picture);
    this.#painted = picture;
    fill(one("#xd-sketch-answers"), [logOdds ?? seen, `${request.target}`], () => {
      const entries = logOdds?.map((value, index) => [model.labels[index], sigmoid(value)]);
      const p = entries ? Object.fromEntries(entries) : seen?.probabilities;
      return p && answerRows(model, p, request.target);
    });
    const isReady = Boolean(sketch?.limits);
    one("#xd-smallest", { type: HTMLButtonElement }).disabled =
      !isReady || !counterfactualOf(shown);
    one("#xd-reset", { type: HTMLButtonElement }).disabled = !isReady && !sketch?.error;
    setText(one("#xd-reset"), sketch?.error ? "Try again" : "Reset");
    setText(one("#xd-all-features"), this.#showsAll ? "Show fewer" : "Show all features");
    setText(one("#xd-toward"), request.target.length ? `“${textOf(model, request.target)}”` : "");
    setText(one("#xd-sketch-status"), this.#status());
    one("#xd-playground").dataset.measured = `${Boolean(sketch?.isMeasured)}`;
    if (sketch?.limits) this.#showRows(sketch, sketch.limits);
  }

  #status() {
    const sketch = this.#sketch;
    if (sketch?.error) return sketch.error;
    if (!sketch?.limits) return "Reading the face…";
    return sketch.isMeasured ? "" : "Trying each feature…";
  }

  /**
   * Returns what each end of a feature's slider adds to the log-odds of the target.
   * @param {FaceSketch} sketch
   * @param {string} name
   */
  #effectsOf(sketch, name) {
    const { model, request, catalogue } = this.#session;
    const wanted = Object.entries(words.parse(request.target, model.labels));
    const { less, more } = catalogue.features[name];
    const ends = (sketch.effects.get(name) ?? []).map((logOdds, end) => {
      let gain = 0;
      for (const [label, isWanted] of wanted) {
        const column = model.labels.indexOf(label);
        gain += (logOdds[column] - sketch.baseline[column]) * (isWanted ? 1 : -1);
      }
      return { words: end ? more : less, logOdds: gain };
    });
    return ends.filter((_, end) => wanted.length && sketch.limits?.[name][end]);
  }

  /** @param {FaceSketch} sketch @param {Limits} limits */
  #showRows(sketch, limits) {
    if (!this.#rows.length) {
      /** @param {string} name @param {number} amount */
      const drag = (name, amount) => {
        cancelAnimationFrame(this.#glide);
        this.#set({ ...sketch.amounts, [name]: amount }, sketch.style);
      };
      this.#rows = sketch.names.map((n) => new FeatureRow(n, limits[n], (to) => drag(n, to)));
    }
    const effects = new Map(this.#rows.map((row) => [row, this.#effectsOf(sketch, row.name)]));
    /** @param {FeatureRow} row */
    const gains = (row) => (effects.get(row) ?? []).map(({ logOdds }) => logOdds);
    /** @param {FeatureRow} row */
    const best = (row) => Math.max(0, ...gains(row));
    const largest = Math.max(1, ...this.#rows.flatMap(gains).map(Math.abs));
    const ranked = sketch.isMeasured
      ? this.#rows.toSorted((a, b) => best(b) - best(a))
      : this.#rows;

    const list = one("#xd-features");
    const order = `${sketch.isMeasured} ${this.#session.request.target}`;
    if (order !== this.#orderedFor && !list.contains(document.activeElement)) {
      this.#orderedFor = order;
      this.#rows = ranked;
      list.replaceChildren(...ranked.map(({ element }) => element));
    }
    this.#rows.forEach((row, place) => {
      const amount = sketch.amounts[row.name] ?? 0;
      const isInUse = amount !== 0 || row.element.contains(document.activeElement);
      row.element.hidden = !(this.#showsAll || isInUse || place < LISTED);
      row.showAmount(amount);
      row.showEffects(effects.get(row) ?? [], largest);
    });
  }

  /** @param {Amounts} amounts @param {number} style */
  #set(amounts, style) {
    this.#sketch?.set(amounts, style);
    this.show();
  }

  /** Moves the sliders smoothly, so that the eye can follow. @param {Amounts} to @param {number} style */
  #glideTo(to, style) {
    const from = this.#sketch?.amounts ?? {};
    const isCalm = matchMedia("(prefers-reduced-motion: reduce)").matches;
    const start = performance.now() - (isCalm ? GLIDE_MILLISECONDS : 0);
    const step = () => {
      const time = Math.min(1, (performance.now() - start) / GLIDE_MILLISECONDS);
      const share = time * time * (3 - 2 * time);
      const between = Object.keys({ ...from, ...to }).map((name) => [
        name,
        (1 - share) * (from[name] ?? 0) + share * (to[name] ?? 0),
      ]);
      this.#set(Object.fromEntries(between), style);
      if (time < 1) this.#glide = requestAnimationFrame(step);
    };
    cancelAnimationFrame(this.#glide);
    step();
  }
}

/** It reads a face only once the visitor has scrolled to it. @param {Session} session */
export function mountPlayground(session) {
  const section = one("#xd-playground");
  const playground = new Playground(session);
  let isInView = false;
  let before = session.request;
  let hasFoundFeatures = false;

  function update() {
    const { model, request, seen, shown, isLive, isWorking } = session;
    if (FACE.some((key) => request[key] !== before[key])) {
      playground.close();
      hasFoundFeatures = false;
    }
    before = request;
    hasFoundFeatures ||= shown?.frame.record.why?.counterfactual?.found_by === "features";
    section.hidden = !isLive || !(model.hasFeatures || hasFoundFeatures);
    // The explanation's first result goes first.
    if (isInView && !section.hidden && seen && (shown || !isWorking)) playground.open();
    playground.show();
  }

  const observer = new IntersectionObserver((entries) => {
    isInView = entries.at(-1)?.isIntersecting ?? false;
    update();
  });
  observer.observe(one("#xd-sketch-box"));
  // Rows that could not be reordered during a drag take their places after it.
  one("#xd-features").addEventListener("focusout", () => setTimeout(update));
  session.subscribe(update);
}
