// Caches in memory for results that take long to work out, such as those of a neural network. They
// are like Python's `functools.cache`. They hold promises, so two callers that ask at the same time
// share one computation.

/**
 * Returns a function (key, work) that calls `work` only the first time that it gets a key, and
 * returns the same result after that. Work that fails is not remembered.
 * @param {number} capacity How many keys it holds. The one unused for longest is forgotten first.
 * @returns {Memoiser}
 */
export function memoiser(capacity = Infinity) {
  /** @type {Map<unknown, Promise<any>>} */
  const results = new Map();
  return (key, work) => {
    const result = results.get(key) ?? work();
    // A Map keeps the order of insertion, so this makes the key the newest.
    results.delete(key);
    results.set(key, result);
    if (results.size > capacity) results.delete(results.keys().next().value);
    return result.catch((error) => {
      if (results.get(key) === result) results.delete(key);
      throw error;
    });
  };
}

/**
 * Returns a function of a picture that remembers its results until the picture is
 * garbage-collected. A picture is a `Tensor` (a Float32Array), and is recognised by its identity.
 * @template T
 * @param {(picture: Tensor) => T} work
 * @returns {(picture: Tensor) => T}
 */
export function memoisePerPicture(work) {
  const results = new WeakMap();
  return (picture) => {
    if (!results.has(picture)) results.set(picture, work(picture));
    return results.get(picture);
  };
}
