// The sentence above the cards: the counterfactual's change, or why there is none to tell.
import { fill, make, one, setText } from "./dom.js";
import { textOf } from "./targets.js";
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

/** @type {Record<string, string>} A change that has the target label may still not explain it. */
const DOUBTS = {
  fragile: " But the change is fragile.",
  fools: " But the change only fools it.",
  too_far: " But the picture is now another one.",
};

/** @param {ResultRecord} record */
function sentence(record) {
  const { counterfactual, original, why } = record;
  const summary = why?.counterfactual?.summary;
  let change = counterfactual.closeness ? "this change" : "no change";
  if (summary && counterfactual.closeness) change = summary[0].toLowerCase() + summary.slice(1, -1);
  const answer = words.says(record, counterfactual);
  const isUnmoved = answer === words.says(record, original);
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

/** @param {Session} session */
export function mountHeadline(session) {
  const headline = one("#xd-headline");
  const button = one("#xd-explain");
  button.addEventListener("click", () => session.explain());

  session.subscribe(() => {
    const { error, shown, request } = session;
    const text = error || (shown ? "" : waitingText(session));
    fill(headline, [text || shown?.frame], () => text || (shown && sentence(shown.frame.record)));
    headline.dataset.tone = error ? "error" : text ? "waiting" : "result";
    headline.title = headline.textContent ?? ""; // a very long one is cut off

    const isAtRest = !session.isWorking && !session.isMirroring && !session.hint;
    const waitsForButton = session.isSlow && shown?.lam !== request.lam;
    button.hidden = !isAtRest || !(error || waitsForButton);
    setText(button, error ? "Try again" : "Explain");
  });
}
