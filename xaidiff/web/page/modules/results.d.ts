// The results that the server or the worker sends. The page and the worker both use these types.

/** A classifier's probability of each label. */
type Probabilities = Record<string, number>;

/** Whether each label of a target is wanted. */
type Target = Record<string, boolean>;

/** The amount of each face feature. A feature that is left out has the amount 0. */
type Amounts = Record<string, number>;

type Kind =
  | "original"
  | "counterfactual"
  | "affirmative"
  | "adversarial"
  | "without_closeness"
  | "without_validity";

interface Verdict {
  kind: string;
  genuine: boolean;
  reason: string;
  survived: number | null;
}

/** The measurements of one image: `Example` in `results.py`. */
interface Example {
  closeness: number;
  validity: number;
  valid: boolean;
  fidelity: number;
  fidelity_rise: number;
  verdict: Verdict | null;
  labelled_as: string;
  probabilities: Probabilities;
  also_changed: string[];
}

interface FeatureChange {
  feature: string;
  amount: number;
  log_odds: number;
}

/** How an example was found. */
interface Why {
  found_by?: string;
  changes?: FeatureChange[];
  summary?: string;
  style?: number;
}

interface Settings {
  target: Target;
  lam: number;
  seed: number;
  method: string;
  steps: number;
  distance: string;
  hold_others: boolean;
}

/** The content of `result.json`. It has the two ablations only if they were asked for. */
interface ResultRecord extends Record<Kind, Example> {
  multilabel: boolean;
  settings: Settings;
  mask: string | null;
  notes: string[];
  why?: Partial<Record<Kind, Why>>;
}

/** The addresses of an example's pictures. */
interface Pictures {
  /** The exact pixels that were measured. */
  image: string;
  /** A sharp picture that shrinks back to them. */
  enlarged: string;
  /** The difference map, which is amplified by `gain`. */
  change?: string;
  gain?: number;
  /** The evidence map, and the share of the evidence that lies at the picture's edge. */
  evidence?: string;
  rim?: number;
  /** The evidence as numbers, or the address of a gzipped file of them. */
  values?: Float32Array<ArrayBuffer> | string;
}

/** The result for one λ. */
interface Frame {
  record: ResultRecord;
  pictures: Record<Kind, Pictures>;
  notes: string[];
  mask?: string;
}

/** A metric as a card shows it. */
interface Measure {
  name: string;
  title: string;
  gloss: string;
  hint: string;
  value: string;
  unit: string;
}

/** The content of `utils/words.json`, and the number of robustness checks. */
interface WordTable {
  kinds: Record<Kind, { title: string; meaning: string }>;
  stripes: Record<string, { title: string; colour: string }>;
  metrics: Record<string, Record<string, string>>;
  verdicts: Record<string, Record<string, string>>;
  found_by: Record<string, string>;
  phrases: Record<string, string>;
  notes: Record<string, { text: string }>;
  checks: number;
}
