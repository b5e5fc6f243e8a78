// The page's collapsible section "Compare methods". It shows the original picture, and two
// counterfactuals. One comes from the method (the editing algorithm) that the visitor has chosen.
// The other comes from the diffusion sampler of "the paper": Vaeth et al. (2024), "Generative
// Example-Based Explanations", which xaidiff builds on.
//
// A counterfactual is an edit of the picture that aims at the target: the answer that the visitor
// wants from the classifier. The paper's sampler is slow. So its results for the example faces are
// stored, and are looked up when the section opens. For other pictures, a server (`source.isApp`)
// computes a result at the press of a button, and a static site cannot.
//
// `page.js` calls `mountMethods` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `source` gives the results, and its `signal` is replaced
// whenever the request, which is all the visitor's settings, changes. `session.sent` returns the
// request in the form that the source takes, and `shown` is the displayed result. A `Frame` is the
// result for one λ, a setting from 0 (stay close to the picture) to 1 (convince the classifier),
// with measurements in `record` and URLs in `pictures`. A `Run` collects results as they arrive,
// and a `Card` shows one image with its measurements.

import { Card } from "./card.js";
// `one` finds an element by its selector.
import { capitalised, messageOf, one, setText } from "./dom.js";
import { Run, lamOf } from "./run.js";
// The page's wording. `table` holds the titles and colours.
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

const PAPER = "paper";
const NOT_STORED =
  "The paper's sampler is too slow for a browser, so this page has its results for the example " +
  "faces only, with one target at a time. The xaidiff app runs it on any picture.";
const IN_USE =
  "The cards above show the paper's sampler. Choose another method to compare it with.";
const ON_REQUEST = "This result was not computed beforehand. It takes about half a minute.";

/**
 * Returns the method and the settings that gave a counterfactual, in words.
 * @param {Frame} frame
 */
function methodCaption({ record: { settings, why } }) {
  // `found_by` names the algorithm that actually made the image.
  const method = words.table.found_by[why?.counterfactual?.found_by ?? settings.method];
  return `${capitalised(method ?? settings.method)}, λ = ${settings.lam}, seed ${settings.seed}`;
}

/**
 * The result of the paper's sampler for one request. It is looked up first, and computed on demand.
 */
class PaperResult {
  /** @type {Frame | null} */
  frame = null;
  /** @type {Run | null} */
  run = null;
  isLookedUp = false;
  error = "";
  #session;
  #onUpdate;

  /** @param {Session} session @param {() => void} onUpdate */
  constructor(session, onUpdate) {
    this.signal = session.signal;
    this.#session = session;
    this.#onUpdate = onUpdate;
    this.#attempt((request) => this.#lookUp(request));
  }

  compute() {
    this.#attempt((request) => this.#compute(request));
  }

  /** @param {SentRequest} request */
  async #lookUp(request) {
    const { example, align, face, painted, distance } = request;
    // Results are stored only for the sample pictures (`example`), and with the default options:
    // the picture is cropped to a face (`align`), no particular face is picked, no region is
    // painted to limit the edit, and the distance (L1 or L2) is the default one.
    const hasDefaults = align && !face && !painted && distance === this.#session.defaults.distance;
    if (!example || !hasDefaults) return;
    this.frame = await this.#session.source.paperResult(request, this.signal);
  }

  /** @param {SentRequest} request */
  async #compute(request) {
    const run = new Run();
    this.run = run;
    // Ask for the main edit only: no second classifier (`compare`), no extra edits that leave out a
    // term of the objective (`ablations`), and no alternative edit (`choice`).
    const asked = { ...request, method: PAPER, compare: false, ablations: false, choice: 0 };
    this.#onUpdate();
    await this.#session.source.explain(asked, this.signal, (message) => {
      run.receive(message);
      this.frame = message.frame ?? this.frame;
      this.error = message.error ?? this.error;
      this.#onUpdate();
    });
  }

  /**
   * Does some work on the present request, records any error, and reports the end.
   * @param {(request: SentRequest) => Promise<void>} work
   */
  async #attempt(work) {
    this.error = "";
    try {
      await work(await this.#session.sent(this.signal));
    } catch (error) {
      this.error = messageOf(error);
    }
    this.run = null;
    this.isLookedUp = true;
    this.#onUpdate();
  }
}

/**
 * Adds the three cards, and keeps them up to date while the section is open.
 * @param {Session} session
 */
export function mountMethods(session) {
  const fold = one("#xd-methods", { type: HTMLDetailsElement });
  const button = one("#xd-run-paper");
  const cards = {
    original: new Card("original"),
    ours: new Card("counterfactual", { title: "xaidiff's method", meaning: "" }),
    theirs: new Card("counterfactual", { title: "The paper's sampler", meaning: "" }),
  };
  one("#xd-method-cards").append(...Object.values(cards).map(({ element }) => element));
  /** @type {PaperResult | null} */
  let paper = null;

  function statusText() {
    if (session.request.method === PAPER) return IN_USE;
    if (!paper?.isLookedUp || paper.frame) return "";
    if (paper.run) return `${paper.run.status} ${Math.round(100 * paper.run.fraction)}%`;
    return paper.error || (session.source.isApp ? ON_REQUEST : NOT_STORED);
  }

  /**
   * Fills the cards. Both counterfactuals have the same λ where that is possible.
   * @param {Shown} shown
   */
  function showCards(shown) {
    const theirs = paper?.frame;
    const atSameLam = shown.frames.find((frame) => theirs && lamOf(frame) === lamOf(theirs));
    const ours = atSameLam ?? shown.frame;
    const { original } = ours.pictures;
    cards.original.show(ours);
    cards.ours.show(ours);
    if (theirs) cards.theirs.show(theirs, original);
    // `forming` has previews of the images that are still being computed.
    else cards.theirs.wait(original, paper?.run?.forming.counterfactual);
    setText(one(".xd-meaning", { within: cards.ours.element }), methodCaption(ours));
    setText(
      one(".xd-meaning", { within: cards.theirs.element }),
      theirs ? methodCaption(theirs) : "",
    );
  }

  function update() {
    const { shown, request, signal, source } = session;
    if (paper?.signal !== signal) paper = null;
    const isActive = fold.open && request.method !== PAPER;
    if (shown && isActive) {
      paper ??= new PaperResult(session, update);
      showCards(shown);
    }
    one("#xd-method-cards").hidden = !shown || !isActive;
    button.hidden = !source.isApp || !paper?.isLookedUp || Boolean(paper.frame || paper.run);
    setText(one("#xd-methods-status"), statusText());
  }

  button.addEventListener("click", () => paper?.compute());
  fold.addEventListener("toggle", update);
  session.subscribe(update);
}
