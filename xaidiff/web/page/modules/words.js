// Puts a result into words, from the table in `utils/words.json`. The page and the worker both use this.

/** @type {WordTable} */
export let table;

/** @param {WordTable} given */
export function use(given) {
  table = given;
}

/** @param {string} text @param {Record<string, unknown>} values */
const filled = (text, values) => text.replace(/\{(\w+)\}/g, (_, name) => `${values[name]}`);

/** @param {string} code @param {Record<string, unknown>} values */
export const note = (code, values = {}) => filled(table.notes[code].text, values);

/** @param {string} name @param {Record<string, unknown>} values */
export const phrase = (name, values) => filled(table.phrases[name], values);

/**
 * Formats a probability. It never rounds to a certainty that the classifier does not have.
 * @param {number} p
 */
export function percent(p) {
  if (p <= 0 || p >= 1) return `${100 * p}%`;
  return `${(100 * Math.min(0.999, Math.max(0.001, p))).toFixed(1)}%`;
}

/** @param {number} value @param {number} digits */
export const signed = (value, digits) => `${value < 0 ? "" : "+"}${value.toFixed(digits)}`;

/**
 * Reads targets as a link writes them: "smiling=yes", or a class's name.
 * @param {string[]} values
 * @param {string[]} labels
 * @returns {Target}
 */
export function parse(values, labels) {
  const pairs = values.map((value) => {
    if (labels.includes(value)) return [value, true];
    return [value.replace(/=(yes|no)$/, ""), !value.endsWith("=no")];
  });
  return Object.fromEntries(pairs);
}

/** @param {Target} target @param {boolean} multilabel */
export function describe(target, multilabel) {
  const parts = Object.entries(target).map(([label, isWanted]) => {
    if (multilabel) return `${label}: ${isWanted ? "yes" : "no"}`;
    return isWanted ? label : `not ${label}`;
  });
  return parts.join(", ");
}

/**
 * Returns the yes-or-no answers for these labels, such as "smiling: no".
 * @param {string[]} labels
 * @param {Probabilities} p
 */
export const answers = (labels, p) =>
  describe(Object.fromEntries(labels.map((label) => [label, p[label] > 0.5])), true);

/** @param {Probabilities} p */
export const topClass = (p) => Object.keys(p).reduce((a, b) => (p[b] > p[a] ? b : a));

/**
 * Returns the classifier's answer about the target's labels.
 * @param {ResultRecord} record
 * @param {Example} example
 */
export const says = ({ multilabel, settings }, { probabilities }) =>
  multilabel ? answers(Object.keys(settings.target), probabilities) : topClass(probabilities);

/**
 * @param {string} kind
 * @param {string} why Which of this verdict's reasons applies.
 * @param {{survived?: number} & Record<string, unknown>} values
 * @returns {Verdict}
 */
export function verdict(kind, why = "why", values = {}) {
  const entry = table.verdicts[kind];
  const reason = `${entry.title}: ${filled(entry[why], values)}`;
  return { genuine: kind === "genuine", reason, kind, survived: values.survived ?? null };
}

/**
 * Returns sentences on which other labels changed, and on how the example was found.
 * @param {ResultRecord} record
 * @param {Kind} kind
 */
export function remarks(record, kind) {
  const { also_changed, probabilities } = record[kind];
  const way = record.why?.[kind]?.found_by;
  const sentences = [];
  if (also_changed.length) {
    sentences.push(phrase("also_changed", { labels: answers(also_changed, probabilities) }));
  }
  if (way) sentences.push(phrase("found_by", { way: table.found_by[way] ?? way }));
  return sentences;
}

/**
 * Lists each changed feature of a face, with its amount and the log-odds that it earned.
 * @param {FeatureChange[]} changes
 */
export function earnings(changes) {
  const parts = changes.map(({ feature, amount, log_odds }) =>
    phrase("change", { feature, amount: signed(amount, 2), log_odds: signed(log_odds, 1) }),
  );
  return parts.join(", ");
}

/**
 * Returns closeness, validity and fidelity, and then the checks if the example had any.
 * @param {ResultRecord} record
 * @param {Example} example
 * @returns {Measure[]}
 */
export function measures({ settings }, { closeness, validity, fidelity, fidelity_rise, verdict }) {
  const labels = Object.keys(settings.target).length;
  const rise = signed(Math.round(100 * fidelity_rise) / 100 || 0, 2);

  /** @param {string} name @param {string} value @param {string} unit */
  function measure(name, value, unit) {
    const { title, gloss, hint, [unit]: text } = table.metrics[name];
    return { name, title, gloss, hint, value, unit: filled(text, { labels, rise }) };
  }

  const found = [
    measure("closeness", closeness.toFixed(1), settings.distance === "l2" ? "unit_l2" : "unit"),
    measure("validity", percent(validity), labels > 1 ? "unit_mean" : "unit"),
    measure("fidelity", fidelity.toFixed(2), verdict ? "unit_rise" : "unit"),
  ];
  const survived = verdict?.survived ?? null;
  if (survived !== null) {
    const count = filled(table.metrics.checks.value, { survived, checks: table.checks });
    found.push(measure("checks", count, "unit"));
  }
  return found;
}

/**
 * Returns one line with the settings that gave a result.
 * @param {ResultRecord} record
 * @param {boolean} locked Whether the painted region is the one that may not change.
 */
export function caption({ settings, multilabel, original, why, mask }, locked) {
  const { target, lam, seed, method, steps, distance, hold_others } = settings;
  const labelCount = Object.keys(original.probabilities).length;
  const hasOtherLabels = multilabel && labelCount > Object.keys(target).length;
  const isDiffusion = !["features", "editor", undefined].includes(why?.counterfactual?.found_by);
  const parts = [
    `Target: ${describe(target, multilabel)}`,
    `λ = ${lam}`,
    `seed ${seed}`,
    `${method} method`,
    isDiffusion && `${steps} steps`,
    distance === "l2" && "L2 distance",
    hasOtherLabels && `other labels ${hold_others ? "held" : "free"}`,
    mask && (locked ? "painted region locked" : "only the painted region may change"),
  ];
  return parts.filter(Boolean).join("  ·  ");
}
