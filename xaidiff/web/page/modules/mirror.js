// The live mirror: the camera's picture beside its counterfactual. No frame leaves this browser.
import { answerRows } from "./answers.js";
import { playCamera } from "./camera.js";
import { messageOf, one, paint, setText } from "./dom.js";
import { RecentFrames } from "./freeze.js";
import { labelOf } from "./targets.js";
/** @import { Session } from "./session.js" */

const FRAME_MILLISECONDS = 33; // a camera is no faster
const OFFER_MILLISECONDS = 1000; // targets that changed more often could not be clicked

/**
 * @typedef {object} Reflection What the worker makes of one frame.
 * @property {ImageData[]} images The camera's picture, and the same with the edit.
 * @property {Probabilities[] | null} answers For both pictures. It is null with no face in view.
 * @property {boolean} isEdited
 * @property {number[] | null} centre
 * @property {number | null} odds
 * @property {ImageData | null} input
 */

/**
 * Chromium keeps the video frames that a canvas has drawn, so a canvas is only the second choice.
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

/** A hidden tab gets no animation frames, so the mirror rests there. */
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

  async open() {
    if (this.#camera) return;
    const { signal } = (this.#camera = new AbortController());
    const session = this.#session;
    const isFace = session.model.framing === "face";
    this.#reset(isFace);
    session.startMirroring();
    try {
      const constraints = { width: 640, facingMode: isFace ? "user" : "environment" };
      await playCamera(this.#video, constraints, signal, (message) => this.close(message));
      await this.#reflect(signal);
      await this.#freeze(signal);
    } catch (error) {
      if (!signal.aborted) this.close(messageOf(error));
    }
  }

  /** Goes back to the picture from before. @param {string} notice */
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

  /** @param {boolean} isFace */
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

  /** @param {AbortSignal} signal */
  async #reflect(signal) {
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

  /** @param {Reflection} reflection @param {string[]} target */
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
    if (!answers) return this.#recent.clear();
    this.#recent.add({ image: images[0], centre, odds, input }, target);
    this.#offer(answers[0]);
  }

  /**
   * A chosen target stays as it is, and the others offer what the camera's picture lacks.
   * @param {Probabilities} p
   */
  #offer(p) {
    const session = this.#session;
    const { model } = session;
    if (Date.now() - this.#offeredAt < OFFER_MILLISECONDS) return;
    if (!this.#offeredAt) session.settleTarget(p);
    this.#offeredAt = Date.now();
    /** @param {string} offer */
    const chosenOr = (offer) =>
      session.request.target.find((v) => labelOf(model, v) === labelOf(model, offer)) ?? offer;
    session.offers = model.several ? session.offersFor(p).map(chosenOr) : model.learned;
    session.notify();
  }

  /** @param {AbortSignal} signal */
  async #freeze(signal) {
    this.#freezeButton.disabled = true;
    setText(this.#status, "Freezing…");
    const { file, face } = await this.#recent.choose(this.#session, this.#local);
    signal.throwIfAborted();
    const picture = { upload: { file }, example: "", face, align: true };
    this.#session.change(picture, { keepsTarget: true });
  }
}

/** @param {Session} session */
export function mountMirror(session) {
  const { local } = session.source;
  if (!local) return;
  const mirror = new Mirror(session, local);
  const button = one("#xd-reflect");
  button.addEventListener("click", () => mirror.open());
  one("#xd-unmirror").addEventListener("click", () => mirror.close());
  addEventListener("pagehide", () => mirror.close());

  session.subscribe(() => {
    const { model, catalogue, isMirroring } = session;
    button.hidden = !catalogue.site?.models[model.name] || model.framing === "digit";
    one("#xd-mirror").hidden = !isMirroring;
    one("#xd-page").classList.toggle("xd-mirroring", isMirroring);
    if (!isMirroring) mirror.stopCamera();
  });
}
