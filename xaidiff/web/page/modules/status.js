// Shows what surrounds the page's results:
// - a status line, with the settings of the result on show and the progress of the work;
// - the progress of a model's download. A model is an image classifier and the networks that edit
//   its pictures. `LocalModels` downloads it, and runs it in the browser;
// - notes, which come with a picture or a result, such as that no face was found;
// - a notice, which is a passing message that the visitor can dismiss.
//
// `page.js` calls `mountStatus` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `run` collects the results, one `frame` for each λ, and
// `shown` is the one on show. A frame's `record` has its settings and measurements, and its
// `pictures` has its images. One image is the counterfactual: an edit of the picture that aims to
// change the classifier's answer. λ (`lam`) runs from 0 (stay close to the picture) to 1 (convince
// the classifier).
//
// The session's `request` has the visitor's settings, and `seen` is the classified picture. Its
// `source` gives the results: a server (`isApp`), or a static site. `isLive` says that the source
// can compute new results for the chosen model, and `isSlow` that the chosen editing algorithm is
// slow, and so waits for the Explain button. `isWorking` says that the picture is being
// classified or explained.

// `one` finds an element by its selector. `make("tag.class", attributes, ...children)` creates an
// element. `fill(element, values, build)` rebuilds an element's content, but only if `values` have
// changed.
import { fill, make, messageOf, one, setText } from "./dom.js";
import { lamOf } from "./run.js";
// The page's wording. `caption` lists a result's settings in one line.
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

const SAME_PICTURE =
  "The picture is that of a lower λ: the classifier is sure enough, or this edit goes no further.";

/**
 * Returns whether a lower λ, other than 0, gave the very same counterfactual.
 * @param {Shown} shown
 */
function repeatsLowerLambda({ frame, frames, lam }) {
  const { image } = frame.pictures.counterfactual;
  const lower = frames.filter((other) => 0 < lamOf(other) && lamOf(other) < lam);
  return lower.some((other) => other.pictures.counterfactual.image === image);
}

/** @param {Session} session */
function statusText({ shown, run, request, isWorking, isSlow }) {
  const parts = [];
  // A `choice` above 0 is the number of an alternative edit that the visitor has picked.
  if (shown?.choice) parts.push(`Alternative ${shown.choice}`);
  // `locked` says that the region which the visitor painted must stay as it is.
  if (shown) parts.push(words.caption(shown.frame.record, request.locked));
  if (isWorking) {
    parts.push(run?.status ?? "Looking…");
  } else if (shown && isSlow && shown.lam !== request.lam) {
    parts.push(`Press Explain for λ = ${request.lam}.`);
  } else if (shown && repeatsLowerLambda(shown)) {
    parts.push(SAME_PICTURE);
  }
  return parts.join("  ·  ");
}

/**
 * Shows how far a model's download has come. On a static site, it also starts that download as soon
 * as the model is chosen.
 * @param {Session} session
 * @param {LocalModels} local
 */
function mountLoading(session, local) {
  /** @param {number} bytes */
  const megabytes = (bytes) => (bytes / 1e6).toFixed(1);
  let failure = "";
  let preparedModel = "";

  local.onLoading = ({ done, total }) => {
    const text = `Loading the model into your browser: ${megabytes(done)} of ${megabytes(total)} MB`;
    setText(one("#xd-loading"), done < total ? text : "");
    // A new download removes the notice that the last one failed. `session.tell` sets the notice.
    const isStarting = !done && total;
    if (isStarting && failure && session.notice === failure) session.tell("");
  };
  if (session.source.isApp) return;
  session.subscribe(() => {
    const { model } = session.request;
    if (!session.isLive || preparedModel === model) return;
    preparedModel = model;
    local.call("prepare", model).catch((error) => {
      failure = messageOf(error);
      if (!session.error) session.tell(failure);
    });
  });
}

/**
 * Keeps the status line, the notes and the notice up to date, and connects the button that scrolls
 * on to the next section.
 * @param {Session} session
 */
export function mountStatus(session) {
  const progress = one("#xd-progress", { type: HTMLProgressElement });
  if (session.source.local) mountLoading(session, session.source.local);
  one("#xd-onward").addEventListener("click", () => {
    one(".xd-section:not([hidden])").scrollIntoView({ behavior: "smooth" });
  });
  one("#xd-dismiss").addEventListener("click", () => session.tell(""));

  session.subscribe(() => {
    const { run, seen, shown, notice } = session;
    setText(one("#xd-status"), statusText(session));
    progress.hidden = !session.isWorking;
    progress.value = run?.fraction ?? 0;
    const notes = shown?.frame.notes ?? seen?.notes ?? [];
    fill(one("#xd-notes"), notes, () => notes.map((note) => make("p", {}, note)));
    setText(one("#xd-notice"), notice);
    one("#xd-dismiss").hidden = !notice;
  });
}
