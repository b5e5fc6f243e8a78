// The section "Try it yourself" of xaidiff's web page, which explains an image classifier. The
// visitor edits a face by sliders, and the picture and the classifier's answers follow.
//
// Each slider sets the amount of a feature: a named edit, such as a smile or a beard. The rows are
// ranked by how far each feature can move the classifier toward the target, the answer that the
// visitor wants. The search is xaidiff's own automatic attempt to find an edit that gets the
// target. That edit is the counterfactual, and a button sets the sliders to it. Things such as
// eyeglasses or a beard come in several designs, and a `style` is the number of a design.
//
// This module is the display. A `FaceSketch` holds the amounts, and has them drawn and classified.
// Its `limits` are each feature's lowest and highest amount on this face. Its `effects` are the
// classifier's log-odds at those two amounts, and `isMeasured` is true once all effects are known.
// A `FeatureRow` is one slider, with a bar that shows the feature's effect.
//
// `page.js` calls `mountPlayground` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `seen` is the classified picture, and `shown` is the
// search's result: a `frame` on show, among `frames` for all strengths of the edit. A frame's
// `record` has its measurements, and `record.why` says how the edit was found. The session's
// `model` describes the classifier, and its `request` has the visitor's settings.

// `answerRows` draws the classifier's probabilities as bars.
import { answerRows } from "./answers.js";
// `one` finds an element by its selector. `fill(element, values, build)` rebuilds an element's
// content, but only if `values` have changed. `paint` puts pixels on a canvas.
import { fill, one, paint, setText } from "./dom.js";
import { FaceSketch } from "./face_sketch.js";
import { FeatureRow } from "./feature_row.js";
import { PICTURE } from "./session.js";
// `textOf` puts targets into words.
import { textOf } from "./targets.js";
// The page's wording. `parse` turns texts such as "smiling=yes" into {smiling: true}.
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

const LISTED = 9; // how many features are listed until the visitor asks for all
const GLIDE_MILLISECONDS = 800;
// `PICTURE` lists the settings that decide which picture the classifier gets. `painted` is a region
// that the visitor marked to limit the edit, and `locked` says whether it must stay.
/** @type {(keyof PageRequest)[]} When one of these changes, the sketch starts anew. */
const FACE_FIELDS = [...PICTURE, "painted", "locked", "seed"];

/** @param {number} logOdds */
const sigmoid = (logOdds) => 1 / (1 + Math.exp(-logOdds));

/**
 * Returns the amounts and the style of the counterfactual on show. If that counterfactual does not
 * get the target (is not `valid`), the weakest one that does is used. Returns null if none gets the
 * target, or if the edit was not made by changing features.
 * @param {Shown | null} shown
 */
function counterfactualOf(shown) {
  const frames = shown ? [shown.frame, ...shown.frames] : [];
  const firstValid = frames.find(({ record }) => record.counterfactual.valid);
  const why = firstValid?.record.why?.counterfactual;
  if (!why?.changes) return null;
  const amounts = Object.fromEntries(why.changes.map(({ feature, amount }) => [feature, amount]));
  return { amounts, style: why.style ?? 0 };
}

class Playground {
  /** @type {FaceSketch | null} */
  #sketch = null;
  /** @type {FeatureRow[]} */
  #rows = [];
  /**
   * The target, and whether all effects were known, when the rows were last sorted. Rows never move
   * while the visitor drags.
   */
  #orderedFor = "";
  /** @type {Drawing["picture"] | undefined} */
  #painted;
  #showsAll = false;
  /** The id of the animation frame that moves the sliders. */
  #glide = 0;
  #session;

  /** @param {Session} session */
  constructor(session) {
    this.#session = session;
    one("#xd-smallest").addEventListener("click", () => {
      const edit = counterfactualOf(session.shown);
      if (edit) this.#glideTo(edit.amounts, edit.style);
    });
    one("#xd-reset").addEventListener("click", () => this.#glideTo({}, this.#sketch?.style ?? 0));
    one("#xd-all-features").addEventListener("click", () => {
      this.#showsAll = !this.#showsAll;
      this.show();
    });
  }

  /** Starts a sketch of the present face, unless there is one. */
  open() {
    this.#sketch ??= new FaceSketch(this.#session, () => this.show());
  }

  /** Drops the sketch and its rows. */
  close() {
    cancelAnimationFrame(this.#glide);
    this.#sketch?.close();
    this.#sketch = null;
    this.#rows = [];
    this.#orderedFor = "";
    one("#xd-features").replaceChildren();
  }

  /** Brings the picture, the answers, the buttons and the rows up to date. */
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
      const probabilities = entries ? Object.fromEntries(entries) : seen?.probabilities;
      return probabilities && answerRows(model, probabilities, request.target);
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
    // The words for the slider's two directions, from the data that the page starts with.
    const { less, more } = catalogue.features[name];
    // `end` is 0 for the slider's lowest amount, and 1 for its highest.
    // `sketch.baseline` has the log-odds of the unchanged face.
    const ends = (sketch.effects.get(name) ?? []).map((logOdds, end) => {
      let gain = 0;
      for (const [label, isWanted] of wanted) {
        const column = model.labels.indexOf(label);
        gain += (logOdds[column] - sketch.baseline[column]) * (isWanted ? 1 : -1);
      }
      return { words: end ? more : less, logOdds: gain };
    });
    if (!wanted.length) return [];
    return ends.filter((_, end) => sketch.limits?.[name][end]); // an end at 0 changes nothing
  }

  /**
   * Makes the rows if need be, and updates them. They are not reordered while one has the focus.
   * @param {FaceSketch} sketch
   * @param {Limits} limits
   */
  #showRows(sketch, limits) {
    if (!this.#rows.length) {
      /** @param {string} name @param {number} amount */
      const drag = (name, amount) => {
        cancelAnimationFrame(this.#glide);
        this.#set({ ...sketch.amounts, [name]: amount }, sketch.style);
      };
      this.#rows = sketch.names.map(
        (name) => new FeatureRow(name, limits[name], (amount) => drag(name, amount)),
      );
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

  /**
   * Moves the sliders smoothly to new amounts, so that the eye can follow.
   * @param {Amounts} to
   * @param {number} style
   */
  #glideTo(to, style) {
    const from = this.#sketch?.amounts ?? {};
    const skipsMotion = matchMedia("(prefers-reduced-motion: reduce)").matches;
    const start = performance.now() - (skipsMotion ? GLIDE_MILLISECONDS : 0);
    const step = () => {
      const time = Math.min(1, (performance.now() - start) / GLIDE_MILLISECONDS);
      const share = time * time * (3 - 2 * time); // smoothstep: a slow start and a slow end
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

/**
 * Shows the section if the classifier is explained by changing a face's features. The section's
 * work starts only once the visitor has scrolled to it.
 * @param {Session} session
 */
export function mountPlayground(session) {
  const section = one("#xd-playground");
  const playground = new Playground(session);
  let isInView = false;
  let before = session.request;
  let hasFoundFeatures = false;

  function update() {
    const { model, request, seen, shown, isLive, isWorking } = session;
    if (FACE_FIELDS.some((key) => request[key] !== before[key])) {
      playground.close();
      hasFoundFeatures = false;
    }
    before = request;
    hasFoundFeatures ||= shown?.frame.record.why?.counterfactual?.found_by === "features";
    // The server or the browser must be able to run the classifier (`isLive`). The search must also
    // use features, either by default for this classifier (`hasFeatures`), or for this face.
    section.hidden = !isLive || !(model.hasFeatures || hasFoundFeatures);
    // The sketch shares the processor with the search, so it waits for the search's first result.
    // `isWorking` is true while the session is still computing results for the request.
    const mayStart = seen && (shown || !isWorking);
    if (isInView && !section.hidden && mayStart) playground.open();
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
