// Gives xaidiff's web page access to the visitor's camera, and runs the dialog in which a single
// photo is taken. That photo becomes the picture on which the classifier is explained.
//
// The live camera view, which edits the video as it plays (`mirror.js`), uses `playCamera` too.
// Whoever starts the camera stops it by aborting a signal, and every failure becomes a message that
// the visitor can act on.
//
// `page.js` calls `mountCamera` once. The `Session` holds the page's state, and `session.tell`
// shows a notice. `takePhoto` makes a file the picture to explain.

// `one` finds an element by its selector.
import { messageOf, one } from "./dom.js";
import { takePhoto } from "./pictures.js";
/** @import { Session } from "./session.js" */

const INSECURE =
  "A browser lends its camera only to a page on HTTPS or localhost. Upload a picture instead.";
const REFUSED = "The camera was refused: allow it for this page, or upload a picture.";
const MISSING = "The camera is missing or in use: free it, or upload a picture.";
const ENDED = "The camera has stopped. It may have been unplugged, or taken by another program.";

/**
 * Plays the camera in a video element, until the signal aborts. Resolves once there is a picture.
 * @param {HTMLVideoElement} video
 * @param {MediaTrackConstraints} constraints
 * @param {AbortSignal} signal
 * @param {(message: string) => void} onEnded It is called if the camera ends by itself.
 */
export async function playCamera(video, constraints, signal, onEnded) {
  if (!navigator.mediaDevices) throw new Error(INSECURE);
  const stream = await navigator.mediaDevices
    .getUserMedia({ video: constraints })
    .catch((error) => {
      throw new Error(error.name === "NotAllowedError" ? REFUSED : MISSING);
    });
  const stop = () => stream.getTracks().forEach((track) => track.stop());
  if (signal.aborted) stop(); // it was cancelled while the browser asked for permission
  signal.throwIfAborted();
  signal.addEventListener("abort", () => {
    stop();
    video.srcObject = null;
  });
  stream.getTracks()[0].addEventListener("ended", () => onEnded(ENDED), { signal });
  video.srcObject = stream;
  await video.play();
}

/**
 * Resolves to a PNG file of a video's present frame, or of some pixels.
 * @param {HTMLVideoElement | ImageData} picture
 * @param {string} name
 */
export async function fileOf(picture, name) {
  const bitmap = await createImageBitmap(picture);
  const canvas = new OffscreenCanvas(bitmap.width, bitmap.height);
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
  bitmap.close();
  return new File([await canvas.convertToBlob()], name);
}

/**
 * Connects the camera's button, and the dialog with its preview and its shutter.
 * @param {Session} session
 */
export function mountCamera(session) {
  const dialog = one("#xd-camera-dialog", { type: HTMLDialogElement });
  const video = one("video", { within: dialog, type: HTMLVideoElement });
  const shutter = one("#xd-shutter", { type: HTMLButtonElement });
  let camera = new AbortController();

  /**
   * Closes the dialog, and tells the visitor why.
   * @param {string} message
   */
  function fail(message) {
    dialog.close();
    session.tell(message);
  }

  async function open() {
    camera.abort();
    camera = new AbortController();
    const { signal } = camera;
    shutter.disabled = true;
    dialog.showModal();
    try {
      await playCamera(video, { width: 1280 }, signal, fail);
      shutter.disabled = false;
      shutter.focus();
    } catch (error) {
      if (!signal.aborted) fail(messageOf(error));
    }
  }

  one("#xd-camera").addEventListener("click", open);
  one("#xd-cancel").addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => {
    if (!dialog.open) camera.abort(); // the event comes late, and it may have been opened again
  });
  addEventListener("pagehide", () => dialog.close());
  shutter.addEventListener("click", async () => {
    shutter.disabled = true;
    const file = await fileOf(video, "camera.png");
    dialog.close();
    takePhoto(session, file);
  });
}
