// A result in words, from the table in `_words.json`. The page and its worker both use this.
globalThis.xdWords = (() => {
  const filled = (text, values) => text.replace(/\{(\w+)\}/g, (_, name) => values[name]);
  const words = {
    use: (table) => Object.assign(words, table),
    note: (code, values) => filled(words.notes[code].text, values),
    // It never rounds to a certainty that the classifier does not have.
    percent: (p) => (0 < p && p < 1 ? `${(100 * Math.min(0.999, Math.max(0.001, p))).toFixed(1)}%` : `${100 * p}%`),

    // From "smiling=yes" or a class's name to { label: whether it is wanted }.
    parse(target, labels) {
      const pair = (value) => (labels.includes(value) ? [value, true] : [value.replace(/=(yes|no)$/, ""), !value.endsWith("=no")]);
      return Object.fromEntries(target.map(pair));
    },
    describe(target, multilabel) {
      const text = ([label, on]) => (multilabel ? `${label}: ${on ? "yes" : "no"}` : on ? label : `not ${label}`);
      return Object.entries(target).map(text).join(", ");
    },
    answers: (labels, p) => words.describe(Object.fromEntries(labels.map((label) => [label, p[label] > 0.5])), true),
    says({ multilabel, settings }, { probabilities: p }) {
      return multilabel ? words.answers(Object.keys(settings.target), p) : Object.keys(p).reduce((a, b) => (p[b] > p[a] ? b : a));
    },

    verdict(kind, why = "why", values = {}) {
      const entry = words.verdicts[kind];
      return { genuine: kind === "genuine", reason: `${entry.title}: ${filled(entry[why], values)}`, kind, survived: values.survived ?? null };
    },
    // What else changed, and how the example was found.
    remarks(record, kind) {
      const { also_changed, probabilities } = record[kind], way = record.why?.[kind]?.found_by;
      const also = also_changed.length && filled(words.phrases.also_changed, { labels: words.answers(also_changed, probabilities) });
      return [also, way && filled(words.phrases.found_by, { way: words.found_by[way] ?? way })].filter(Boolean);
    },
    // Each changed feature of a face, with its amount and its log-odds.
    earnings(changes) {
      const signed = (value, digits) => `${value < 0 ? "" : "+"}${value.toFixed(digits)}`;
      const each = ({ feature, amount, log_odds }) => filled(words.phrases.change, { feature, amount: signed(amount, 2), log_odds: signed(log_odds, 1) });
      return changes.map(each).join(", ");
    },
    phrase: (name, values) => filled(words.phrases[name], values),
    measures({ settings }, { closeness, validity, fidelity, fidelity_rise, verdict }) {
      const labels = Object.keys(settings.target).length, hundredths = Math.round(100 * fidelity_rise);
      const rise = `${hundredths < 0 ? "-" : "+"}${(Math.abs(hundredths) / 100).toFixed(2)}`, survived = verdict?.survived ?? null;
      const metric = (name, value, unit = "unit") => ({ ...words.metrics[name], value, unit: filled(words.metrics[name][unit], { labels, rise }) });
      return [
        metric("closeness", closeness.toFixed(1), settings.distance === "l2" ? "unit_l2" : "unit"),
        metric("validity", words.percent(validity), labels > 1 ? "unit_mean" : "unit"),
        metric("fidelity", fidelity.toFixed(2), verdict ? "unit_rise" : "unit"),
        survived !== null && metric("checks", filled(words.metrics.checks.value, { survived, checks: words.checks })),
      ].filter(Boolean);
    },
    caption({ settings, multilabel, original, why, mask }, locked) {
      const { target, lam, seed, method, steps, distance, hold_others } = settings;
      const hasOthers = multilabel && Object.keys(original.probabilities).length > Object.keys(target).length;
      const parts = [
        `Target: ${words.describe(target, multilabel)}`,
        `λ = ${lam}`,
        `seed ${seed}`,
        `${method} method`,
        !["features", "editor", undefined].includes(why?.counterfactual?.found_by) && `${steps} steps`,
        distance === "l2" && "L2 distance",
        hasOthers && `other labels ${hold_others ? "held" : "free"}`,
        mask && (locked ? "painted region locked" : "only the painted region may change"),
      ];
      return parts.filter(Boolean).join("  ·  ");
    },
  };
  return words;
})();
