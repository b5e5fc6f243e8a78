// Runs the page's guided tour, which teaches how edited pictures explain a classifier.
//
// The steps come from `app/tour.py`. Each is a text with a request: a classifier, a picture, and
// the label that the edited picture should get. Going to a step only changes the page's request,
// whose field `lesson` names the step, so every step has a link. A step may also have:
// - a `guess`: a question that comes first, on which of two classifiers cheats by relying on a
//   spurious cue. The request's own `guess` is true until the visitor has guessed;
// - a `spotlight`: the parts of the page to highlight;
// - `takes_a_photo`, if the visitor may choose a picture without leaving the step;
// - `is_aside`, if it lies outside the sequence and has a button of its own.
//
// `page.js` calls `mountTour` once. The `Session` holds the page's state, and calls its subscribers
// whenever that changes. Its `catalogue` is the page's configuration, and `session.step` is the
// step on show, if any. `session.change` alters the request, and `session.tell` shows a notice.

// `one` finds an element by its selector. `make("tag.class", attributes, ...children)` creates an
// element. `fill(element, values, build)` rebuilds an element's content, but only if `values` have
// changed.
import { fill, make, messageOf, one, setText } from "./dom.js";
import { guessCards } from "./guess.js";
/** @import { Session } from "./session.js" */

/** @type {Record<string, string>} The reply to each guess. Classifier B is the one that cheats. */
const REPLIES = {
  a: "It is the other one.",
  b: "You guessed right.",
  neither: "Nobody could, from the answers alone.",
};

/**
 * Until the visitor has guessed, shows the sample photos (`examples`) that the guess is about, with
 * both classifiers' answers.
 * @param {Session} session
 */
function mountGuess(session) {
  const box = one("#xd-guess");
  let loading = new AbortController();
  /** @type {Step["guess"] | undefined} */
  let guessOnShow = null;

  /** @param {string[]} examples @param {AbortSignal} signal */
  async function load(examples, signal) {
    try {
      const cards = await guessCards(session, examples, signal);
      if (!signal.aborted) box.replaceChildren(...cards);
    } catch (error) {
      if (!signal.aborted) session.tell(messageOf(error));
    }
  }

  session.subscribe(() => {
    const guess = session.request.guess ? session.step?.guess : null;
    if (guess === guessOnShow) return;
    guessOnShow = guess;
    loading.abort();
    loading = new AbortController();
    box.replaceChildren();
    if (guess) load(guess.examples, loading.signal);
  });
}

/**
 * Connects the tour's buttons, and keeps its panel up to date.
 * @param {Session} session
 */
export function mountTour(session) {
  const { steps } = session.catalogue;
  const tour = steps.filter((step) => !step.is_aside);
  const panel = one("#xd-tour");
  const title = one("#xd-step-title");
  const startButton = one("#xd-start-tour");
  let reply = "";

  /**
   * Shows a step. With `guess`, its question comes first.
   * @param {Step} step
   * @param {boolean} guess
   */
  function goTo(step, guess = Boolean(step.guess)) {
    const request = { ...session.defaults, ...step.request, lesson: step.name, guess };
    // `keepsTarget` stops the session from replacing the label that the step asks for.
    session.change(request, { keepsTarget: true });
    // The button that was pressed may be gone now. A screen reader goes on with the new title.
    title.focus({ preventScroll: true });
    one("#xd-page").scrollIntoView({ block: "start" });
  }

  function leave() {
    session.change({ lesson: "", guess: false });
    startButton.focus();
  }

  /**
   * Goes forward or back by so many steps. Past either end, or from an aside, the tour ends.
   * @param {number} offset
   */
  function move(offset) {
    const next = session.step && tour[tour.indexOf(session.step) + offset];
    reply = "";
    if (next && !session.step?.is_aside) goTo(next);
    else leave();
  }

  startButton.hidden = !tour.length;
  startButton.addEventListener("click", () => goTo(tour[0]));
  one("#xd-back").addEventListener("click", () => move(-1));
  one("#xd-next").addEventListener("click", () => move(1));
  one("#xd-leave").addEventListener("click", leave);
  panel.addEventListener("keydown", ({ key }) => {
    if (key === "Escape") leave();
  });
  for (const button of one("#xd-choices-of-guess").querySelectorAll("button")) {
    button.addEventListener("click", () => {
      reply = REPLIES[button.value];
      if (session.step) goTo(session.step, false);
    });
  }
  for (const step of steps.filter(({ is_aside }) => is_aside)) {
    const button = make("button.xd-button", { type: "button" }, step.title);
    button.addEventListener("click", () => goTo(step));
    one("#xd-asides").append(button);
  }
  mountGuess(session);

  session.subscribe(() => {
    const { step, request } = session;
    const guess = request.guess ? step?.guess : null;
    const page = one("#xd-page");
    panel.hidden = !step;
    // By these classes, the style sheet hides parts of the page during a step, during its question,
    // and while the answer to the question is revealed.
    page.classList.toggle("xd-touring", Boolean(step && !step.takes_a_photo));
    page.classList.toggle("xd-guessing", Boolean(guess));
    page.classList.toggle("xd-revealing", Boolean(step?.guess && !guess));
    page.dataset.spotlight = step?.spotlight.join(" ") ?? "";
    if (!step) return;

    const index = tour.indexOf(step);
    const isAnswered = step.guess && !guess;
    const opening = isAnswered ? reply : "";
    const content = guess ?? step;
    setText(title, content.title);
    fill(one("#xd-step-text"), [content, opening], () => [
      opening && make("b", {}, `${opening} `),
      content.text,
    ]);
    setText(one("#xd-step-count"), step.is_aside ? "" : `${index + 1} of ${tour.length}`);
    setText(one("#xd-next"), step.is_aside || step === tour.at(-1) ? "Done" : "Next");
    one("#xd-back").hidden = index < 1;
    one("#xd-next").hidden = Boolean(guess);
    one("#xd-choices-of-guess").hidden = !guess;
  });
}
