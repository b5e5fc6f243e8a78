// The download buttons, and the preview of the edit on the whole photo.
import { fill, make, messageOf, one, setText } from "./dom.js";
import { wipe } from "./wipe.js";
/** @import { Session } from "./session.js" */

const KEPT_MILLISECONDS = 60_000; // a browser may ask where to save before it reads the file

/** @param {Blob | string} content @param {string} name */
function save(content, name) {
  const href = content instanceof Blob ? URL.createObjectURL(content) : content;
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MILLISECONDS);
}

/** @param {string[]} pictures @param {Shown} shown */
function preview([before, after], { lam, choice }) {
  const which = choice ? `of alternative ${choice}` : `at λ = ${lam}`;
  const text = `Preview ${which}. The metrics do not describe this picture.`;
  return [wipe(before, after), make("p", {}, text)];
}

/** @param {Session} session */
export function mountDownloads(session) {
  const { source } = session;
  const failure = one("#xd-failure");
  const layButton = one("#xd-lay", { type: HTMLButtonElement });
  const buttons = [...one("#xd-downloads").querySelectorAll("button")];
  const fileButtons = buttons.filter(({ dataset }) => dataset.file);
  let question = session.signal;
  /** @type {{frame: Frame, stop: AbortController} | null} The result that is laid on the photo. */
  let laid = null;

  /**
   * Makes a download, while its button shows that it is busy. It is undefined after a failure.
   * @param {HTMLButtonElement} button
   * @param {Shown} shown
   * @param {AbortSignal} signal
   */
  async function made(button, shown, signal) {
    setText(failure, "");
    button.setAttribute("aria-busy", "true");
    try {
      const request = { ...(await session.sent(signal)), lam: shown.lam, choice: shown.choice };
      const content = await source.download(request, shown, button.value, signal);
      return signal.aborted ? undefined : content;
    } catch (error) {
      if (!signal.aborted) setText(failure, messageOf(error));
    } finally {
      button.removeAttribute("aria-busy");
    }
  }

  /** @param {Shown} shown */
  async function lay(shown) {
    laid?.stop.abort();
    laid = { frame: shown.frame, stop: new AbortController() };
    const pictures = await made(layButton, shown, laid.stop.signal);
    if (!Array.isArray(pictures)) return;
    fill(one("#xd-preview"), [pictures], () => preview(pictures, shown));
    update();
  }

  function forgetPreview() {
    laid?.stop.abort();
    laid = null;
    fill(one("#xd-preview"), [], () => []);
    setText(failure, "");
  }

  function update() {
    const { shown, seen, signal, isWorking, isLive } = session;
    if (signal !== question) forgetPreview();
    question = signal;
    if (shown && laid && laid.frame !== shown.frame) lay(shown);
    const hasSweep = (shown?.frames.length ?? 0) > 1 && !isWorking && !shown?.choice;
    for (const button of [...fileButtons, layButton]) {
      button.disabled = !shown || (button.value === "animation" && !hasSweep);
      button.hidden = !source.downloads.includes(button.value);
    }
    layButton.hidden = !isLive || !seen?.isPhoto;
    one("#xd-whole-photo").hidden = !one("#xd-preview").children.length;
  }

  for (const button of fileButtons) {
    button.addEventListener("click", async () => {
      if (!session.shown || button.hasAttribute("aria-busy")) return;
      const content = await made(button, session.shown, session.signal);
      if (content && !Array.isArray(content)) save(content, button.dataset.file ?? "");
    });
  }
  layButton.addEventListener("click", () => session.shown && lay(session.shown));
  session.subscribe(update);
}
