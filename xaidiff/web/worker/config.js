// The tuning constants of the Python code, such as thresholds and step counts, so that the scripts
// which repeat its loops use the same numbers.
//
// `xaidiff/web/config.py` gathers them, and they arrive with the page's first message. A group is
// mostly one Python dataclass, where each field is explained: `config.pruning.max_parts` is
// `PRUNING.max_parts` in `xaidiff/methods/pruning.py`.
import { fail } from "./errors.js";

/** It is empty until `useConfig` is called, so read it inside functions only. */
export const config = /** @type {Config} */ ({});

/**
 * Fills `config`. Reading a field that Python does not have is then an error, and never gives NaN.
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
