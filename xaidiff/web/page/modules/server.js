// The page's source of results when a server runs it: the Gradio app of `xaidiff app`.
//
// A `Source` (see `types.d.ts`) is all that the page needs to classify a picture and to explain the
// classifier on it, which means editing the picture until the classifier's answer changes.
//
// This source forwards each call to a route of `app/page.py`, through Gradio's HTTP API. Short
// calls are plain POST requests. An explanation waits in Gradio's queue, and streams its progress
// and its results back as server-sent events. One of those messages has a token, the name under
// which the server keeps the results for downloads.
//
// A request is the visitor's settings: the classifier, the picture and the wanted answer. The
// catalogue is the server's description of its classifiers and limits. Only the live camera view,
// called the mirror, runs networks in the browser (`local`), and `catalogue.site` describes their
// files. When the page is published as static files, with no server, its source is in `stored.js`.

// `one` finds an element by its selector. `bytesOf` decodes a data URL.
import { bytesOf, one } from "./dom.js";
import { localModels } from "./local.js";

const LOST = "The connection to the server was lost. Your picture is still here.";
const BUSY = "The server is busy. Try again in a moment.";
const REFUSED = "The request failed: the server refused it.";

/**
 * Returns the app's URL. Behind a proxy, the server does not know its own scheme or host.
 * Embedded in another page, the app is wherever Gradio got its config from.
 */
function appAddress() {
  const config = window.gradio_config;
  const embeddedFrom = one("#xd-page").closest("gradio-app")?.getAttribute("src");
  let url;
  if (config) {
    const { pathname } = new URL(config.root, location.href);
    url = new URL(pathname, location.href);
  } else if (embeddedFrom) {
    url = new URL(embeddedFrom, location.href);
  } else {
    const fetched = performance.getEntriesByType("resource");
    const configRequest = fetched.findLast(({ name }) => /\/config(\?|$)/.test(name));
    url = new URL(".", configRequest?.name);
  }
  return url.origin + url.pathname.replace(/\/?$/, "/");
}

/**
 * Resolves to the headers that say whose GPU quota a call uses. They exist only on ZeroGPU, the
 * shared GPUs of Hugging Face Spaces, where the outer page hands them to the app's iframe.
 * @returns {Promise<Record<string, string>>}
 */
async function quotaHeaders() {
  if (!window.supports_zerogpu_headers) return {};
  const { port1, port2 } = new MessageChannel();
  parent.postMessage("zerogpu-headers", "https://huggingface.co", [port2]);
  return new Promise((resolve) => (port1.onmessage = ({ data }) => resolve(data)));
}

/**
 * Passes on the messages of a queued call, until the last one or until the signal aborts.
 * @param {string} address
 * @param {AbortSignal} signal
 * @param {(message: RunMessage) => void} onMessage
 */
function listen(address, signal, onMessage) {
  const stream = new EventSource(address);
  const ended = new Promise((resolve, reject) => {
    stream.addEventListener("open", () => {
      if (signal.aborted) resolve(null);
      else signal.addEventListener("abort", resolve);
    });
    stream.addEventListener("error", () => reject(new Error(LOST)));
    stream.addEventListener("generating", ({ data }) => {
      const [message] = JSON.parse(data);
      onMessage(message);
      if (message.done) resolve(null);
    });
  });
  return ended.finally(() => stream.close());
}

/**
 * Returns the source that asks the server.
 * @param {Catalogue} catalogue
 * @returns {Source}
 */
export function serverSource(catalogue) {
  const root = appAddress();
  const isEmbedded = !window.gradio_config;
  const tooLarge = `The picture is larger than ${catalogue.megabytes} MB.`;
  /** @type {Record<number, string>} The message for each HTTP status. */
  const causes = { 413: tooLarge, 502: LOST, 503: BUSY, 504: LOST };
  /**
   * Maps the token of a result that the server has dropped to the token of the recomputed result.
   * @type {Map<string, string>}
   */
  const renewed = new Map();

  /**
   * Posts to Gradio's API, and resolves to the JSON answer. Its errors are fit to show.
   * @param {string} route
   * @param {RequestInit} options
   */
  async function post(route, options) {
    const lost = () => Promise.reject(new Error(LOST));
    const address = `${root}gradio_api/${route}`;
    const response = await fetch(address, { method: "POST", ...options }).catch(lost);
    if (!response.ok) throw new Error(causes[response.status] ?? REFUSED);
    return response.json().catch(lost);
  }

  /**
   * Returns the options of a POST request that carries a route's arguments.
   * @param {unknown[]} data
   * @param {Record<string, string>} headers
   */
  const asJson = (data, headers = {}) => ({
    headers: { "Content-Type": "application/json", ...headers },
    body: JSON.stringify({ data }),
  });

  /**
   * Calls a route that does not wait in the queue, and resolves to its answer.
   * @param {string} name
   * @param {unknown[]} data
   * @param {AbortSignal} signal
   */
  async function call(name, data, signal) {
    const response = await post(`run/${name}`, { ...asJson(data), signal });
    const [answer] = response.data;
    if (answer.error) throw new Error(answer.error);
    return answer;
  }

  /** @type {Source["explain"]} */
  async function explain(request, signal, onMessage) {
    const headers = await quotaHeaders();
    signal.throwIfAborted();
    // Only closing its stream stops queued work, so a cancelled request still opens one.
    const { event_id } = await post("call/stream", asJson([request], headers));
    await listen(`${root}gradio_api/call/stream/${event_id}`, signal, onMessage);
  }

  /** @type {Source["download"]} */
  async function download(request, { token }, kind, signal) {
    const ask = () => call("download", [request, renewed.get(token) ?? token, kind], signal);
    let { content } = await ask();
    if (!content) {
      // The server keeps few results, so one that it has dropped is computed again. `kind` says
      // which file is wanted.
      await explain(request, signal, (message) => {
        if (message.token) renewed.set(token, message.token);
      });
      ({ content } = await ask());
    }
    if (!content) throw new Error(BUSY);
    return content;
  }

  return {
    isApp: true, // the page has a server
    isEmbedded,
    local: catalogue.site && !isEmbedded ? localModels(`${root}mirror/`, catalogue) : null,
    // A PNG of all the result's images, a ZIP of its files, and a GIF of ever larger edits.
    downloads: ["figure", "archive", "animation"],
    address: () => root,
    // The server can run all its classifiers on any sample picture ("example") or upload. So it
    // lists no wanted answers ("targets") whose results were computed beforehand.
    canRun: () => true,
    hasExample: () => true,
    hasUpload: () => true,
    storedTargets: () => [],
    async upload(file, signal) {
      const body = new FormData();
      body.append("files", file, file.name);
      const [path] = await post("upload", { body, signal });
      return path;
    },
    // Classifies the picture.
    look: (request, signal) => call("look", [request], signal),
    // Fetches a precomputed result (a "frame") of the slow diffusion sampler of Vaeth et al.
    // (2024), "Generative Example-Based Explanations".
    paperResult: async (request, signal) => (await call("paper_result", [request], signal)).frame,
    // Fetches the range of each named edit of this face, such as a smile.
    limits: async (request, signal) => (await call("limits", [request], signal)).limits,
    // Draws and classifies such edits. `style` chooses one of three looks for things such as
    // eyeglasses, and `isQuick` trades a little precision for speed.
    async draw(request, { edits, style, isQuick }, signal) {
      const { logOdds, picture } = await call("draw", [request, edits, style, isQuick], signal);
      return { logOdds, picture: await createImageBitmap(new Blob([bytesOf(picture)])) };
    },
    explain,
    download,
    // Makes a classifier from labels that the visitor has typed, which the model's `name` holds.
    typedLabels: {
      status: (signal) => call("labels_status", [], signal),
      prepare: (name, signal) => call("prepare_labels", [{ model: name }], signal),
    },
  };
}
