// Lets urgent work go ahead of background work, in the Web Worker that explains an image
// classifier. The urgent work is to redraw an edited face while the visitor drags a slider, such as
// the one for a smile. The background work begins once the web page shows a first edit of the photo
// that changes the classifier's answer. It computes the rest, such as weaker and stronger edits.
//
// `worker.js` wraps urgent work in `urgently`, and `model.js` calls `giveWay` before each step of
// background work. The project's Python package has no counterpart of this file.

// Background work waits for this many more milliseconds after urgent work has ended. During a drag,
// the next redraw is asked for within this time. It would otherwise have to wait for a slow
// background computation that had just begun.
const LINGER = 150;

/** @type {Set<Promise<unknown>>} */
const urgent = new Set();

/**
 * Waits for `work`, and keeps background work waiting meanwhile.
 * @template T
 * @param {Promise<T>} work
 */
export function urgently(work) {
  const linger = () => new Promise((resolve) => setTimeout(resolve, LINGER));
  /** @type {Promise<unknown>} */
  const ended = work.then(linger, linger).then(() => urgent.delete(ended));
  urgent.add(ended);
  return work;
}

/** Resolves once nothing is urgent. */
export async function giveWay() {
  while (urgent.size) await Promise.all(urgent);
}
