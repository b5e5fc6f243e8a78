// Downloads the models and libraries of the static web page (the "site") that this Web Worker
// belongs to, and reports the progress. A download that fails or stalls ends in an error that the
// page can show, and can be tried again.
//
// Paths are relative to the site's root, the folder above these scripts. The site's ".bin" files
// are gzipped by `xaidiff/web/packages.py`. This file is not a port of any Python module.

// `fail(message)` throws an error whose message the page shows.
import { fail } from "./errors.js";

const STALL_SECONDS = 30;

/** The bytes of the downloads that are under way. @type {Progress} */
const progress = { done: 0, total: 0 };

/** @type {((progress: Progress) => void) | undefined} */
let onProgress;

/** How often each path has failed. @type {Map<string, number>} */
const failures = new Map();

let lastByteTime = 0;

/** @param {string} path From the site's root. */
export const urlOf = (path) => new URL(`../${path}`, import.meta.url);

/**
 * @param {typeof onProgress} listener It is called with `done === total` when all downloads have
 *   ended.
 */
export function listenToDownloads(listener) {
  onProgress = listener;
}

/**
 * Adds bytes to the progress and reports it. Once all have arrived, it starts again from 0.
 * @param {number} done
 * @param {number} total
 */
function addToProgress(done, total) {
  progress.done += done;
  progress.total += total;
  onProgress?.({ ...progress });
  if (progress.done === progress.total) Object.assign(progress, { done: 0, total: 0 });
}

/**
 * Counts a failure of this path, and throws the error that the visitor will see.
 * @param {string} path
 * @param {string} cause
 */
function failDownload(path, cause) {
  failures.set(path, (failures.get(path) ?? 0) + 1);
  return fail(
    `The file ${path} could not be loaded: ${cause}. Check the connection, and try again.`,
  );
}

/**
 * Waits for `work`, and fails if no byte arrives for `STALL_SECONDS`.
 *
 * A byte of any download restarts the wait. A browser opens only a few connections to a server, so
 * on a slow line a healthy download can wait far longer for its turn.
 * @template T
 * @param {string} path
 * @param {Promise<T>} work
 * @returns {Promise<T>}
 */
export async function unlessStalled(path, work) {
  const start = performance.now();
  let timer;
  /** @type {Promise<void>} */
  const stall = new Promise((resolve) => {
    timer = setInterval(() => {
      const silence = performance.now() - Math.max(start, lastByteTime);
      if (silence >= 1000 * STALL_SECONDS) resolve();
    }, 250);
  });
  const timedOut = () => failDownload(path, `nothing arrived for ${STALL_SECONDS} seconds`);
  try {
    return await Promise.race([work, stall.then(timedOut)]);
  } finally {
    clearInterval(timer);
  }
}

/**
 * Fetches a file as a Blob, and calls `onBytes` with the size of each chunk.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(count: number) => void} onBytes
 */
async function readFile(path, signal, onBytes) {
  /** @param {string} cause */
  const failing = (cause) => () => failDownload(path, cause);
  // After a failure, the browser's cache may hold a damaged copy of the file.
  const cache = failures.has(path) ? "reload" : "default";
  const response = await fetch(urlOf(path), { signal, cache }).catch(
    failing("the server could not be reached"),
  );
  if (!response.ok || !response.body) {
    return failDownload(path, `the server answered with status ${response.status}`);
  }
  const reader = response.body.getReader();
  const chunks = [];
  while (true) {
    const { done, value } = await reader.read().catch(failing("the download was cut off"));
    if (done) return new Blob(chunks);
    lastByteTime = performance.now();
    chunks.push(value);
    onBytes(value.length);
  }
}

/**
 * Resolves to a file's content.
 * @param {string} path
 * @param {(count: number) => void} onBytes
 */
export async function download(path, onBytes = () => {}) {
  const controller = new AbortController();
  try {
    return await unlessStalled(path, readFile(path, controller.signal, onBytes));
  } catch (error) {
    controller.abort(); // frees the connection for the next try
    throw error;
  }
}

/**
 * Resolves to the bytes of a gzipped file.
 * @param {string} path
 * @param {number} [size] Of the gzipped file. If it is given, the progress includes this download.
 */
export async function downloadPacked(path, size = 0) {
  let left = size;
  /** @param {number} count */
  function advance(count) {
    const step = Math.min(left, count);
    left -= step;
    if (step) addToProgress(step, 0);
  }

  if (size) addToProgress(0, size);
  // At the end, bytes that never arrived are counted as done, so that the progress also reaches its
  // total after a failure.
  const packed = await download(path, advance).finally(() => advance(left));
  const unpacking = packed.stream().pipeThrough(new DecompressionStream("gzip"));
  const buffer = await new Response(unpacking).arrayBuffer().catch((error) => {
    if (error instanceof RangeError) throw error; // out of memory
    return failDownload(path, "it arrived incomplete");
  });
  return new Uint8Array(buffer);
}

/**
 * Resolves to a script's exports.
 * @param {string} path
 * @returns {Promise<any>}
 */
export function importScript(path) {
  const url = urlOf(path);
  // A browser remembers a failed import by its address, and would never ask the server again.
  if (failures.has(path)) url.search = `?retry=${failures.get(path)}`;
  const importing = import(url.href).catch(() => failDownload(path, "the download failed"));
  return unlessStalled(path, importing);
}
