// Lets the page call the models that run in this browser, in a Web Worker (`web/worker/worker.js`).
// The models are image classifiers, and the networks that edit a picture to change their answers.
// The page uses them when it is a static site with no server, and for its live camera view.
//
// This module turns the worker's messages into promises. The worker starts at the first call.
// - The page sends `{id, action, value}` to call the worker's function `action` with the argument
//   `value`. It sends `{id}` alone to cancel that call.
// - The worker answers with any number of `{id, message}`, which are progress reports and partial
//   results (`RunMessage`), and then with `{id, result}` or `{id, error}`.
// - At any time it may send `{loading}`, with the progress of a model's download.
//
// The catalogue is the page's configuration, written by the xaidiff Python package. The worker gets
// three parts of it: the models' files (`site`), the wording of the messages for the user
// (`words`), and the values of λ at which to edit a picture (`lams`). λ runs from 0 (stay close to
// the picture) to 1 (convince the classifier).

const NEEDED_APIS = ["WebAssembly", "Worker", "OffscreenCanvas", "DecompressionStream"];
// The smallest module that is valid only where WebAssembly has SIMD.
const SIMD_MODULE = Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 0, 1, 123);
const NOT_STARTED = "The models' scripts could not be loaded. Check the connection, and try again.";

/**
 * @typedef {object} Call A call that waits for the worker's answer.
 * @property {(result: unknown) => void} resolve
 * @property {(error: Error) => void} reject
 * @property {((message: RunMessage) => void) | undefined} onMessage
 */

/**
 * Returns the interface to the worker, or null if this browser cannot run the models.
 * @param {string} root The URL of the folder that holds `runtime/` and `models/`.
 * @param {Catalogue} catalogue
 * @returns {LocalModels | null}
 */
export function localModels(root, { site, words, lams }) {
  if (!NEEDED_APIS.every((name) => name in window) || !WebAssembly.validate(SIMD_MODULE))
    return null;
  /** @type {Map<number, Call>} */
  const calls = new Map();
  /** @type {Worker | null} */
  let worker = null;
  let lastId = 0;

  /** Starts a worker. If it fails, so do all open calls, and the next call starts another. */
  function start() {
    const started = new Worker(new URL("runtime/worker.js", root), { type: "module" });
    started.onmessage = ({ data: { id, loading, message, error, result } }) => {
      const call = calls.get(id);
      if (loading) models.onLoading(loading);
      else if (message) call?.onMessage?.(message);
      else if (error) call?.reject(new Error(error));
      else call?.resolve(result);
    };
    started.onerror = () => {
      for (const { reject } of calls.values()) reject(new Error(NOT_STARTED));
      started.terminate();
      worker = null;
    };
    started.postMessage({ action: "start", value: { ...site, words, lams } });
    return started;
  }

  /** @type {LocalModels} */
  const models = {
    onLoading() {},
    async call(action, value, signal, onMessage) {
      worker ??= start();
      const id = ++lastId;
      const cancel = () => worker?.postMessage({ id });
      worker.postMessage({ id, action, value });
      signal?.addEventListener("abort", cancel);
      try {
        return await new Promise((resolve, reject) =>
          calls.set(id, { resolve, reject, onMessage }),
        );
      } finally {
        calls.delete(id);
        signal?.removeEventListener("abort", cancel);
      }
    },
  };
  return models;
}
