// The types of xaidiff's results, as the server or the Web Worker sends them to the page. The page
// and the worker both use them. Fields in snake case are the keys of Python's `result.json`.
//
// xaidiff explains a classifier by editing a picture toward a target: the answers that the user
// wants. A result is computed for one λ, which runs from 0 (stay close to the picture) to 1
// (convince the classifier). It holds one image, called an example, of each `Kind`.

/** A classifier's probability of each label. */
type Probabilities = Record<string, number>;

/** Whether each label of a target is wanted. */
type Target = Record<string, boolean>;

/**
 * The amount of each feature: a named edit of a face, such as a smile. One that is left out is 0.
 */
type Amounts = Record<string, number>;

/**
 * The images of a result. The counterfactual is a realistic edit that gets the target. The
 * affirmative edits that one back to the first answer. The adversarial example gets the target by
 * noise. The last two are ablations: the counterfactual's search with one of its demands removed.
 */
type Kind =
  | "original"
  | "counterfactual"
  | "affirmative"
  | "adversarial"
  | "without_closeness"
  | "without_validity";

/**
 * Whether an edit is a robust change of the answer (`genuine`), or for instance only fools the
 * classifier. `survived` counts the checks, such as blur and JPEG, that its answer withstood.
 */
interface Verdict {
  kind: string;
  genuine: boolean;
  reason: string;
  survived: number | null;
}

/** The measurements of one image: `Example` in `results.py`. */
interface Example {
  /** The distance from the original, in grey levels. */
  closeness: number;
  /** The probability of the answer that this image aims at, and whether it gets that answer. */
  validity: number;
  valid: boolean;
  /** Bits per dimension under a diffusion model (lower is more realistic), and their rise. */
  fidelity: number;
  fidelity_rise: number;
  verdict: Verdict | null;
  /** Which answer the classifier gives: "original", "target" or "neither". */
  labelled_as: string;
  probabilities: Probabilities;
  /** The labels outside the target whose answers changed too. */
  also_changed: string[];
}

/** One feature of an edit, with the log-odds that it contributed. */
interface FeatureChange {
  feature: string;
  amount: number;
  log_odds: number;
}

/**
 * How an example was found: the method, and for a face its features, their summary in words, and
 * the style, a number that picks among the looks of what is drawn.
 */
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
  /** Whether the labels outside the target should stay as they are. */
  hold_others: boolean;
}

/** The content of `result.json`. It has the two ablations only if they were asked for. */
interface ResultRecord extends Record<Kind, Example> {
  multilabel: boolean;
  settings: Settings;
  /** The file name of the region that was allowed to change, if there was one. */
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
  /** The map of the log-odds that each changed pixel earned, and their share at the edge. */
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
  /** The address of the region that was allowed to change. */
  mask?: string;
}

/** A metric in words, ready to show. `gloss` says in a few words what it measures. */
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
  /** For each value of `labelled_as`, the title and colour of the band that shows the answer. */
  stripes: Record<string, { title: string; colour: string }>;
  metrics: Record<string, Record<string, string>>;
  verdicts: Record<string, Record<string, string>>;
  found_by: Record<string, string>;
  phrases: Record<string, string>;
  notes: Record<string, { text: string }>;
  checks: number;
}
