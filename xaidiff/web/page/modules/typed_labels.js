// The dialog "Type your own labels" of xaidiff's web page, which explains an image classifier.
//
// The visitor types a few descriptions, and the server makes a classifier that chooses among them.
// It needs a large pretrained model for that. So the dialog says what must be downloaded before the
// visitor starts, and shows the progress. The new classifier then joins the page's menu of models.
// `typed_models.js` names and describes it, and `app/typed_labels.py` is the server's side.
//
// `page.js` calls `mountTypedLabels` once. The `Session` holds the page's state. Its `catalogue`
// has `typedLabels` only if the server offers them, and its `source` makes the calls to the server.

// `one` finds an element by its selector.
import { messageOf, one, setText } from "./dom.js";
import { switchModel } from "./pictures.js";
import { isTyped, nameFor } from "./typed_models.js";
/** @import { Session } from "./session.js" */

const POLL_MILLISECONDS = 500;

/**
 * Returns the labels in the text, which has one on each line. Blank lines do not count.
 * @param {string} text
 */
const labelsIn = (text) =>
  text
    .split("\n")
    .map((line) => line.replace(/\s+/g, " ").trim())
    .filter(Boolean);

class LabelsDialog {
  #dialog = one("#xd-labels-dialog", { type: HTMLDialogElement });
  #text = one("#xd-labels", { type: HTMLTextAreaElement });
  #submit = one("[type=submit]", { within: this.#dialog, type: HTMLButtonElement });
  #progress = one("progress", { within: this.#dialog, type: HTMLProgressElement });
  /** Aborts when the dialog closes. A download goes on, on the server. */
  #whileOpen = new AbortController();
  /** The size of the download that is still needed. */
  #megabytes = 0;
  #session;
  #offer;
  #server;

  /**
   * @param {Session} session
   * @param {TypedLabelsOffer} offer
   * @param {TypedLabelsServer} server
   */
  constructor(session, offer, server) {
    this.#session = session;
    this.#offer = offer;
    this.#server = server;
    setText(one("#xd-labels-rule"), `one on each line, from 2 to ${offer.maxLabels}, in English`);
    this.#dialog.addEventListener("close", () => this.#whileOpen.abort());
    one("#xd-labels-cancel").addEventListener("click", () => this.#dialog.close());
    this.#dialog.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#attempt((signal) => this.#useLabels(signal));
    });
  }

  /** Opens the dialog on the labels in use, and asks the server what it must download. */
  open() {
    const { model } = this.#session;
    if (isTyped(this.#offer, model.name)) this.#text.value = model.labels.join("\n");
    this.#whileOpen = new AbortController();
    this.#dialog.showModal();
    this.#text.select();
    this.#attempt(async () => {});
  }

  /**
   * Disables the button during some work, and shows its error. Then it says again what is left to
   * download, so that the button never starts a download of which the visitor was not told.
   * @param {(signal: AbortSignal) => Promise<void>} work
   */
  async #attempt(work) {
    const { signal } = this.#whileOpen;
    /** @param {unknown} error */
    const showError = (error) => {
      if (!signal.aborted) setText(one("#xd-labels-error"), messageOf(error));
    };
    setText(one("#xd-labels-error"), "");
    this.#submit.disabled = true;
    await work(signal).catch(showError);
    this.#progress.hidden = true;
    await this.#showDownloadSize(signal).catch(showError);
  }

  /** @param {AbortSignal} signal */
  async #showDownloadSize(signal) {
    const { megabytes } = await this.#server.status(signal);
    this.#megabytes = megabytes;
    setText(
      one("#xd-labels-status"),
      megabytes
        ? `This needs one download of ${megabytes} MB from Hugging Face, which is kept for next time.`
        : "The model is already here, so nothing needs to be downloaded.",
    );
    setText(this.#submit, megabytes ? `Download ${megabytes} MB and start` : "Use these labels");
    this.#submit.disabled = false;
  }

  /**
   * Waits until the server has a classifier for the labels, and makes that the page's model.
   * @param {AbortSignal} signal
   */
  async #useLabels(signal) {
    const name = nameFor(this.#offer, labelsIn(this.#text.value));
    for (;;) {
      const { ready, downloaded } = await this.#server.prepare(name, signal);
      if (ready) break;
      this.#showProgress(downloaded);
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    }
    const model = this.#session.modelNamed(name);
    if (model) switchModel(this.#session, model);
    this.#dialog.close();
  }

  /** @param {number | null} downloaded The megabytes so far, or null once the download is over. */
  #showProgress(downloaded) {
    const status = one("#xd-labels-status");
    this.#progress.hidden = false;
    if (downloaded === null) {
      this.#progress.removeAttribute("value"); // its length is unknown
      setText(status, "Loading the model…");
    } else {
      this.#progress.value = downloaded / (this.#megabytes || 1);
      const amount = `${downloaded} of ${this.#megabytes} MB`;
      setText(status, `Downloading: ${amount}. It goes on if you close this.`);
    }
  }
}

/**
 * Shows the button that opens the dialog, if the server offers typed labels.
 * @param {Session} session
 */
export function mountTypedLabels(session) {
  const offer = session.catalogue.typedLabels;
  const server = session.source.typedLabels;
  if (!offer || !server) return;
  const dialog = new LabelsDialog(session, offer, server);
  const button = one("#xd-type-labels");
  button.hidden = false;
  button.addEventListener("click", () => dialog.open());
}
