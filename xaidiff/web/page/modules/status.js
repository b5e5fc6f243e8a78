// What goes on beside the results: progress, the settings on show, notes, and notices.
import { fill, make, messageOf, one, setText } from "./dom.js";
import { lamOf } from "./run.js";
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

const SAME_PICTURE =
  "The picture is that of a lower λ: the classifier is sure enough, or this edit goes no further.";

/** @param {Shown} shown */
function repeatsLowerLambda({ frame, frames, lam }) {
  const { image } = frame.pictures.counterfactual;
  const lower = frames.filter((other) => 0 < lamOf(other) && lamOf(other) < lam);
  return lower.some((other) => other.pictures.counterfactual.image === image);
}

/** @param {Session} session */
function statusText({ shown, run, request, isWorking, isSlow }) {
  const parts = [];
  if (shown?.choice) parts.push(`Alternative ${shown.choice}`);
  if (shown) parts.push(words.caption(shown.frame.record, request.locked));
  if (isWorking) parts.push(run?.status ?? "Looking…");
  else if (shown && isSlow && shown.lam !== request.lam) {
    parts.push(`Press Explain for λ = ${request.lam}.`);
  } else if (shown && repeatsLowerLambda(shown)) parts.push(SAME_PICTURE);
  return parts.join("  ·  ");
}

/**
 * Loads a site's model as soon as it is chosen, and shows how far that has come.
 * @param {Session} session
 * @param {LocalModels} local
 */
function mountLoading(session, local) {
  /** @param {number} bytes */
  const megabytes = (bytes) => (bytes / 1e6).toFixed(1);
  let failure = "";
  let prepared = "";

  local.onLoading = ({ done, total }) => {
    const text = `Loading the model into your browser: ${megabytes(done)} of ${megabytes(total)} MB`;
    setText(one("#xd-loading"), done < total ? text : "");
    // A new download begins with no bytes done, and ends the failure of the last one.
    if (!done && total && failure && session.notice === failure) session.tell("");
  };
  if (session.source.isApp) return;
  session.subscribe(() => {
    const { model } = session.request;
    if (!session.isLive || prepared === model) return;
    prepared = model;
    local.call("prepare", model).catch((error) => {
      failure = messageOf(error);
      if (!session.error) session.tell(failure);
    });
  });
}

/** @param {Session} session */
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
