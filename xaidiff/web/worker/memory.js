// Caches of results that take long to work out.

/**
 * Returns a function that does its `work` once for each key. Work that fails is not remembered.
 * @param {number} capacity How many keys it holds. The one unused for longest is forgotten first.
 * @returns {Memory}
 */
export function memory(capacity = Infinity) {
  /** @type {Map<unknown, Promise<any>>} */
  const known = new Map();
  return (key, work) => {
    const result = known.get(key) ?? work();
    // A Map keeps the order of insertion, so this makes the key the newest.
    known.delete(key);
    known.set(key, result);
    if (known.size > capacity) known.delete(known.keys().next().value);
    return result.catch((error) => {
      if (known.get(key) === result) known.delete(key);
      throw error;
    });
  };
}

/**
 * Returns a function of a picture that remembers its results for as long as the picture lives.
 * @template T
 * @param {(picture: Tensor) => T} work
 * @returns {(picture: Tensor) => T}
 */
export function perPicture(work) {
  const known = new WeakMap();
  return (picture) => {
    if (!known.has(picture)) known.set(picture, work(picture));
    return known.get(picture);
  };
}
