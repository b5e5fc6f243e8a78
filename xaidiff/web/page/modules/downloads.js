// Runs the download buttons of xaidiff's web page, which explains a classifier by editing a picture
// until its answer changes. It also previews that edit on the whole, uncropped photo.
//
// The classifier often sees only a small crop of a photo, and that crop is what gets edited. The
// button "#xd-lay" pastes the edit back into the whole photo. The other buttons save a file, whose
// kind is the button's value. The files themselves come from `session.source`, which is either the
// server or the browser's own code.
//
// `page.js` calls `mountDownloads` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `shown` is the result on show. The result has a `frame`
// with the images, a `lam` (λ, the strength of the edit), and a `choice`. The choice is 0 for the
// main edit, and n for the nth alternative: another edit of the picture that changes the answer.
// The request is all the visitor's settings, and `session.sent` returns it in the form that the
// source takes. `session.signal` is an AbortSignal, which is replaced whenever the request changes.

// `one` finds an element by its selector. `make("tag.class", attributes, ...children)` creates an
// element. `fill(element, values, build)` rebuilds an element's content, but only if `values` have
// changed.
import { fill, make, messageOf, one, setText } from "./dom.js";
// For a slow classifier, `demand` fetches a part of the explanation that has not been computed yet.
import { demand } from "./on_demand.js";
// `wipe` makes a before-and-after slider of two pictures.
import { wipe } from "./wipe.js";
/** @import { Session } from "./session.js" */

const KEPT_MILLISECONDS = 60_000; // a browser may ask where to save before it reads the file

/**
 * Makes the browser save a blob, or the file at a URL.
 * @param {Blob | string} content
 * @param {string} name
 */
function save(content, name) {
  const href = content instanceof Blob ? URL.createObjectURL(content) : content;
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MILLISECONDS);
}

/**
 * Returns a before-and-after slider of two pictures' URLs, with its caption. The caption's
 * "metrics" are the page's measurements of the edit, which are made on the classifier's input.
 * @param {string[]} pictures
 * @param {Shown} shown
 */
function preview([before, after], { lam, choice }) {
  const which = choice ? `of alternative ${choice}` : `at λ = ${lam}`;
  const text = `Preview ${which}. The metrics do not describe this picture.`;
  return [wipe(before, after), make("p", {}, text)];
}

/**
 * Returns what a kind of download needs besides the result on show, if anything.
 * @param {string} kind
 * @param {Shown} shown
 * @returns {Part | null}
 */
function partFor(kind, { lam, choice }) {
  if (kind === "animation") return { name: "sweep" };
  return kind === "figure" || kind === "archive" ? { name: "evidence", lam, choice } : null;
}

/**
 * Connects the buttons, and enables those that the result on show allows.
 * @param {Session} session
 */
export function mountDownloads(session) {
  const { source } = session;
  const failure = one("#xd-failure");
  const layButton = one("#xd-lay", { type: HTMLButtonElement });
  const buttons = [...one("#xd-downloads").querySelectorAll("button")];
  const fileButtons = buttons.filter(({ dataset }) => dataset.file);
  let requestSignal = session.signal;
  /** @type {{frame: Frame, stop: AbortController} | null} The result in the preview. */
  let previewed = null;

  /**
   * Resolves to a button's download, while the button shows that it is busy. After a failure or a
   * cancellation it resolves to undefined.
   * @param {HTMLButtonElement} button
   * @param {Shown} shown
   * @param {AbortSignal} signal
   */
  async function makeDownload(button, shown, signal) {
    setText(failure, "");
    button.setAttribute("aria-busy", "true");
    try {
      const request = { ...(await session.sent(signal)), lam: shown.lam, choice: shown.choice };
      const part = partFor(button.value, shown);
      if (part) await demand(session, part);
      signal.throwIfAborted();
      const content = await source.download(
        { ...request, part: part?.name ?? (shown.choice ? "evidence" : "result") },
        { ...shown, token: session.run?.token ?? "" },
        button.value,
        signal,
      );
      return signal.aborted ? undefined : content;
    } catch (error) {
      if (!signal.aborted) setText(failure, messageOf(error));
    } finally {
      button.removeAttribute("aria-busy");
    }
  }

  /**
   * Shows the whole photo with this result's edit, and cancels any earlier preview.
   * @param {Shown} shown
   */
  async function showPreview(shown) {
    previewed?.stop.abort();
    previewed = { frame: shown.frame, stop: new AbortController() };
    const pictures = await makeDownload(layButton, shown, previewed.stop.signal);
    if (!Array.isArray(pictures)) return;
    fill(one("#xd-preview"), [pictures], () => preview(pictures, shown));
    update();
  }

  function forgetPreview() {
    previewed?.stop.abort();
    previewed = null;
    fill(one("#xd-preview"), [], () => []);
    setText(failure, "");
  }

  function update() {
    const { shown, seen, signal, isWorking, isLive } = session;
    if (signal !== requestSignal) forgetPreview();
    requestSignal = signal;
    if (shown && previewed && previewed.frame !== shown.frame) showPreview(shown);
    // The download "animation" is a GIF through the sweep: the `frames` for all values of λ. While
    // `isWorking` is true, the session is still computing them. A run on demand computes them
    // when the button is pressed.
    const isSwept = (shown?.frames.length ?? 0) > 1 && !isWorking;
    const canSweep = Boolean(session.run?.isOnDemand) && !session.isSlow;
    const hasSweep = (isSwept || canSweep) && !shown?.choice;
    for (const button of [...fileButtons, layButton]) {
      button.disabled = !shown || (button.value === "animation" && !hasSweep);
      button.hidden = !source.downloads.includes(button.value);
    }
    // Pasting needs a source that can compute new results for this classifier (`isLive`), and does
    // not just replay precomputed ones. The classifier's input (`seen`) must be cut from a photo.
    layButton.hidden = !isLive || !seen?.isPhoto;
    one("#xd-whole-photo").hidden = !one("#xd-preview").children.length;
  }

  for (const button of fileButtons) {
    button.addEventListener("click", async () => {
      if (!session.shown || button.hasAttribute("aria-busy")) return;
      const content = await makeDownload(button, session.shown, session.signal);
      if (content && !Array.isArray(content)) save(content, button.dataset.file ?? "");
    });
  }
  layButton.addEventListener("click", () => {
    if (session.shown) showPreview(session.shown);
  });
  session.subscribe(update);
}
