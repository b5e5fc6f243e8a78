// The mirror: the page's live camera view. It shows the camera's picture beside its counterfactual,
// with the classifier's answers for both.
//
// A counterfactual is an edit of the picture that aims at the target: the answer that the visitor
// wants from the classifier. This module takes frames from the camera, one at a time, and paints
// what comes back. The editing is done by `LocalModels`, which calls a Web Worker (the worker), so
// the video never leaves the browser. The button "Freeze and explain" ends the mirror, and makes
// one frame the page's picture, as if it had been uploaded.
//
// `page.js` calls `mountMirror` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `offers` are the targets that the visitor can choose. Its
// `request` has the target and the options: `lam` (the strength of the edit), a random `seed`, and
// `hold` (whether the labels outside the target should stay as they are).
//
// The session's `model` describes the classifier. Its `framing` says what is cropped from a
// picture, such as a "face" or a "digit". `session.change` alters the request and starts a new
// explanation, and `session.tell` shows a notice.

// `answerRows` draws the classifier's probabilities as bars.
import { answerRows } from "./answers.js";
import { playCamera } from "./camera.js";
// `one` finds an element by its selector. `paint` puts pixels on a canvas.
import { messageOf, one, paint, setText } from "./dom.js";
import { RecentFrames } from "./freeze.js";
// `labelOf` gives a target's label: "smiling" for "smiling=yes".
import { labelOf } from "./targets.js";
/** @import { Session } from "./session.js" */

const FRAME_MILLISECONDS = 33; // a camera is no faster
const OFFER_MILLISECONDS = 1000; // offers that changed more often could not be clicked

/**
 * @typedef {object} Reflection What the worker makes of one frame.
 * @property {ImageData[]} images The camera's picture, and the same with the edit.
 * @property {Probabilities[] | null} answers For both pictures. It is null with no face in view.
 * @property {boolean} isEdited
 * @property {number[] | null} centre The x and y of the face that is followed.
 * @property {number | null} odds The target's log-odds without the edit, if they are known.
 * @property {ImageData | null} input The crop that the classifier was given.
 */

/**
 * Resolves to the pixels of a video's present frame. It draws on the canvas only if `VideoFrame`
 * cannot give them, since Chromium holds on to the video frames that a canvas has drawn.
 * @param {HTMLVideoElement} video
 * @param {OffscreenCanvas} canvas
 */
async function pixelsOf(video, canvas) {
  const { videoWidth: width, videoHeight: height } = video;
  const photo = new ImageData(width, height);
  const asRgba = /** @type {const} */ ({ format: "RGBA" });
  let frame;
  try {
    frame = new VideoFrame(video);
    const isUpright = !("rotation" in frame && frame.rotation);
    const isWhole = frame.visibleRect?.width === width;
    if (isUpright && isWhole && frame.allocationSize(asRgba) === photo.data.length) {
      await frame.copyTo(photo.data, asRgba);
      return photo;
    }
  } catch {
    // This browser has no VideoFrame, or none in RGBA.
  } finally {
    frame?.close();
  }
  Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context?.drawImage(video, 0, 0);
  return context?.getImageData(0, 0, width, height);
}

/**
 * Resolves when the next frame is due. A hidden tab gets no animation frames, so it waits there.
 */
const nextFrameTime = () =>
  new Promise((resolve) => {
    if (document.hidden) requestAnimationFrame(resolve);
    else setTimeout(resolve, FRAME_MILLISECONDS);
  });

class Mirror {
  #box = one("#xd-mirror");
  #status = one("#xd-mirror [role=status]");
  #freezeButton = one("#xd-freeze", { type: HTMLButtonElement });
  #video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  #recent = new RecentFrames();
  /** @type {AbortController | null} */
  #camera = null;
  #isFreezing = false;
  #offeredAt = 0;
  #session;
  #local;

  /** @param {Session} session @param {LocalModels} local */
  constructor(session, local) {
    this.#session = session;
    this.#local = local;
    this.#freezeButton.addEventListener("click", () => (this.#isFreezing = true));
  }

  /** Starts the camera, and shows its frames until the visitor freezes or closes the mirror. */
  async open() {
    if (this.#camera) return;
    this.#camera = new AbortController();
    const { signal } = this.#camera;
    const session = this.#session;
    const isFace = session.model.framing === "face";
    this.#reset(isFace);
    session.startMirroring();
    try {
      const constraints = { width: 640, facingMode: isFace ? "user" : "environment" };
      await playCamera(this.#video, constraints, signal, (message) => this.close(message));
      await this.#showFrames(signal);
      await this.#freeze(signal);
    } catch (error) {
      if (!signal.aborted) this.close(messageOf(error));
    }
  }

  /**
   * Ends the mirror, and goes back to the picture from before.
   * @param {string} notice
   */
  close(notice = "") {
    if (!this.#camera) return;
    this.#session.isMirroring = false;
    this.#session.change({});
    this.#session.tell(notice);
  }

  stopCamera() {
    this.#camera?.abort();
    this.#camera = null;
    this.#recent.clear();
  }

  /**
   * Clears what the last use left. A face is shown flipped, as in a real mirror.
   * @param {boolean} isFace
   */
  #reset(isFace) {
    this.#isFreezing = false;
    this.#offeredAt = 0;
    this.#freezeButton.disabled = true;
    this.#box.classList.toggle("xd-flipped", isFace);
    this.#box.dataset.frames = "0";
    for (const canvas of this.#box.querySelectorAll("canvas")) {
      canvas.getContext("2d")?.clearRect(0, 0, canvas.width, canvas.height);
    }
    for (const list of this.#box.querySelectorAll(".xd-answers")) list.replaceChildren();
    setText(this.#status, "Starting the camera…");
  }

  /**
   * Has frame after frame edited and shown, until the visitor asks to freeze.
   * @param {AbortSignal} signal
   */
  async #showFrames(signal) {
    const canvas = new OffscreenCanvas(1, 1);
    for (let isFirst = true; !this.#isFreezing; isFirst = false) {
      const pause = nextFrameTime();
      const photo = await pixelsOf(this.#video, canvas);
      const { model, target, lam, seed, hold } = this.#session.request;
      const asked = { photo, isFirst, model, target, lam, seed, hold };
      const reflection = await this.#local.call("mirror", asked);
      signal.throwIfAborted();
      if (!this.#isFreezing) this.#show(reflection, target);
      await pause;
      signal.throwIfAborted();
    }
  }

  /**
   * Paints both pictures and their answers, and remembers the frame for freezing.
   * @param {Reflection} reflection
   * @param {string[]} target
   */
  #show({ images, answers, isEdited, centre, odds, input }, target) {
    const { model, request } = this.#session;
    this.#box.querySelectorAll("figure").forEach((within, side) => {
      paint(one("canvas", { within, type: HTMLCanvasElement }), images[side]);
      const rows = answers ? answerRows(model, answers[side], target) : [];
      one(".xd-answers", { within }).replaceChildren(...rows);
    });
    const { dataset } = this.#box;
    dataset.frames = `${Number(dataset.frames) + 1}`;
    dataset.edited = `${isEdited}`;
    this.#freezeButton.disabled = !answers || !request.target.length;
    setText(this.#status, answers ? "" : "No face is in view.");
    if (!answers) {
      this.#recent.clear();
      return;
    }
    this.#recent.add({ image: images[0], centre, odds, input }, target);
    this.#updateOffers(answers[0]);
  }

  /**
   * Offers as targets the answers that the classifier does not give for the camera's picture. A
   * chosen target stays on offer, even once the classifier gives that answer.
   * @param {Probabilities} probabilities
   */
  #updateOffers(probabilities) {
    const session = this.#session;
    const { model } = session;
    if (Date.now() - this.#offeredAt < OFFER_MILLISECONDS) return;
    // On the first frame, pick a target that this picture does not have yet.
    if (!this.#offeredAt) session.settleTarget(probabilities);
    this.#offeredAt = Date.now();
    /** @param {string} offer */
    const keepChosen = (offer) => {
      const label = labelOf(model, offer);
      return session.request.target.find((value) => labelOf(model, value) === label) ?? offer;
    };
    // With yes/no labels (`several`), each offer is the opposite of the present answer. With
    // competing classes, the offers are all the classes that a browser can edit toward (`learned`).
    session.offers = model.several
      ? session.offersFor(probabilities).map(keepChosen)
      : model.learned;
    session.notify();
  }

  /**
   * Makes a recent frame the page's picture, which ends the mirror.
   * @param {AbortSignal} signal
   */
  async #freeze(signal) {
    this.#freezeButton.disabled = true;
    setText(this.#status, "Freezing…");
    const { file, face } = await this.#recent.choose(this.#session, this.#local);
    signal.throwIfAborted();
    // The frame replaces any sample picture (`example`). `face` is the number of the face to use,
    // and `align` allows that face to be found and aligned.
    const picture = { upload: { file }, example: "", face, align: true };
    this.#session.change(picture, { keepsTarget: true });
  }
}

/**
 * Connects the mirror's buttons, if this browser can run the models.
 * @param {Session} session
 */
export function mountMirror(session) {
  // The `source` computes explanations. Its `local` runs the networks in the browser, if it can.
  const { local } = session.source;
  if (!local) return;
  const mirror = new Mirror(session, local);
  const button = one("#xd-reflect");
  button.addEventListener("click", () => mirror.open());
  one("#xd-unmirror").addEventListener("click", () => mirror.close());
  addEventListener("pagehide", () => mirror.close());

  session.subscribe(() => {
    const { model, catalogue, isMirroring } = session;
    // The `catalogue` describes the classifiers, and its `site` lists those that run in the
    // browser. The classifier must be one of those, and must take photos, not handwritten digits.
    button.hidden = !catalogue.site?.models[model.name] || model.framing === "digit";
    one("#xd-mirror").hidden = !isMirroring;
    one("#xd-page").classList.toggle("xd-mirroring", isMirroring);
    if (!isMirroring) mirror.stopCamera();
  });
}
