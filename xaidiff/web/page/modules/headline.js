// Writes the sentence above the page's results, and runs the button beside it.
//
// A counterfactual is an edit of the picture that aims at the target: the answer that the visitor
// wants from the classifier. Once there is one, the sentence says what was changed and what the
// classifier now answers. Until then it shows an error, or what the page is doing or waiting for.
// The button tries again after an error, or starts a search algorithm (a method) that is too slow
// to start by itself (`isSlow`).
//
// `page.js` calls `mountHeadline` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `seen` is set once the picture has been classified,
// `isWorking` is true while results are being computed, and `isMirroring` is true in the live
// camera view. `shown` has the result on show (`frame`) and its λ (`lam`), which runs from 0 (stay
// close to the picture) to 1 (convince the classifier).
//
// `request` has the visitor's settings, and `model` describes the classifier. `hint` says why there
// is nothing to explain yet. A result's `record` has the measurements of the original and of the
// counterfactual, and under `why` a description of how each edit was made.

// `one` finds an element by its selector. `make("tag.class", attributes, ...children)` creates an
// element. `fill(element, values, build)` rebuilds an element's content, but only if `values` have
// changed.
import { fill, make, one, setText } from "./dom.js";
// `textOf` puts targets into words.
import { textOf } from "./targets.js";
// The page's wording. `says` gives the classifier's answer for an image.
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

/**
 * An edit can get the target and still explain little. The verdict tests for that: it asks whether
 * the new answer survives perturbations such as blur, and whether the picture has stayed close.
 * These are the warnings for each kind of bad verdict.
 * @type {Record<string, string>}
 */
const DOUBTS = {
  fragile: " But the change is fragile.",
  fools: " But the change only fools it.",
  too_far: " But the picture is now another one.",
};

/**
 * Returns the parts of the sentence about a result, as texts and elements.
 * @param {ResultRecord} record
 */
function sentence(record) {
  const { counterfactual, original, why } = record;
  // An edit of a face may come with a sentence on what it changed, such as the smile.
  const summary = why?.counterfactual?.summary;
  const isChanged = Boolean(counterfactual.closeness); // its distance from the original
  let change = isChanged ? "this change" : "no change";
  if (isChanged && summary) {
    // The summary is a sentence of its own, so it loses its capital and its full stop.
    change = summary[0].toLowerCase() + summary.slice(1, -1);
  }
  const answer = words.says(record, counterfactual);
  const isUnmoved = answer === words.says(record, original);
  // The style sheet colours the answer by `labelled_as`: "original", "target" or "neither".
  return [
    "With ",
    make("b", {}, change),
    `, the classifier ${isUnmoved ? "still says" : "says"} `,
    make("b", { "data-label": counterfactual.labelled_as }, `“${answer}”`),
    ".",
    DOUBTS[counterfactual.verdict?.kind ?? ""],
  ];
}

/** Returns the text for a moment with no result. @param {Session} session */
function waitingText({ hint, isMirroring, isWorking, model, request, seen }) {
  if (isMirroring) return "Move, choose a target, and slide λ.";
  if (hint) return hint;
  if (!seen) return "Looking at the picture…";
  if (isWorking) return `What would make it say “${textOf(model, request.target)}”?`;
  return "This method is slow, so it waits until you press Explain.";
}

/**
 * Keeps the sentence and its button up to date.
 * @param {Session} session
 */
export function mountHeadline(session) {
  const headline = one("#xd-headline");
  const button = one("#xd-explain");
  button.addEventListener("click", () => session.explain());

  session.subscribe(() => {
    const { error, shown, frameSoFar: frame, request } = session;
    const text = error || (frame ? "" : waitingText(session));
    fill(headline, [text || frame], () => text || (frame && sentence(frame.record)));
    if (error) headline.dataset.tone = "error";
    else headline.dataset.tone = text ? "waiting" : "result";
    headline.title = headline.textContent ?? ""; // a very long one is cut off

    const isAtRest = !session.isWorking && !session.isMirroring && !session.hint;
    const waitsForButton = session.isSlow && shown?.lam !== request.lam;
    button.hidden = !isAtRest || !(error || waitsForButton);
    setText(button, error ? "Try again" : "Explain");
  });
}
