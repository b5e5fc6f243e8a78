// The tuning constants of the Python code, such as thresholds and step counts, for the scripts that
// explain an image classifier in a browser. Those scripts repeat some loops of the Python code, and
// must use the same numbers.
//
// `xaidiff/web/config.py` gathers them, and the web page sends them to this Web Worker in its first
// message. They come in groups. Most groups are one Python dataclass, which explains each field.
// For instance, `config.pruning.max_parts` is `PRUNING.max_parts` in `xaidiff/methods/pruning.py`.
import { fail } from "./errors.js";

/**
 * The constants, by group. It is empty until `useConfig` is called, so read it only inside
 * functions.
 */
export const config = /** @type {Config} */ ({});

/**
 * Fills `config`. Reading a field that Python does not have then throws an error, where it would
 * otherwise turn a calculation into NaN.
 * @param {Partial<Config>} groups
 */
export function useConfig(groups) {
  for (const [group, fields] of Object.entries(groups)) {
    /** @type {ProxyHandler<Record<string, unknown>>} */
    const strictReading = {
      get(values, key) {
        const name = String(key);
        return values[name] ?? fail(`Python's config has no ${group}.${name}.`);
      },
    };
    Object.assign(config, { [group]: new Proxy({ ...fields }, strictReading) });
  }
}
