// Puts xaidiff's results into words. The texts are templates in `utils/words.json`, which Python
// reads too, so Python and the page use the same wording. The page, and the Web Worker that runs
// the networks in the browser, must each call `use` with that table first.
//
// xaidiff explains a classifier by editing a picture toward a target: the answers (predictions)
// that the user wants, as a map from label to true or false. With `multilabel`, labels are
// independent yes/no questions, and otherwise they are competing classes. A `ResultRecord` is one
// explanation. It has an `Example` for each `Kind` of image, such as the original or the edited
// "counterfactual". An example has:
// - closeness: its distance in grey levels from the original;
// - validity: the probability of the answer that it aims at;
// - fidelity: its bits per dimension under a diffusion model, where lower is more realistic;
// - a verdict: whether its answer survives checks such as blur and JPEG, which makes it "genuine".
//
// `record.why` says how each image was found. λ (`lam`) runs from 0 (stay close to the picture) to
// 1 (convince the classifier).

/** @type {WordTable} */
export let table;

/**
 * Sets the table of texts. It must be called before anything that reads the table.
 * @param {WordTable} wordTable
 */
export function use(wordTable) {
  table = wordTable;
}

/**
 * Replaces each {name} in a text with that value.
 * @param {string} text
 * @param {Record<string, unknown>} values
 */
const fillTemplate = (text, values) => text.replace(/\{(\w+)\}/g, (_, name) => `${values[name]}`);

/**
 * Returns the note whose key in the table is `code`. A note is a remark on a whole result.
 * @param {string} code
 * @param {Record<string, unknown>} values
 */
export const note = (code, values = {}) => fillTemplate(table.notes[code].text, values);

/**
 * Returns the phrase with this name, with its values filled in.
 * @param {string} name
 * @param {Record<string, unknown>} values
 */
export const phrase = (name, values) => fillTemplate(table.phrases[name], values);

/**
 * Formats a probability. It never rounds to a certainty that the classifier does not have.
 * @param {number} p
 */
export function percent(p) {
  if (p <= 0 || p >= 1) return `${100 * p}%`;
  return `${(100 * Math.min(0.999, Math.max(0.001, p))).toFixed(1)}%`;
}

/**
 * Formats a number with its sign, such as "+0.5".
 * @param {number} value
 * @param {number} digits
 */
export const signed = (value, digits) => `${value < 0 ? "" : "+"}${value.toFixed(digits)}`;

/**
 * Parses targets in the form that the page's URL has: "smiling=yes", or a class's name.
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

/**
 * Returns a target in words, such as "smiling: yes, blond: no" or "not cat".
 * @param {Target} target
 * @param {boolean} multilabel
 */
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
 * @param {Probabilities} probabilities
 */
export const answers = (labels, probabilities) =>
  describe(Object.fromEntries(labels.map((label) => [label, probabilities[label] > 0.5])), true);

/**
 * Returns the likeliest class.
 * @param {Probabilities} probabilities
 */
export const topClass = (probabilities) =>
  Object.keys(probabilities).reduce((a, b) => (probabilities[b] > probabilities[a] ? b : a));

/**
 * Returns the classifier's answer about the target's labels.
 * @param {ResultRecord} record
 * @param {Example} example
 */
export const says = ({ multilabel, settings }, { probabilities }) =>
  multilabel ? answers(Object.keys(settings.target), probabilities) : topClass(probabilities);

/**
 * Returns a verdict, with its reason as a sentence. `kind` names the outcome, such as "genuine" or
 * "fragile". `values.survived` is the number of checks that the answer survived.
 * @param {string} kind
 * @param {string} why Which of this verdict's sentences in the table to use.
 * @param {{survived?: number} & Record<string, unknown>} values
 * @returns {Verdict}
 */
export function verdict(kind, why = "why", values = {}) {
  const entry = table.verdicts[kind];
  const reason = `${entry.title}: ${fillTemplate(entry[why], values)}`;
  return { genuine: kind === "genuine", reason, kind, survived: values.survived ?? null };
}

/**
 * Returns sentences on which labels outside the target changed too, and on which algorithm found
 * the image.
 * @param {ResultRecord} record
 * @param {Kind} kind
 */
export function remarks(record, kind) {
  const { also_changed, probabilities } = record[kind];
  const method = record.why?.[kind]?.found_by;
  const sentences = [];
  if (also_changed.length) {
    sentences.push(phrase("also_changed", { labels: answers(also_changed, probabilities) }));
  }
  if (method) sentences.push(phrase("found_by", { way: table.found_by[method] ?? method }));
  return sentences;
}

/**
 * Lists the named edits of a face, such as a smile, each with its amount and the log-odds that it
 * contributed.
 * @param {FeatureChange[]} changes
 */
export function earnings(changes) {
  const parts = changes.map(({ feature, amount, log_odds }) =>
    phrase("change", { feature, amount: signed(amount, 2), log_odds: signed(log_odds, 1) }),
  );
  return parts.join(", ");
}

/**
 * Returns closeness, validity and fidelity, formatted for display. If the checks were run, the
 * number that the answer survived comes last.
 * @param {ResultRecord} record
 * @param {Example} example
 * @returns {Measure[]}
 */
export function measures({ settings }, { closeness, validity, fidelity, fidelity_rise, verdict }) {
  const labels = Object.keys(settings.target).length;
  // `fidelity_rise` is this image's fidelity minus the original's. `|| 0` turns -0 into 0.
  const roundedRise = Math.round(100 * fidelity_rise) / 100 || 0;
  const rise = signed(roundedRise, 2);

  /** @param {string} name @param {string} value @param {string} unitKey */
  function measure(name, value, unitKey) {
    // `gloss` says in a few words what the metric measures, and `hint` is a tooltip.
    const { title, gloss, hint } = table.metrics[name];
    const text = table.metrics[name][unitKey];
    return { name, title, gloss, hint, value, unit: fillTemplate(text, { labels, rise }) };
  }

  const metrics = [
    measure("closeness", closeness.toFixed(1), settings.distance === "l2" ? "unit_l2" : "unit"),
    measure("validity", percent(validity), labels > 1 ? "unit_mean" : "unit"),
    measure("fidelity", fidelity.toFixed(2), verdict ? "unit_rise" : "unit"),
  ];
  const survived = verdict?.survived ?? null;
  if (survived !== null) {
    const count = fillTemplate(table.metrics.checks.value, { survived, checks: table.checks });
    metrics.push(measure("checks", count, "unit"));
  }
  return metrics;
}

/**
 * Returns one line with the settings that gave a result. `method` is the search algorithm.
 * `hold_others` says that the labels outside the target should stay as they are. `mask` is set if
 * the user painted a region to limit the edit.
 * @param {ResultRecord} record
 * @param {boolean} locked Whether the painted region is the one that may not change.
 */
export function caption({ settings, multilabel, original, why, mask }, locked) {
  const { target, lam, seed, method, steps, distance, hold_others } = settings;
  const labelCount = Object.keys(original.probabilities).length;
  const hasOtherLabels = multilabel && labelCount > Object.keys(target).length;
  // Only diffusion has denoising steps. Named edits of a face ("features") have none, and neither
  // has the "editor", a network that edits a picture in one pass.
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
