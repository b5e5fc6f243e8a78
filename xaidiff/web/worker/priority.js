// Lets urgent work go ahead of background work. Urgent is redrawing a face while the visitor drags
// a slider. In the background is the rest of an explanation whose first result is on the page.
//
// `worker.js` marks the first with `urgently`, and `model.js` calls `giveWay` before each step of
// the second. Python has no counterpart of this file.

// Milliseconds for which other work still waits. A drag's next step comes within them, and would
// otherwise find a long graph running.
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
