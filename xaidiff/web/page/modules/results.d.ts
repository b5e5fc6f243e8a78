// The types of xaidiff's results, as the web page receives them. They come from the server, or from
// the Web Worker that runs the models in the browser, which uses these types too. Fields in snake
// case are the keys of Python's `result.json`.
//
// xaidiff explains a classifier by editing a picture toward a target: the answers that the user
// wants. A result is computed for one λ, which runs from 0 (stay close to the picture) to 1
// (convince the classifier). It holds one image, called an example, of each `Kind`.

/** A classifier's probability of each label. */
type Probabilities = Record<string, number>;

/** For each label of a target, the answer that is wanted: true for yes, and false for no. */
type Target = Record<string, boolean>;

/**
 * The amount of each feature: a named edit of a face, such as a smile. A feature that is left out
 * has the amount 0, which is no change.
 */
type Amounts = Record<string, number>;

/**
 * The images of a result. The counterfactual is a realistic edit that gets the target. The
 * affirmative is an edit of the counterfactual that gets the original answer again. The adversarial
 * example gets the target by noise. The last two are ablations: edits that were free to drift from
 * the original ("without_closeness"), or that were not pushed toward the target
 * ("without_validity").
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
 * classifier. `kind` names the outcome, such as "fragile", and `reason` explains it to the reader.
 * `survived` counts the perturbations, such as blur and JPEG, that the new answer withstood.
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
  /**
   * Bits per dimension under a diffusion model (lower is more realistic). The rise is this image's
   * fidelity minus the original's.
   */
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
 * How an example was found. `found_by` names the algorithm. If features of a face were edited,
 * `changes` lists them, and `summary` describes them in a sentence. `style` is the number of the
 * variant in which things such as eyeglasses or a beard were drawn.
 */
interface Why {
  found_by?: string;
  changes?: FeatureChange[];
  summary?: string;
  style?: number;
}

/** The options with which a result was computed. */
interface Settings {
  target: Target;
  lam: number;
  seed: number;
  /** The algorithm that searches for the counterfactual. */
  method: string;
  /** The number of denoising steps, if the algorithm uses diffusion. */
  steps: number;
  /** How the distance from the original is measured: "l1" or "l2". */
  distance: string;
  /** Whether the labels outside the target should stay as they are. */
  hold_others: boolean;
}

/** The content of `result.json`. It has the two ablations only if they were asked for. */
interface ResultRecord extends Record<Kind, Example> {
  /** Whether the labels are independent yes/no questions, and not competing classes. */
  multilabel: boolean;
  settings: Settings;
  /** The file name of the region that was allowed to change, if there was one. */
  mask: string | null;
  notes: string[];
  why?: Partial<Record<Kind, Why>>;
}

/** The URLs of an example's pictures. */
interface Pictures {
  /** The exact pixels that were measured. */
  image: string;
  /** A larger, sharp version for display. Scaling it down gives `image` again. */
  enlarged: string;
  /** The difference map, which is amplified by `gain`. */
  change?: string;
  gain?: number;
  /** A heat map of how much each pixel's change added to the log-odds of the wanted answer. */
  evidence?: string;
  /** The share of that evidence which lies near the picture's border, from 0 to 1. */
  rim?: number;
  /** The evidence as numbers, or the URL of a gzipped file of them. */
  values?: Float32Array<ArrayBuffer> | string;
}

/** The result for one λ. */
interface Frame {
  record: ResultRecord;
  pictures: Record<Kind, Pictures>;
  notes: string[];
  /** The URL of the region that was allowed to change. */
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

/** The texts of `utils/words.json`. `checks` is the number of perturbations that are tried. */
interface WordTable {
  kinds: Record<Kind, { title: string; meaning: string }>;
  /** For each value of `labelled_as`, the title and colour of the band that shows the answer. */
  stripes: Record<string, { title: string; colour: string }>;
  metrics: Record<string, Record<string, string>>;
  verdicts: Record<string, Record<string, string>>;
  /** Each algorithm's name in words. */
  found_by: Record<string, string>;
  phrases: Record<string, string>;
  notes: Record<string, { text: string }>;
  checks: number;
}
