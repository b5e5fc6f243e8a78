import { fail } from "./errors.js";

/** Python's constants, as `C.module.NAME`. They come from `constants` in `_site/graphs.py`. */
export const C = /** @type {Constants} */ ({});

/**
 * Fills `C`. Reading a constant that Python has dropped is then an error, and never gives NaN.
 * @param {Partial<Constants>} constants
 */
export function useConstants(constants) {
  /** @type {ProxyHandler<Record<string, unknown>>} */
  const strict = {
    get: (values, name) => values[String(name)] ?? fail(`Python has no constant ${String(name)}.`),
  };
  for (const [module, values] of Object.entries(constants)) {
    Object.assign(C, { [module]: new Proxy({ ...values }, strict) });
  }
}
