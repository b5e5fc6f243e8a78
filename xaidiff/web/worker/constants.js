import { fail } from "./errors.js";

/** Python's constants, as `config.module.NAME`. They come from `constants` in `web/graphs.py`. */
export const config = /** @type {Constants} */ ({});

/**
 * Fills `config`. Reading a constant that Python has dropped is then an error, and never gives NaN.
 * @param {Partial<Constants>} constants
 */
export function useConstants(constants) {
  /** @type {ProxyHandler<Record<string, unknown>>} */
  const strict = {
    get: (values, name) => values[String(name)] ?? fail(`Python has no constant ${String(name)}.`),
  };
  for (const [module, values] of Object.entries(constants)) {
    Object.assign(config, { [module]: new Proxy({ ...values }, strict) });
  }
}
